"""The training loop: termination, truncation, persistence and user-defined functions."""

import gc
import math
import weakref

import pytest
from learning_helpers import (
    CHAIN,
    build_fixed_start,
    build_learner_settings,
    build_two_step_task,
    choose_epsilon_greedy,
    choose_first_action,
    compute_grid_state,
    compute_reward,
    dyna_q,
    train_q_values,
    train_textbook,
    update_q_learning,
)

import soccer


def test_truncation_bootstraps():
    settings = build_learner_settings(alpha=0.5, gamma=0.9, initial_value=4)
    q = soccer.solve(soccer.Task(CHAIN, step_limit=1), episodes=1, settings=settings).q_values
    assert q.ravel() == pytest.approx([4 + 0.5 * (2 + 0.9 * 4 - 4), 4])


def test_termination_at_step_limit_does_not_bootstrap():
    settings = build_learner_settings(alpha=1, initial_value=4)
    q = soccer.solve(soccer.Task(CHAIN, step_limit=2), episodes=1, settings=settings).q_values
    assert q[1, 0] == 10


def test_truncation_clears_trace():
    settings = build_learner_settings(alpha=0.5, gamma=1, trace=0.5)
    ring = soccer.Task([[[(1.0, 1, 0, False)]], [[(1.0, 0, 8, False)]]], step_limit=2)
    q = soccer.solve(ring, episodes=2, settings=settings).q_values
    # The Q-values are 2 and 4 after one episode. The errors are then 2 and 7.
    assert q.ravel().tolist() == [2 + 2 / 2 + 7 / 4, 4 + 7 / 2]


def test_sarsa_takes_action_of_its_update():
    # A second call after the update would return action 1.
    settings = build_learner_settings(choose=lambda agent, state: agent.updates % 2)
    visits = soccer.solve(build_two_step_task((0, 0)), "sarsa", 1, settings=settings).visits
    assert visits[1].tolist() == [1, 0]


@pytest.mark.parametrize(("persistence", "expected"), [(True, -2 - 1 - 0.25), (False, -1)])
def test_persistence_discounts_step_rewards(persistence, expected):
    settings = build_learner_settings(
        alpha=1, gamma=0.5, persistence=persistence, choose=lambda agent, state: 0
    )
    settings |= {"rewards.step": -2, "zones": "1x1", "time_limit": 1.5, "start.ball_x": 0}
    q = soccer.train("shooter", "absent", "textbook", 1, settings=settings).policy.q_values
    assert q[0, 0] == expected


def test_persistence_ends_when_state_changes():
    settings = build_fixed_start((25, 0), zones="2x1")
    overrides = {"persistence": True, "choose": lambda agent, state: 2 * state}
    visits = train_textbook("shooter", "absent", 1, settings, **overrides).policy.visits
    assert visits.tolist() == [[1, 0, 0, 0], [0, 0, 1, 0]]


def test_tiles_match_table_on_single_state():
    settings = build_fixed_start((20, 0), time_limit=0.5)
    policy = train_textbook(
        "shooter", "absent", 2, settings, alpha=0.5, tilings=2, choose=choose_first_action
    ).policy
    assert policy.q_values[policy.q_values != 0].tolist() == [-0.75, -0.75]


def update_sarsa(agent, step, next_action):
    s, a, r, discount, s2 = step
    agent.q[s, a] += agent.alpha * (r + discount * agent.q[s2, next_action] - agent.q[s, a])


class UncompilableCallable:
    def __init__(self, function):
        self.function = function

    def __call__(self, first, *others):
        return self.function(first, *others)


@pytest.mark.parametrize(
    "wrap", [lambda function: function, UncompilableCallable], ids=["compiled", "Python"]
)
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("state", compute_grid_state),
        ("reward", compute_reward),
        ("learner.update", update_q_learning),
        ("learner.choose", choose_epsilon_greedy),
    ],
)
def test_user_implementations_match_builtins(name, function, wrap, capsys):
    assert train_q_values(**{name: wrap(function)}) == pytest.approx(train_q_values(), abs=1e-12)
    assert ("runs as Python" in capsys.readouterr().err) == (wrap is UncompilableCallable)


def test_update_receives_next_action():
    assert train_q_values(update_sarsa) == pytest.approx(train_q_values("sarsa"), abs=1e-12)


def test_update_uses_memory_and_buffer_on_finite_task(capsys):
    def update_from_memory(agent, step):
        agent.memory[step.state, step.action, 0] += 1
        agent.q[step.state, 0] = agent.memory[step.state, 0, 0] * step.reward + agent.progress

    assert soccer.solve(soccer.Task(CHAIN), update_from_memory, 3).q_values.ravel().tolist() == [
        7,
        31,
    ]
    step = {"learner.alpha": 0.5}
    baseline, with_planning = (
        soccer.solve(soccer.grid_world(), f, 300, settings=step) for f in ("textbook", dyna_q)
    )
    without_planning = soccer.solve(
        soccer.grid_world(), dyna_q, 300, settings=step | {"dyna_q.planning": 0}
    )
    assert (without_planning.q_values == baseline.q_values).all() and (
        with_planning.q_values != baseline.q_values
    ).any()
    assert capsys.readouterr().err == ""


def test_update_with_different_compiled_semantics_falls_back_to_python(capsys):
    def add_booleans(agent, step):
        agent.q[0, 0] = (agent.visits[0, 0] > 0) + (agent.visits[0, 0] > 0)  # NumPy's `or`.

    assert soccer.solve(soccer.Task(CHAIN), add_booleans, 2).q_values[0, 0] == 1
    assert "`+` is not compiled" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"state": lambda view: view.ball.x}, "integer"),
        ({"state": lambda view: -1}, "integer from 0"),
        ({"reward": lambda before, after, outcome: outcome == "goal"}, "Write outcome.goal"),
        ({"reward": lambda view: 1}, "must take before, after, outcome"),
        ({"reward": compute_reward, "rewards.miss": 2}, "rewards.miss has no effect"),
        ({"state": compute_grid_state, "sees.offset": 2}, "sees.offset has no effect"),
        ({"learner.choose": lambda agent, state: 4}, "from 0 to 3"),
        ({"learner.choose": lambda agent, state: 0.5}, "from 0 to 3"),
        (
            {"learner.update": lambda agent, step: agent.q[99]},
            r"line \d+: anonymous failed: IndexE",
        ),
        ({"learner.update": lambda agent, step: agent.q.fill(math.inf)}, "NaN or infinity"),
        ({"learner.features": compute_grid_state}, "no effect"),
        ({"learner.tilings": 4, "state": compute_grid_state}, "state has no effect"),
        ({"learner.tilings": 4, "learner.features": lambda view: 3.0}, "tuple of 1 to 8"),
        ({"learner.alpha_patience": 5}, "no effect"),
    ],
)
def test_invalid_function_raises_with_cause(settings, message):
    with pytest.raises(soccer.SoccerError, match=message):
        train_q_values(**settings)


def test_update_that_only_returns_value_warns(capsys):
    def return_value(agent, step):
        return agent.q[step.state, step.action] + 0.1 * step.reward

    def return_td_error(agent, step):
        error = step.reward - agent.q[step.state, step.action]
        agent.q[step.state, step.action] += 0.1 * error
        return error

    for update in (return_value, return_td_error):
        soccer.train("shooter", "sway", update, 100)
        assert ("write to agent.q" in capsys.readouterr().err) == (update is return_value)


def test_terminal_row_stays_zero():
    def update_with_gamma(agent, step):
        s, a, r, _, s2 = step
        agent.q[s, a] += agent.alpha * (r + agent.gamma * agent.q[s2].max() - agent.q[s, a])

    optimistic = {"learner.initial_value": 1}
    for learner in ("textbook", "tiles"):
        actual, expected = (
            train_q_values(learner, **optimistic, **{"learner.update": update})
            for update in (update_with_gamma, update_q_learning)
        )
        assert (actual == expected).all()
    task = soccer.Task(CHAIN, 0)
    actual, expected = (
        soccer.solve(task, f, settings=optimistic) for f in (update_with_gamma, update_q_learning)
    )
    assert (actual.q_values == expected.q_values).all() and actual.q_values.shape == (2, 1)


def test_python_run_is_freed_without_garbage_collector():
    buffers = []

    def update(agent, step):
        buffers[:] = [weakref.ref(agent.buffer)]

    # Compile first.
    train_q_values(episodes=10, **{"learner.update": UncompilableCallable(update)})
    gc.disable()
    try:
        train_q_values(episodes=10, **{"learner.update": UncompilableCallable(update)})
        assert buffers[0]() is None
    finally:
        gc.enable()
