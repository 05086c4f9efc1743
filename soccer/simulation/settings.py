"""The table of settings, and `resolve_settings`, which turns specs and settings into a `Setup`."""

from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from soccer import limits
from soccer.errors import SoccerError, build_name_error, require_count, warn_once
from soccer.players import registry
from soccer.players.functions import BUILTIN_FUNCTIONS, resolve_function
from soccer.players.learners import LEARNER_FUNCTIONS, LEARNER_PREFIX, Learner, resolve_learner
from soccer.players.models import ROLES, Mixture, Player, Policy, Role
from soccer.players.registry import LEARNED, PlayerSpec, build_actions, resolve_player
from soccer.players.serialization import load_player
from soccer.rules.parameters import SHOOTER_ACTION_RULES, Parameters, Preset, load_preset
from soccer.rules.validation import UNSET, Settings, flatten_settings
from soccer.simulation.setup import Setup, find_trained_policies, infer_preset, require_same_pitch

# The actions that "depths" expands to in keeper.actions.
DEPTH_ACTIONS = [f"guard(depth={depth})" for depth in (0, 3, 6, 9, 12, 16)]
UNUSED_BY_LEARNER = " with the learner's other settings"
TRAINING_SETTINGS = ("state", "reward", "initial_policy")


class Setting(NamedTuple):
    """A row of `SETTINGS`. The setting has an effect only if all of its `conditions` hold."""

    conditions: tuple[str, ...] = ()  # Keys of `_check_conditions`.
    parse: Callable[..., Any] | None = None  # Takes the value, and `directory` for relative paths.


def _parse_keeper_actions(value: Any, directory: Path) -> list[Player]:
    specs: list[Any] = []
    for spec in value if isinstance(value, list | tuple) else [value]:
        specs += (
            DEPTH_ACTIONS if isinstance(spec, str) and spec.strip().lower() == "depths" else [spec]
        )
    require_count("The number of keepers in keeper.actions", len(specs), limits.MAX_ACTIONS)
    return [resolve_player(spec, "keeper", directory) for spec in specs]


def _parse_policy(value: Any, directory: Path) -> Policy:
    if isinstance(value, Mapping) and value.keys() == {"use", "name"}:
        return _parse_policy(value["use"], directory).replace_name(value["name"])
    if isinstance(value, str | Path):
        value = load_player(directory / value).replace_name(Path(value).stem)
    if not isinstance(value, Policy):
        raise SoccerError(f"initial_policy must be a policy or its file, not {value!r}.")
    return value


def _define_function(kind: str, *conditions: str) -> Setting:
    return Setting(conditions, partial(resolve_function, function_kind=kind))


_ACTION_CONDITIONS = ("new_actions", "discrete_actions")
_LEARNER_CONDITIONS = ("learns", "has_learner", "learner_uses_it")
# By name, or by a prefix that ends in a dot. Any other rule always has an effect.
SETTINGS = {
    "zones.": Setting(("learns", "no_state_function", "cold_start")),
    "sees.": Setting(("learns", "no_state_function", "cold_start", "uses_table")),
    "rewards.": Setting(("learns", "no_reward_function")),
    "shots.": Setting(("has_recorded_shots",)),
    **dict.fromkeys(SHOOTER_ACTION_RULES, Setting(("shooter_chooses", *_ACTION_CONDITIONS))),
    "keeper.actions": Setting(("keeper_chooses", *_ACTION_CONDITIONS), _parse_keeper_actions),
    "state": _define_function("state", "learns", "cold_start", "uses_table"),
    "reward": _define_function("reward", "learns"),
    "initial_policy": Setting(("learns",), _parse_policy),
    "learner.": Setting(_LEARNER_CONDITIONS),
    "learner.opening": Setting((*_LEARNER_CONDITIONS, "runs_opening")),
    "learner.keeper_warmup": Setting((*_LEARNER_CONDITIONS, "runs_warmup")),
    **{
        f"learner.{kind}": _define_function(kind, *_LEARNER_CONDITIONS)
        for kind in LEARNER_FUNCTIONS
    },
}


def _check_conditions(setup: Setup, name: str) -> dict[str, tuple[Any, str]]:
    """Return (is satisfied, the text after "NAME has no effect") for each condition."""
    learner, is_warm = setup.learner, setup.is_warm_start and not setup.is_self_play
    random_roles = (
        p.role for role in ROLES for p in setup.get_player(role).walk_tree() if p.is_random
    )
    choosing_roles = {*setup.learning_roles, *random_roles}
    has_state = any(policy.state for policy in setup.learning_policies)
    is_used = learner and learner.uses_field(name.removeprefix(LEARNER_PREFIX))
    skips_opening = setup.is_warm_start and learner and learner.opening
    is_learning_side = name.startswith(setup.learning_roles)
    is_continuous = learner and learner.outside and learner.action == "continuous"
    return {
        "learns": (setup.learning_roles, f" unless one side is '{LEARNED}'"),
        "has_learner": (learner, ": only train, solve and experiments take a learner"),
        "learner_uses_it": (is_used, UNUSED_BY_LEARNER),
        "uses_table": (not learner or learner.uses_table, " on a learner that uses features"),
        "no_state_function": (not has_state, ": a state function or tile coding replaces it"),
        "no_reward_function": (not setup.reward, ": the reward function replaces it"),
        "cold_start": (not is_warm, ": initial_policy defines the states"),
        "new_actions": (not (is_warm and is_learning_side), ": initial_policy defines the actions"),
        "discrete_actions": (not (is_continuous and is_learning_side), " with continuous actions"),
        "runs_opening": (not skips_opening, " with initial_policy, which skips it"),
        "runs_warmup": (
            setup.learning_roles == ("keeper",) and not setup.is_warm_start,
            " unless only the keeper learns, without initial_policy",
        ),
        "shooter_chooses": (
            "shooter" in choosing_roles,
            " unless the shooter is 'learned' or 'random'",
        ),
        "keeper_chooses": (
            "keeper" in choosing_roles,
            " unless the keeper is 'learned' or 'random'",
        ),
        "has_recorded_shots": (False, " except on recorded shots"),
    }


@cache
def get_rule_names() -> tuple[str, ...]:
    """Return the names of the settings that a preset holds, and the shorthand "zones"."""
    return (*Parameters().to_flat_dict(), "zones")


@cache
def get_setting_names() -> tuple[str, ...]:
    """Return the names of all settings, except for the parameters of functions."""
    learner_names = (LEARNER_PREFIX + name for name in Learner.model_fields)
    other_names = (name for name in SETTINGS if not name.endswith("."))
    return tuple(dict.fromkeys((*get_rule_names(), *other_names, *learner_names)))


def get_parameter_names(setup: Setup) -> list[str]:
    """Return the settings, such as charge.gain, that name a parameter of a function in `setup`."""
    functions = [*setup.learner.get_functions().values()] if setup.learner else []
    for role in ROLES:
        functions += setup.get_player(role).get_functions(in_trained=False)
    return [
        name for function in (*functions, setup.reward) if function for name in function.settings
    ]


def parse_setting(name: str, value: Any, directory: Path = Path()) -> Any:
    """Return `value` with the functions and players that it names loaded. It is idempotent."""
    parse = SETTINGS.get(name, Setting()).parse
    if not parse:
        return value
    if value is None or (isinstance(value, str) and value.strip().lower() in (UNSET, "zones")):
        return None
    return parse(value, directory=directory)


def _parse_settings(settings: Settings | None) -> dict[str, Any]:
    return {key: parse_setting(key, raw) for key, raw in flatten_settings(settings or {}).items()}


def find_unused_reason(setup: Setup, name: str, is_varied: bool = False) -> str | None:
    """Return the text that follows "NAME has no effect", or None if `name` affects `setup`.

    Unless `is_varied` is true, a rule may repeat the value that a trained policy was trained with.
    """
    if name not in get_setting_names():
        return None if name in get_parameter_names(setup) else ": no function defines it"
    conditions = SETTINGS.get(
        name, SETTINGS.get(f"{name.partition('.')[0]}.", Setting())
    ).conditions
    results = _check_conditions(setup, name) if conditions else {}
    reason = next((results[key][1] for key in conditions if not results[key][0]), None)
    if reason and name in get_rule_names() and not is_varied:
        value = setup.parameters.to_flat_dict().get(name)
        policies = find_trained_policies([setup.shooter, setup.keeper])
        if any(policy.parameters.to_flat_dict().get(name) == value for policy in policies):
            return None
    return reason


def require_valid_name(name: str, other_names: Collection[str]) -> None:
    """Raise `SoccerError` unless `name` is a setting, or in `other_names`."""
    if name not in (*get_setting_names(), *other_names):
        owner, owners = name.partition(".")[0], {other.partition(".")[0] for other in other_names}
        if owner in {*BUILTIN_FUNCTIONS["shooter"], *BUILTIN_FUNCTIONS["keeper"]} - owners:
            raise SoccerError(f"Unknown setting '{name}': no player is a configurable '{owner}'.")
        raise build_name_error("setting", name, [*get_setting_names(), *other_names])


def require_effect(
    setup: Setup, names: Collection[str], exempt_prefixes: tuple[str, ...] = ()
) -> None:
    """Raise `SoccerError` if one of `names` is unknown, or has no effect on `setup`.

    Settings that start with one of `exempt_prefixes` need no effect.
    """
    parameter_names = get_parameter_names(setup)
    for name in sorted(names):
        require_valid_name(name, parameter_names)
        if not name.startswith(exempt_prefixes) and (reason := find_unused_reason(setup, name)):
            raise SoccerError(f"{name} has no effect{reason}.")


def resolve_learner_settings(spec: Any, settings: Settings | None) -> Learner:
    """Return the learner `spec` with `settings` applied, for a task that has no other settings."""
    values = _parse_settings(settings)
    learner = resolve_learner(spec).apply_settings(values)
    parameter_names = [name for f in learner.get_functions().values() for name in f.settings]
    for name in values.keys() - parameter_names:
        require_valid_name(name, parameter_names)
        if not name.startswith(LEARNER_PREFIX):
            raise SoccerError(f"{name} has no effect on a finite task.")
        if not learner.uses_field(name.removeprefix(LEARNER_PREFIX)):
            raise SoccerError(f"{name} has no effect{UNUSED_BY_LEARNER}.")
    return learner


def resolve_settings(
    shooter: PlayerSpec,
    keeper: PlayerSpec,
    preset: Preset | None = None,
    settings: Settings | None = None,
    learner: Any = None,
    *,
    validate: bool = True,
) -> Setup:
    """Return the setup for the specs `shooter` and `keeper`, either of which may be "learned".

    `settings` override the rules in `preset` and the fields of `learner`.

    With `validate`, a setting that is unknown or has no effect raises `SoccerError`. An experiment
    disables this, since a setting needs an effect in only one of its cells.
    """
    values = _parse_settings(settings)
    specs = dict(zip(ROLES, (shooter, keeper), strict=True))
    roles = tuple(role for role in ROLES if registry.is_learned(specs[role]))
    players: Any = {role: resolve_player(specs[role], role) for role in ROLES if role not in roles}
    state, reward, initial = (values.get(key) if roles else None for key in TRAINING_SETTINGS)
    if preset is None:
        preset = infer_preset([*players.values(), initial], values)
    rules = {name: values[name] for name in values if name in get_rule_names()}
    parameters = load_preset(preset).changed(rules)
    _warn_of_unit_errors(parameters)
    get_actions = partial(
        build_actions, parameters=parameters, keepers=values.get("keeper.actions")
    )
    players = {role: _set_random_actions(players[role], get_actions) for role in players}
    for player in players.values() if not roles else [initial] if len(roles) == 1 else ():
        _require_saved_layout(player, parameters, values)
    if initial and initial.role not in roles:
        raise SoccerError(f"initial_policy is a {initial.role}, but the {roles[0]} learns.")
    if initial and len(roles) == 1 and not any(name.startswith("reward") for name in values):
        reward, parameters = _restore_reward(initial, parameters)
    if initial:
        players[initial.role] = _reset_policy(initial, parameters)
    for role in {*roles} - players.keys():
        players[role] = _create_policy(get_actions(role), parameters, state)
    if reward and roles[1:]:
        warn_once(f"Both sides learn: the shooter gets {reward.name}, and the keeper its negative.")
    learner = None if learner is None else resolve_learner(learner).apply_settings(values)
    setup = Setup(
        parameters, players["shooter"], players["keeper"], roles, learner, reward, bool(initial)
    )
    setup = setup.map_functions(partial(_apply_parameters, values))
    if initial:
        setup = _reset_stale_visits(setup, initial)
    if validate:
        # Outcomes are counted by zone, and recorded shots are set up here too.
        require_effect(setup, values, exempt_prefixes=("zones", "shots."))
        setup.warn_of_rule_changes()
    return setup


def _warn_of_unit_errors(parameters: Parameters) -> None:
    """Warn of each rule whose value is valid, but large enough to suggest a wrong unit."""
    pitch, keeper, shooter = parameters.pitch, parameters.keeper, parameters.shooter
    for name, value, limit, unit in (
        ("pitch.half_length", pitch.half_length, 120, "metres, not centimetres"),
        (
            "keeper.capture_radius",
            keeper.capture_radius,
            pitch.goal_width,
            "metres, not centimetres",
        ),
        ("keeper.speed", keeper.speed, 100, "m/s, not cm/s"),
        ("shooter.dribble_speed", shooter.dribble_speed, 100, "m/s, not cm/s"),
        ("ball.speed", parameters.ball.speed, 100, "m/s, not cm/s"),
        ("keeper.reaction_time", keeper.reaction_time, 10, "seconds, not milliseconds"),
        ("keeper.turn_time", keeper.turn_time, 10, "seconds, not milliseconds"),
        ("shooter.dribble_time", shooter.dribble_time, 10, "seconds, not milliseconds"),
        ("keeper.sensor_noise", keeper.sensor_noise, pitch.half_length, "metres"),
        ("shooter.sensor_noise", shooter.sensor_noise, pitch.half_length, "metres"),
    ):
        if value > limit:
            warn_once(f"{name} = {value:g} is implausibly large. Its unit is {unit}.", key=name)


def _create_policy(actions: tuple[Player, ...], parameters: Parameters, state: Any) -> Policy:
    """Return an untrained policy. With a `state` function it has one row, until it is sized."""
    zones = parameters.build_discretization()
    policy = Policy.create_untrained(LEARNED, actions, zones=zones, parameters=parameters)
    return (
        policy.replace_tables(policy.q_values[:1], policy.visits[:1], state=state)
        if state
        else policy
    )


def _reset_policy(initial: Policy, parameters: Parameters) -> Policy:
    """Return `initial` with its tables, but without the record of its training."""
    require_same_pitch(initial, parameters)
    fields = {"name": LEARNED, "parameters": parameters, "training": {}, "reward": None}
    return initial.model_copy(update=fields)


def _set_random_actions(player: Player, get_actions: Callable[[Role], Any]) -> Player:
    """Return `player` with the actions of each `random` node set by `get_actions`."""
    if isinstance(player, Mixture):
        players = tuple(_set_random_actions(child, get_actions) for child in player.players)
        return player.model_copy(update={"players": players})
    if registry.is_builtin_random(player):
        return Policy.create_untrained(player.name, get_actions(player.role))
    return player


def _apply_parameters(settings: Settings, function: Any) -> Any:
    """Return `function` with settings such as charge.gain applied."""
    if conflicts := function.settings.keys() & settings.keys() & {*get_rule_names()}:
        raise SoccerError(
            f"{min(conflicts)} is both a rule and a parameter of the function "
            f"{function.function}. Rename the function or its parameter."
        )
    return function.apply_settings(settings)


def _restore_reward(initial: Policy, parameters: Parameters) -> tuple[Any, Parameters]:
    """Return the reward function and the rules for a warm start that sets no reward of its own."""
    if (name := initial.training.get("reward")) and not initial.reward:
        raise SoccerError(
            f"{initial.name} was trained with reward={name}, which its file does not contain. "
            f"Set reward to that function, or to '{UNSET}' for the built-in one."
        )
    if initial.parameters and parameters.rewards == Parameters().rewards:
        parameters = parameters.model_copy(update={"rewards": initial.parameters.rewards})
    return initial.reward, parameters


def _reset_stale_visits(setup: Setup, initial: Policy) -> Setup:
    """Cap the visit counts at 1 if the game has changed, so that the step size restarts."""
    game = initial.training.get("game")
    if game and game == setup.identify_game() and initial.parameters == setup.parameters:
        return setup
    policy: Any = setup.get_player(initial.role)
    policy = policy.replace_tables(policy.q_values, policy.visits.clip(max=1))
    return setup.replace_learning_policies([policy])


def _require_saved_layout(policy: Any, parameters: Parameters, settings: Settings) -> None:
    """Raise `SoccerError` if `settings` conflict with the zones or actions of `policy`."""
    if not isinstance(policy, Policy) or not policy.parameters:
        return
    zone_names = [name for name in settings if name.startswith(("zones", "sees."))]
    if zone_names and policy.zones != parameters.build_discretization():
        raise SoccerError(f"{policy.name!r} has zones that conflict with {zone_names[0]}.")
    action_names = [name for name in settings if name in SHOOTER_ACTION_RULES]
    sets_actions = action_names and policy.role == "shooter"
    if sets_actions and policy.actions != build_actions("shooter", parameters):
        raise SoccerError(f"{policy.name!r} has actions that conflict with {action_names[0]}.")
