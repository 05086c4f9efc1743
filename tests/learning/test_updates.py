"""The built-in update rules, against values that are computed analytically."""

import numpy as np
import pytest
from learning_helpers import (
    CHAIN,
    build_bandit,
    build_learner_settings,
    build_two_step_task,
    create_agent,
    train_q_values,
)
from scipy import stats

import soccer
from soccer.learning import updates


def test_q_learning_does_not_bootstrap_from_terminal_state():
    settings = build_learner_settings(alpha=0.5, gamma=0.9, initial_value=4)
    q = soccer.solve(soccer.Task(CHAIN), episodes=1, settings=settings).q_values
    assert q.ravel() == pytest.approx([4 + 0.5 * (2 + 0.9 * 4 - 4), 4 + 0.5 * (10 - 4)])


def test_trace_propagates_td_error_backwards():
    settings = build_learner_settings(alpha=0.5, gamma=0.9, trace=0.6)
    q = soccer.solve(soccer.Task(CHAIN), episodes=1, settings=settings).q_values
    assert q.ravel() == pytest.approx([0.5 * 2 + 0.5 * 0.9 * 0.6 * 10, 0.5 * 10])


def test_trace_decays_at_each_step():
    task = soccer.Task([[[(1.0, 1, 0, False)]], [[(1.0, 2, 0, False)]], [[(1.0, 0, 8, True)]]])
    q = soccer.solve(
        task, episodes=1, settings=build_learner_settings(alpha=1, gamma=1, trace=0.5)
    ).q_values
    assert q.ravel().tolist() == [2, 4, 8]


def test_revisit_replaces_trace():
    def choose_exit_third(agent, state):
        return int(agent.updates == 2)

    task = soccer.Task([[[(1.0, 0, 0, False)], [(1.0, 0, 8, True)]]])
    settings = build_learner_settings(
        rule="q", alpha=0.5, gamma=1, trace=0.5, choose=choose_exit_third
    )
    assert soccer.solve(task, episodes=1, settings=settings).q_values[0].tolist() == [2, 4]


def choose_scripted_action(agent, state):
    """Return action 0, except at the second step of the second episode."""
    return agent.episode * state


@pytest.mark.parametrize(("rule", "expected"), [("q", 5), ("sarsa", 5 + 0.5 * (0 - 5) + 0.5 * 8)])
def test_only_q_learning_clears_trace_after_exploration(rule, expected):
    settings = build_learner_settings(
        rule=rule, alpha=0.5, gamma=1, trace=1, choose=choose_scripted_action
    )
    q = soccer.solve(build_two_step_task((10, 8)), episodes=2, settings=settings).q_values
    # Both values are 5 after one episode. Q-learning then uses the maximum, and Sarsa 0 and 8.
    assert q[0, 0] == expected


def test_expected_sarsa_retains_trace():
    settings = build_learner_settings(alpha=1, gamma=1, trace=1, epsilon=1)
    task = build_two_step_task((10, 10))
    runs = [soccer.solve(task, "expected_sarsa", 2, run=r, settings=settings) for r in range(20)]
    # The second episode expects 5, and then its untried action passes back an error of 10.
    assert {run.q_values[0].max() for run in runs if run.visits[1].all()} == {15}


def test_expected_sarsa_uses_behaviour_policy():
    table = [[[(1.0, 1, 0, False)]] * 2, [[(1.0, 0, 10, True)], [(1.0, 0, 0, True)]]]
    settings = build_learner_settings(alpha=1, gamma=1, epsilon=0.4)
    q = soccer.solve(soccer.Task(table), "expected_sarsa", 500, settings=settings).q_values
    assert q[0] == pytest.approx([8, 8])


def test_step_size_decays_with_visit_count():
    settings = build_learner_settings(alpha=0.5, alpha_decay=1, alpha_patience=2)
    q = soccer.solve(soccer.Task(CHAIN, start=1), episodes=3, settings=settings).q_values
    assert 10 - q[1, 0] == pytest.approx(10 * (1 - 0.5) * (1 - 0.5 / 1.5) * (1 - 0.5 / 2))


def test_step_size_follows_power_law():
    assert updates.step_size(create_agent([[0]], alpha=0.6, alpha_decay=0.5), 9) == pytest.approx(
        0.2
    )


def test_double_q_selects_and_evaluates_with_different_tables():
    values = set()
    for key in range(20):
        agent = create_agent([[0, 0], [3, 4]], key, alpha=1)
        agent.memory[1, :, :2] = [[2, -2], [-2, 2]]  # The tables are (5, 2) and (1, 6).
        updates.double_q(agent, soccer.Step(0, 0, 0.0, 1.0, 1))
        values.add(agent.q[0, 0])
    assert values == {1 / 2, 2 / 2}


def test_double_q_counts_visits_per_table():
    settings = build_learner_settings(alpha=1, alpha_decay=1)
    assert soccer.solve(build_bandit(1), "double_q", 20, settings=settings).q_values[0, 0] == 1


def test_double_q_removes_maximisation_bias():
    # Sutton and Barto's example 6.7: left leads to many actions with rewards from N(-0.1, 1).
    noisy = [(1 / 50, 0, x - 0.1, True) for x in stats.norm.ppf((np.arange(50) + 0.5) / 50)]
    left, right = [(1.0, 1, 0, False)], [(1.0, 0, 0, True)]
    task, settings = (
        soccer.Task([[left, right] * 5, [noisy] * 10]),
        build_learner_settings(alpha=0.1, gamma=1),
    )

    def compute_left_fractions(name):
        runs = (soccer.solve(task, name, 100, run=r, settings=settings) for r in range(100))
        return [solution.visits[1].sum() / 100 for solution in runs]

    assert soccer.mean_interval(compute_left_fractions("textbook")).low > 0.5
    assert soccer.mean_interval(compute_left_fractions("double_q")).high < 0.5


@pytest.mark.parametrize("rule", updates.RULES)
def test_builtin_rule_stays_compiled_inside_user_update(rule, capsys):
    function = updates.RULES[rule]

    def update(agent, step):
        function(agent, step)

    def update_with_next_action(agent, step, next_action):
        function(agent, step, next_action)

    trace = {"learner.trace": 0.0 if rule == "double_q" else 0.5, "learner.alpha_decay": 0.7}
    actual = train_q_values(update_with_next_action if rule == "sarsa" else update, **trace)
    assert actual == pytest.approx(train_q_values(**trace, **{"learner.rule": rule}), abs=1e-12)
    assert capsys.readouterr().err == ""
