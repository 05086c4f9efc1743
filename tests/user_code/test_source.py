"""The functions of one run share their module's globals, as in a script, and runs share nothing."""

import subprocess
import sys
from pathlib import Path

import pytest

import soccer

pytestmark = pytest.mark.usefixtures("working_directory")
SIZES = {"runs": 2, "episodes": 600, "test_episodes": 300, "best_found": False}
NUMBERED_STATES = """IDS = {}
def numbered(view):
    return IDS.setdefault((int(view.ball.x // 7.5), int(view.ball.y // 10)), len(IDS))
def arithmetic(view):
    return int(view.ball.x // 7.5) * 8 + int(view.ball.y // 10) + 4
"""
SHARED_TABLE = """from collections import defaultdict
Q = defaultdict(float)
def choose(agent, state):
    if agent.random() < 0.05:
        return agent.randrange(4)
    return max(range(4), key=lambda a: Q[state, a])
def update(agent, step):
    s, a, r, discount, following = step
    Q[s, a] += 0.05 * (r + discount * max(Q[following, b] for b in range(4)) - Q[s, a])
    agent.q[s, a] = Q[s, a]
"""
SHARED_OBJECT = """from collections import defaultdict
class Brain:
    def __init__(self):
        self.q = defaultdict(float)
    def choose(self, agent, state):
        return max(range(4), key=lambda a: self.q[state, a])
    def update(self, agent, step):
        self.q[step[:2]] += 0.1 * (step.reward - self.q[step[:2]])
        agent.q[step[:2]] = self.q[step[:2]]
brain = Brain()
choose, update = brain.choose, brain.update
"""


def define_functions(text, *names, is_in_memory=True):
    """Write `text` to mine.py, and return new objects for `names`, or else their file specs."""
    Path("mine.py").write_text(text)
    exec(compile(text, str(Path("mine.py").resolve()), "exec"), module := {"__name__": "__main__"})
    return [module[name] if is_in_memory else f"mine.py:{name}" for name in names]


@pytest.mark.parametrize("is_in_memory", [True, False])
def test_dictionary_state_indices_score_like_computed_indices(is_in_memory):
    states = define_functions(NUMBERED_STATES, "arithmetic", "numbered", is_in_memory=is_in_memory)
    results = soccer.run(soccer.Experiment(keeper="intercept", vary={"state": states}, **SIZES))
    goals = results.runs["goal"].tolist()
    assert goals[:2] == goals[2:]
    trained = soccer.train("shooter", "intercept", episodes=600, settings={"state": states[1]})
    soccer.save_player(trained.policy, "policy.json")
    Path("mine.py").unlink()
    for policy in (trained.policy, "policy.json", results.policy(1, 0)):
        assert soccer.evaluate(policy, "intercept", 300).outcomes["goal"] == goals[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("import threading\nIDS = {None: threading.Lock()}\n", "cannot be saved"),
        ("IDS = {open('key.txt').read(): 0}\n", "may hold the contents of key.txt"),
        ("def keeper(view):\n    return 50, len(IDS) % 3\n", "shared with the opponent keeper"),
        (
            "import functools, itertools\ncounter = itertools.count()\n"
            "number = functools.cache(lambda key: len(IDS.setdefault(len(IDS), IDS)))\n"
            "numbered = lambda view: number(int(view.ball.x // 7.5))\n",
            "a copy gives different results",
        ),
    ],
)
def test_unserializable_module_state_is_rejected(text, cause):
    Path("key.txt").write_text("secret")
    (state,) = define_functions(NUMBERED_STATES + text, "numbered", is_in_memory=False)
    keeper = "mine.py:keeper" if "def keeper" in text else "sway"
    with pytest.raises(soccer.StrategyError, match=cause):
        soccer.train("shooter", keeper, episodes=300, settings={"state": state})


@pytest.mark.parametrize("text", [SHARED_TABLE, SHARED_OBJECT], ids=["global", "instance"])
@pytest.mark.parametrize("is_in_memory", [True, False])
def test_choose_and_update_share_state_in_experiment_as_in_train(text, is_in_memory):
    def build_settings(is_in_memory):
        functions = define_functions(text, "choose", "update", is_in_memory=is_in_memory)
        return dict(zip(("learner.choose", "learner.update"), functions, strict=True))

    expected = soccer.train(
        "shooter", "sway", "textbook", 600, run=1, settings=build_settings(True)
    )
    experiment = soccer.Experiment(
        learner="textbook", settings=build_settings(is_in_memory), **SIZES
    )
    first = soccer.run(experiment, "first")
    Path("mine.py").unlink()
    rerun = soccer.run(soccer.load_experiment("first"), "rerun", workers=1)
    for results in (first, rerun):
        assert (results.policy(0, 1).visits == expected.policy.visits).all()
    assert rerun.experiment == first.experiment


def test_files_share_common_helper_module():
    Path("shared.py").write_text("AIM = [0.0]\n")
    Path("keeper.py").write_text("from shared import AIM\ndef k(view):\n    return 52.5, AIM[0]\n")
    shoot = "def s(view):\n    AIM[0] = 6.0\n    return view.shoot(6.0)\n"
    Path("shooter.py").write_text(f"from shared import AIM\n{shoot}")
    expected = soccer.evaluate("shooter.py:s", lambda view: (52.5, 6.0), 300).outcomes
    assert soccer.evaluate("shooter.py:s", "keeper.py:k", 300).outcomes == expected


def test_evaluation_sees_globals_of_its_training_run():
    text = "SEEN = []\ndef reward(before, after, outcome):\n    SEEN.append(0)\n    return 0\n"
    text += "def k(view, y=0.0):\n    SEEN.append(0)\n    return 52.5, y + len(SEEN) % 2\n"
    reward, keeper = define_functions(text, "reward", "k", is_in_memory=False)
    fields = {"settings": {"reward": reward}, "trained_against": "sway", "score": "shooter"} | SIZES
    both = soccer.run(soccer.Experiment(vary={"keeper": [f"{keeper}(y=2)", keeper]}, **fields))
    alone = soccer.run(soccer.Experiment(keeper=keeper, **fields))
    assert both.runs["goal"].tolist()[2:] == alone.runs["goal"].tolist()


def test_seeding_at_import_is_independent_of_worker_count():
    text = "import random\nrandom.seed(42)\nX = 50 + random.random()\n"
    (keeper,) = define_functions(
        f"{text}def k(view):\n    return X, random.uniform(-5, 5), 1.0\n", "k", is_in_memory=False
    )
    experiment = soccer.Experiment(shooter="near", keeper=keeper, runs=8, test_episodes=300)
    results = [soccer.run(experiment, f"out-{n}", workers=n).runs for n in (1, 3, 4)]
    assert results[0].equals(results[1]) and results[0].equals(results[2])


def test_restart_resets_file_state_and_rejects_modified_in_memory_object():
    text = "COUNT = [0]\ndef late(view):\n    return 500 * (view.ball.x < 0.005)\n"
    text += "def update(agent, step):\n    COUNT[0] += 1\n    agent.q[0, 0] = COUNT[0]\n"
    state, update = define_functions(text, "late", "update", is_in_memory=False)
    policy = soccer.train("shooter", "sway", update, 30_000, settings={"state": state}).policy
    assert policy.visits[500].any() and policy.q_values[0, 0] == policy.visits.sum()
    with pytest.raises(soccer.StrategyError, match="update has changed its variables"):
        soccer.train(
            "shooter", "sway", *define_functions(text, "update"), 30_000, settings={"state": state}
        )


def test_cached_script_function_reruns_from_snapshot():
    Path("study.py").write_text(
        "import functools, soccer\n@functools.cache\ndef get_depth(zone):\n    return zone / 2\n"
        "def keeper(view):\n    return 52.5 - get_depth(int(view.ball.x / 9)), 0\n"
        "soccer.run(soccer.Experiment(shooter='near', keeper=keeper, runs=2), 'first')\n"
    )
    subprocess.run([sys.executable, "study.py"], check=True)
    rerun = soccer.run(soccer.load_experiment("first"), "rerun")
    assert rerun.runs.equals(soccer.Results("first").runs)


def test_opponent_with_disjoint_globals_in_same_file_is_accepted():
    text = "CALLS = []\ndef keeper(view):\n    CALLS.append(0)\n    return 50, 0\n"
    state, keeper = define_functions(
        NUMBERED_STATES + text, "numbered", "keeper", is_in_memory=False
    )
    policy = soccer.train("shooter", keeper, episodes=300, settings={"state": state}).policy
    assert policy.visits.any()


def test_loaded_policy_with_unrestorable_state_is_rejected():
    text = "import functools\nCOUNT = []\n@functools.cache\ndef number(key):\n    COUNT.append(0)\n"
    text += "    return len(COUNT)\ndef state(view):\n    return number(int(view.ball.x // 7.5))\n"
    policy = soccer.train(
        "shooter", "sway", episodes=300, settings={"state": define_functions(text, "state")[0]}
    )
    soccer.save_player(policy.policy, "policy.json")
    with pytest.raises(soccer.SoccerError, match="different states than when"):
        soccer.evaluate("policy.json", "sway", 100)
    with pytest.raises(soccer.SoccerError, match="different states than when"):
        soccer.train("shooter", "sway", episodes=10, settings={"initial_policy": "policy.json"})


def test_exploit_workers_do_not_share_in_memory_keeper():
    class Drifting:
        call_count = 0

        def __call__(self, view):
            self.call_count += 1
            return 52.5, self.call_count / 100 % 7

    keeper, settings = Drifting(), {"zones": "1x1", "time_limit": 2}
    first, second = (soccer.exploit(keeper, 100, settings=settings, workers=n) for n in (1, 3))
    assert first.goal_rates == second.goal_rates and keeper.call_count == 0
