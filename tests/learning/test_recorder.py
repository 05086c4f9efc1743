"""The trace of one training episode."""

import random

import numpy as np
import pytest
from learning_helpers import CHAIN, build_fixed_start, train_threshold, update_q_learning

import soccer


def assert_follows_update_equation(trace):
    target = trace.reward + trace.discount * trace.next_value
    assert np.allclose(trace.td_error, target - trace.q_before)
    assert np.allclose(trace.q_after, trace.q_before + trace.step_size * trace.td_error)


def test_trace_matches_manual_calculation():
    settings = {"learner.alpha": 0.5}
    trace = soccer.solve(soccer.Task(CHAIN), episodes=3, settings=settings, trace_episode=1).trace
    columns = ["state", "reward", "next_state", "next_value", "q_before", "td_error", "q_after"]
    assert trace[columns].to_numpy().tolist() == [
        [0, 2, 1, 5, 1, 5.5, 3.75],
        [1, 10, "terminal", 0, 5, 5, 7.5],
    ]


@pytest.mark.parametrize(
    "learner", ["textbook", "sarsa", "expected_sarsa", "softmax", update_q_learning]
)
def test_trace_leads_from_previous_table_to_next(learner):
    def solve_grid(episodes, **options):
        settings = {"learner.alpha": 0.5, "learner.epsilon": 0.5}
        return soccer.solve(soccer.grid_world(), learner, episodes, settings=settings, **options)

    solution = solve_grid(20, trace_episode=15)
    table = solution.to_dataframe(solution.q_tables[15])
    for update in solution.trace.itertuples():
        assert table.loc[update.state, update.action] == update.q_before
        table.loc[update.state, update.action] = update.q_after
    assert solution.trace.td_error.any() and np.array_equal(table, solution.q_tables[16])
    assert_follows_update_equation(solution.trace.fillna({"step_size": 0.5}))
    assert solution.trace.step_size.isna().all() == callable(learner)


def test_double_q_trace_shows_updated_table():
    settings = {"learner.alpha": 0.5, "learner.alpha_decay": 1}
    tables = np.zeros((2, 2))  # By table and state.
    for episode in range(8):
        options = {"settings": settings, "trace_episode": episode}
        solution = soccer.solve(soccer.Task(CHAIN), "double_q", episode + 1, **options)
        assert_follows_update_equation(solution.trace)
        for update in solution.trace.itertuples():
            values = tables[:, update.state]
            values[abs(values - update.q_before).argmin()] = update.q_after
        assert np.allclose(tables.mean(axis=0), solution.q_values[:, 0])
        assert solution.trace.next_value[1] == 0
    assert solution.trace.next_value[0] > 0


@pytest.mark.parametrize(
    ("role", "opponent", "episode", "rule"),
    [
        ("shooter", "intercept", 299, "q"),
        ("keeper", "near", 299, "q"),
        ("keeper", "near", 199, "sarsa"),
        ("keeper", "learned", 299, "q"),
    ],
)
def test_duel_trace_has_every_update_and_leaves_run_unchanged(role, opponent, episode, rule):
    traced = soccer.train(role, opponent, episodes=400, trace_episode=episode)
    untraced = soccer.train(role, opponent, episodes=400)
    assert untraced.trace is None and traced.policy == untraced.policy
    before, after = (soccer.train(role, opponent, episodes=n) for n in (episode, episode + 1))
    sides = [(traced, before, after), (traced.opponent, before.opponent, after.opponent)]
    for training, before, after in sides[: 2 if opponent == "learned" else 1]:
        visits = after.policy.to_dataframe(after.policy.visits - before.policy.visits).stack()
        assert training.trace.value_counts(["state", "action"]).to_dict() == dict(
            visits[visits > 0].items()
        )
        last = training.trace.iloc[-1]
        assert last.q_after == after.policy.to_dataframe().loc[last.state, last.action]
        assert (last.next_state, last.discount, last.rule) == ("terminal", 0, rule)
        assert_follows_update_equation(training.trace)


def test_trace_leaves_python_random_stream_unchanged():
    def update_randomly(agent, step):
        agent.q[step.state, step.action] = float(str(random.random()))

    settings = build_fixed_start((20, 0), time_limit=0.5, zones="1x1")
    untraced, traced = (
        soccer.train("shooter", "sway", update_randomly, 50, settings=settings, trace_episode=n)
        for n in (None, 49)
    )
    assert np.array_equal(traced.policy.q_values, untraced.policy.q_values)
    assert traced.trace.q_after.item() in traced.policy.q_values
    assert traced.trace.rule.item() == "update_randomly"


@pytest.mark.parametrize(
    ("learner", "episode", "message"),
    [
        ("textbook", 10, "trace_episode must be between 0 and 9, not 10"),
        ("textbook", True, "trace_episode must be an integer"),
        ("tiles", 0, "requires a tabular learner.* learner.tilings is 12"),
        (train_threshold, 0, "learner.outside is train_threshold"),
    ],
)
def test_invalid_trace_request_raises(learner, episode, message):
    with pytest.raises(soccer.SoccerError, match=message):
        soccer.train("shooter", "sway", learner, 10, trace_episode=episode)
