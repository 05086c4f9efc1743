"""The duel as a task: rewards, the opening, self-play and specialization."""

import numpy as np
import pytest
from learning_helpers import (
    build_fixed_start,
    choose_first_action,
    compute_reward,
    train_q_values,
    train_textbook,
)

import soccer

# One state and one decision: a dribble runs out of time, and a shot at an empty goal scores.
ONE_DECISION = build_fixed_start((20, 0), time_limit=0.5, zones="1x1")


def shoot_at(view, y=0.0):
    return view.shoot(y)


def test_opening_tries_each_action_and_resets_those_that_never_win():
    training = train_textbook(
        "shooter", "absent", 8, ONE_DECISION, alpha=0.5, opening=0.5, choose=choose_first_action
    )
    assert training.policy.visits.tolist() == [[4, 1, 1, 1]]
    assert training.policy.q_values.tolist() == [[-15 / 16, 1, 1, 1]]


@pytest.mark.parametrize(
    ("hyperparameters", "expected_visits"),
    [
        ({}, [300 + 125, 125]),  # Episodes 100 to 199, 300 to 399 and 500 to 549 rotate actions.
        ({"opening": 0.2}, [440 + 55, 55]),
        ({"rule": "double_q"}, [550, 0]),
    ],
)
def test_keeper_warmup_alternates_blocks(hyperparameters, expected_visits):
    settings = ONE_DECISION | {"keeper.actions": ["still", "sway"]}
    settings |= {f"learner.{name}": value for name, value in hyperparameters.items()}
    settings |= {"learner.choose": choose_first_action, "learner.trace": 0}
    policy = soccer.train("keeper", "dribble", "default", 550, settings=settings).policy
    assert policy.visits.tolist() == [expected_visits]


def test_keeper_warmup_ends_at_its_episode_count():
    settings = ONE_DECISION | {"keeper.actions": ["still", "sway"]}
    training = train_textbook(
        "keeper", "dribble", 550, settings, keeper_warmup=140, choose=choose_first_action
    )
    assert training.policy.visits.tolist() == [[530, 20]]


@pytest.mark.parametrize(
    ("shooter", "ball", "outcome"),
    [
        (soccer.variant(shoot_at, y=6.0), 20, "goal"),
        (shoot_at, 20, "save"),
        (soccer.variant(shoot_at, y=9.0), 20, "miss"),
        ("dribble", 50, "tackle"),
        ("dribble", 20, "no_shot"),
    ],
)
def test_keeper_reward_and_success_follow_outcome(shooter, ball, outcome):
    rewards = {"goal": 2, "save": 3, "miss": 4, "tackle": 5, "no_shot": 6}
    settings = build_fixed_start((ball, 0), time_limit=0.5, zones="1x1", rewards=rewards)
    settings["keeper.actions"] = ["still"]
    training = train_textbook("keeper", shooter, 1, settings, alpha=1)
    assert training.policy.q_values[0, 0] == rewards[outcome]
    assert training.curve[-1].training_rate == (outcome != "goal")


def test_keeper_is_rewarded_for_its_success():
    assert train_textbook("keeper", "dribble", 1, ONE_DECISION, alpha=1).policy.q_values.sum() == 1


def test_self_play_gives_each_side_its_reward():
    shooter = train_textbook(
        "shooter", "learned", 1, ONE_DECISION, alpha=1, choose=choose_first_action
    )
    assert (shooter.policy.q_values[0, 0], shooter.opponent.policy.q_values[0, 0]) == (-1, 1)


def test_self_play_sides_explore_independently():
    settings = ONE_DECISION | {"keeper.actions": ["still", "sway", "intercept", "charge"]}
    shooter = train_textbook("shooter", "learned", 400, settings, epsilon=1)
    assert shooter.policy.visits.tolist() != shooter.opponent.policy.visits.tolist()


def test_runs_train_on_different_episodes():
    first, second = (
        train_textbook("keeper", "centre", 100, {}, run).policy.visits for run in (0, 1)
    )
    assert first.sum(axis=1).tolist() != second.sum(axis=1).tolist()


def test_inverted_rewards_invert_objective():
    settings = {"rewards.success": -1, "rewards.failure": 1}
    policy = soccer.train("shooter", "still", "textbook", settings=settings).policy
    assert (
        soccer.evaluate(policy, "still", 40_000).goal_rate
        < soccer.evaluate("random", "still", 40_000).goal_rate / 2
    )


def test_default_learner_is_invariant_to_reward_scale():
    baseline, scaled = (
        soccer.train("shooter", "sway", episodes=5_000, settings=settings).policy.q_values
        for settings in ({}, {"rewards.success": 64, "rewards.failure": -64})
    )
    assert (scaled == 64 * baseline).all()


def test_reward_function_matches_outcome_rewards():
    settings = {"learner.alpha": 1}
    by_value = train_q_values(**settings, **{"rewards.miss": -2})
    assert (
        by_value == train_q_values(reward=soccer.variant(compute_reward, miss=-2), **settings)
    ).all()
    assert (by_value.min(), train_q_values(**settings).min()) == pytest.approx((-2, -1))


def test_reward_function_receives_views_before_and_after():
    def compute_advance(before, after, outcome):
        return after.ball.x - before.ball.x

    one_step = {"start.ball_x": 1, "start.ball_y": 0, "learner.gamma": 0, "learner.alpha": 1}
    assert train_q_values(reward=compute_advance, **one_step, **{"learner.epsilon": 1})[
        3, 0
    ] == pytest.approx(3)


def test_self_play_negates_reward_function_for_keeper(capsys):
    def reward_goals(before, after, outcome):
        return 1.0 if outcome.goal else -1.0 if outcome.ended else 0.0

    expected, actual = (
        soccer.train("keeper", "learned", episodes=3_000, settings=settings).policy.q_values
        for settings in ({}, {"reward": reward_goals})
    )
    assert (expected == actual).all()
    assert "the shooter gets reward_goals" in capsys.readouterr().err


def test_specialized_engine_matches_generic_engine(monkeypatch):
    def keeper(view):
        return view.pitch.half_length, 0.1 * view.ball.y

    def train_table():
        return soccer.train("shooter", keeper, "textbook", 2_000, preset="ssl-b").policy.q_values

    expected = train_table()
    monkeypatch.setattr("soccer.learning.trainer.MIN_SPECIALIZED_EPISODES", 1)
    assert expected.any() and np.array_equal(train_table(), expected)
