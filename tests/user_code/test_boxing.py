"""A function that runs as Python gets the arguments, and gives the results, of a compiled one."""

import gc
import math
import sys

import numpy as np
import pytest

import soccer
from soccer.engine.view import Point, View


class PythonOnly:
    """A callable instance, which is never compiled. It keeps the arguments of its calls."""

    def __init__(self, function):
        self.function, self.calls = function, []

    def __call__(self, *arguments):
        self.calls.append(arguments)
        return self.function(*arguments)


def collect_views(episode_count):
    keeper = PythonOnly(lambda view: (52.5, view.ball.y / 5))
    soccer.evaluate("near", keeper, episode_count, preset="robocup2d")
    return [view for (view,) in keeper.calls]


def test_views_are_independent_named_tuples_of_builtin_values():
    views = collect_views(20)
    gc.collect()
    assert len({view.keeper for view in views}) > 20 and {view.shot for view in views} == {0, 1}
    for view in views:
        assert type(view) is View and type(view.ball) is Point
        assert (type(view.time), type(view.shot), type(view.ball.x)) == (float, bool, float)
        assert hash(view.ball) == hash((view.ball.x, view.ball.y))
        assert view.pitch.goal_width == 14.02 and view._replace(time=-1.0).time == -1


def test_calls_leak_no_references():
    result, reference_counts = (52.5, 1.0), []

    def count_references(view):
        objects = Point, View, view.pitch, view.memory, view.ball_decay, result
        reference_counts.append([*map(sys.getrefcount, objects)])
        return result

    class Keeper:
        def __call__(self, view):
            return count_references(view)

    soccer.evaluate("near", Keeper(), 500)
    # The counts vary by the few objects that one view shares with its prototype.
    assert len(reference_counts) > 1_000 and np.ptp(reference_counts, axis=0).max() < 10


@pytest.mark.parametrize(
    "target",
    [
        (52, 2),
        (np.float64(52), 2.0),
        Point(52.0, 2.0),
        [52.0, 2],
        (52.0, 2.0, math.inf),
        np.array([52.0, 2.0]),
        (np.float32(52), np.int64(2)),
    ],
    ids=repr,
)
def test_every_type_of_target_gives_the_same_episodes(target):
    expected = soccer.evaluate("near", PythonOnly(lambda view: (52.0, 2.0)), 300).counts
    assert (soccer.evaluate("near", PythonOnly(lambda view: target), 300).counts == expected).all()


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ((52.0, math.nan), "NaN or infinity"),
        ((math.inf, 0.0), "NaN or infinity"),
        ((52.0, 10**400), "must return"),
        ((52.0, "2"), "must return"),
        ((52.0,), "must return"),
        (52.0, "must return"),
        (None, "no return value"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_invalid_target_is_rejected(target, message):
    with pytest.raises(soccer.SoccerError, match=message):
        soccer.evaluate("near", PythonOnly(lambda view: target), 1)


def compute_zone_index(view):
    return min(int(view.ball.x / 7.5), 6)


def compute_reward(before, after, outcome):
    return outcome.success + (after.ball.x - before.ball.x) / 100


def choose_action(agent, state):
    return agent.randrange(2) if agent.random() < agent.epsilon else agent.best(state)


def update_q_value(agent, step):
    target = step.reward + step.discount * agent.q[step.next_state].max() + agent.episode / 1e4
    agent.q[step.state, step.action] += agent.alpha * (target - agent.q[step.state, step.action])


def test_training_in_python_equals_compiled_training():
    settings = {"state": compute_zone_index, "reward": compute_reward}
    settings |= {"learner.choose": choose_action, "learner.update": update_q_value}
    wrapped = {name: PythonOnly(function) for name, function in settings.items()}
    compiled, interpreted = (
        soccer.train("shooter", "intercept", "textbook", 300, settings=functions).policy.q_values
        for functions in (settings, wrapped)
    )
    assert np.any(compiled) and np.array_equal(compiled, interpreted)
