"""Tests of each row of `SETTINGS`. They only resolve setups, so they compile nothing."""

import pytest

import soccer
from soccer.players.learners import LEARNER_PREFIX, LEARNERS, Learner
from soccer.simulation.settings import SETTINGS, get_rule_names, require_effect, resolve_settings


def train_nothing(env, episodes, seed):
    return env.action_space.sample


def get_constant_state(view):
    return 0


def get_constant_reward(before, after, outcome):
    return 0.0


def train_constant_policy(env, episodes, seed):
    return lambda observation: 0


# For each condition: the arguments of `build_setup` that violate it, and the expected reason.
VIOLATIONS = {
    "learns": ({"role": None}, " unless one side is 'learned'"),
    "has_learner": ({"learner": None}, ": only train, solve and experiments take a learner"),
    "learner_uses_it": ({"learner": train_constant_policy}, " with the learner's other settings"),
    "uses_table": ({"learner": "tiles"}, " on a learner that uses features"),
    "no_state_function": (
        {"settings": {"state": get_constant_state}},
        ": a state function or tile coding replaces it",
    ),
    "no_reward_function": (
        {"settings": {"reward": get_constant_reward}},
        ": the reward function replaces it",
    ),
    "cold_start": ({"is_warm_start": True}, ": initial_policy defines the states"),
    "new_actions": ({"is_warm_start": True}, ": initial_policy defines the actions"),
    "discrete_actions": (
        {"settings": {"learner.outside": train_nothing, "learner.action": "continuous"}},
        " with continuous actions",
    ),
    "runs_opening": ({"is_warm_start": True}, " with initial_policy, which skips it"),
    "runs_warmup": ({"role": "shooter"}, " unless only the keeper learns, without initial_policy"),
    "shooter_chooses": ({"role": "keeper"}, " unless the shooter is 'learned' or 'random'"),
    "keeper_chooses": ({"role": "shooter"}, " unless the keeper is 'learned' or 'random'"),
    "has_recorded_shots": ({}, " except on recorded shots"),
}
# The rows that have no effect on the default setup of `build_setup`, and the arguments they need.
REQUIRED_ARGUMENTS = {
    "keeper.actions": {"role": "keeper"},
    "learner.features": {"learner": "tiles"},
    "learner.keeper_warmup": {"role": "keeper"},
    "learner.opening": {"learner": Learner(opening=0.15)},
}
# The settings that are neither rules nor fields of a learner, with a value for each.
STANDALONE_SETTINGS = {
    "keeper.actions": lambda: ["sway", "still"],
    "state": lambda: get_constant_state,
    "reward": lambda: get_constant_reward,
    "initial_policy": lambda: build_setup("keeper").learning_policy,
}
# No setup satisfies the first condition, and none violates the second. Each has a separate test.
UNSATISFIABLE = ("shots.", "has_recorded_shots")
INVIOLABLE = ("learner.outside", "learner_uses_it")
ROW_CONDITIONS = [(row, condition) for row in SETTINGS for condition in SETTINGS[row].conditions]


def build_setup(role="shooter", learner="default", settings=None, is_warm_start=False):
    """Return an unvalidated setup in which `role` learns. If it is None, both sides are fixed."""
    shooter = "learned" if role == "shooter" else "near"
    keeper = "learned" if role == "keeper" else "sway"
    if is_warm_start:
        settings = {"initial_policy": build_setup(role).learning_policy}
    return resolve_settings(shooter, keeper, settings=settings, learner=learner, validate=False)


def get_row_settings(row):
    """Return the settings of `row`. For `learner.`, return one that all built-in learners use."""
    if row == LEARNER_PREFIX:
        return ["learner.alpha"]
    return [name for name in get_rule_names() if name.startswith(row)] if row[-1] == "." else [row]


@pytest.mark.parametrize("row", SETTINGS)
def test_row_names_existing_settings(row):
    # `get_setting_names` includes the rows of `SETTINGS`, so it cannot be the reference.
    learner_names = [LEARNER_PREFIX + field for field in Learner.model_fields]
    names = get_row_settings(row)
    assert names and set(names) <= {*get_rule_names(), *learner_names, *STANDALONE_SETTINGS}


@pytest.mark.parametrize("name", STANDALONE_SETTINGS)
def test_standalone_setting_changes_setup(name):
    default = build_setup("keeper")
    changed = build_setup("keeper", settings={name: STANDALONE_SETTINGS[name]()})
    assert (changed.digest, changed.is_warm_start) != (default.digest, default.is_warm_start)


def test_violations_cover_every_condition():
    assert {condition for _, condition in ROW_CONDITIONS} == VIOLATIONS.keys()


@pytest.mark.parametrize("row", [row for row in SETTINGS if row != UNSATISFIABLE[0]])
def test_setting_is_accepted_if_all_conditions_hold(row):
    require_effect(build_setup(**REQUIRED_ARGUMENTS.get(row, {})), get_row_settings(row))


@pytest.mark.parametrize(
    ("row", "condition"), [pair for pair in ROW_CONDITIONS if pair != INVIOLABLE]
)
def test_violated_condition_raises_with_its_reason(row, condition):
    arguments, reason = VIOLATIONS[condition]
    setup = build_setup(**REQUIRED_ARGUMENTS.get(row, {}) | arguments)
    for name in get_row_settings(row):
        with pytest.raises(soccer.SoccerError) as error:
            require_effect(setup, [name])
        assert str(error.value) == f"{name} has no effect{reason}."


def test_shots_settings_are_accepted_only_if_tolerated():
    setup, names = build_setup(), get_row_settings("shots.")
    require_effect(setup, names, exempt_prefixes=("shots.",))
    with pytest.raises(soccer.SoccerError, match="except on recorded shots"):
        require_effect(setup, names, exempt_prefixes=("zones",))


@pytest.mark.parametrize("learner", [*LEARNERS, train_constant_policy])
def test_external_learner_setting_is_accepted_with_every_learner(learner):
    require_effect(build_setup(learner=learner), ["learner.outside"])


@pytest.mark.parametrize(
    ("shooter", "keeper", "name"),
    [("random", "sway", "shooter.aims"), ("near", "random", "keeper.actions")],
)
def test_action_setting_is_accepted_for_random_player(shooter, keeper, name):
    require_effect(resolve_settings(shooter, keeper), [name])
