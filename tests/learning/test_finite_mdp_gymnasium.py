"""`Task.from_gymnasium` converts an environment faithfully, or rejects it."""

import pytest

import soccer

gymnasium = pytest.importorskip("gymnasium")
toy_text = pytest.importorskip("gymnasium.envs.toy_text")
wrappers = gymnasium.wrappers


def make_lake(**options):
    return gymnasium.make("FrozenLake-v1", desc=["SG"], is_slippery=False, **options)


class SingleStepEnv(gymnasium.Env):
    def __init__(self, start=0, step=(1, 2.0, True, False)):
        self.P = [[[(1.0, 1, 2.0, True)]], [[(1.0, 1, 0.0, True)]]]
        self.initial_state_distrib, self.start, self.result = [1, 0], start, step

    def reset(self, *, seed=None, options=None):
        return self.start, {}

    def step(self, action):
        return *self.result, {}


class ScaledRewardEnv(toy_text.FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 10 * reward, *rest


class TableOnlyEnv(gymnasium.Env):
    P = (([(1.0, 0, 1.0, True)],),)


@pytest.mark.parametrize(
    ("make_env", "expected"),
    [
        (make_lake, 100),
        (lambda: wrappers.TimeLimit(toy_text.FrozenLakeEnv(), 7), 7),
        (lambda: wrappers.TimeLimit(make_lake(max_episode_steps=5), 7), 5),
        (lambda: wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(make_lake(), 7)), 7),
        (lambda: make_lake().unwrapped, 10_000),
    ],
)
def test_shortest_time_limit_is_step_limit(make_env, expected):
    assert soccer.Task.from_gymnasium(make_env()).step_limit == expected


def test_custom_env_that_matches_its_table_is_accepted():
    assert (
        soccer.solve(
            soccer.Task.from_gymnasium(SingleStepEnv()), settings={"learner.alpha": 1}
        ).q_values[0, 0]
        == 2
    )


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: wrappers.TransformReward(make_lake(), lambda r: 10 * r), "TransformReward"),
        (lambda: wrappers.TimeLimit(wrappers.StickyAction(make_lake(), 0.5), 7), "StickyAction"),
        (lambda: type("TimeLimit", (gymnasium.Wrapper,), {})(make_lake()), "wrapper TimeLimit"),
        (lambda: toy_text.TaxiEnv(fickle_passenger=True), "fickle"),
        (ScaledRewardEnv, "overrides the step"),
        (lambda: SingleStepEnv(start=1), "started in state 1"),
        (lambda: SingleStepEnv(step=(1, 3.0, True, False)), r"state 0 returned \(1, 3.0, True\)"),
        (TableOnlyEnv, "initial_state_distrib"),
        (lambda: gymnasium.make("CartPole-v1"), "no attribute `P`"),
        (lambda: "FrozenLake-v1", "no attribute `P`"),
    ],
)
def test_env_that_deviates_from_table_is_rejected(make_env, message):
    with pytest.raises(soccer.SoccerError, match=rf"{message}.*Task\(table, start"):
        soccer.Task.from_gymnasium(make_env())


def test_solve_rejects_env_and_suggests_conversion():
    with pytest.raises(soccer.SoccerError, match=r"Task\.from_gymnasium"):
        soccer.solve(make_lake())
