"""Failure isolation: a function that raises or times out fails only the cells that use it."""

import math
import re
import shlex
from contextlib import nullcontext
from pathlib import Path

import pytest

import soccer
from soccer.experiments.jobs import Job
from soccer.simulation.workers import Workers

pytestmark = pytest.mark.usefixtures("working_directory")
KEEPER = "import math\ndef k(view):\n    return 50.5, 0.01 * math.sqrt(view.ball.x - {})\n"
SIZES = {"runs": 6, "test_episodes": 1_000}


@pytest.fixture
def executed_cells(monkeypatch):
    """Return a set that receives the index of each cell that a job runs."""
    indices, run_job = set(), Job.__call__

    def record_cells(job, failures):
        indices.update(cell.index for cell in job.cells)
        return run_job(job, failures)

    monkeypatch.setattr(Job, "__call__", record_cells)
    return indices


@pytest.mark.parametrize(
    "fields",
    [{"shooter": "near"}, {"trained_against": "sway", "episodes": 300, "best_found": False}],
    ids=["fixed", "shared training"],
)
def test_failure_keeps_other_cells_and_only_the_corrected_cell_reruns(fields, executed_cells):
    Path("carol").mkdir()
    Path("carol/late.py").write_text(KEEPER.format(0.03))
    vary = {"keeper": ["sway", "carol/late.py:k", "charge"]}
    experiment = soccer.Experiment(name="late", vary=vary, **fields, **SIZES)
    with pytest.raises(soccer.StrategyError, match=r"carol/late\.py, line 3: k failed") as raised:
        soccer.run(experiment)
    partial_results = soccer.Results("results/late")
    assert partial_results.summary["cell"].tolist() == [0, 2] and [*partial_results.failures] == [1]
    assert partial_results.comparisons[["cell", "versus_cell"]].to_numpy().tolist() == [[2, 0]]
    run, episode = map(int, re.search(r"of run (\d+).*episode (\d+)", str(raised.value)).groups())
    with pytest.raises(soccer.StrategyError, match=rf"\(episode {episode}\)"):
        soccer.replay("near", "carol/late.py:k", episode, run=run)
    Path("carol/late.py").write_text(KEEPER.format(0))
    executed_cells.clear()
    corrected = soccer.run(experiment)
    assert (
        executed_cells == {1}
        and corrected.folder == partial_results.folder
        and not corrected.failures
    )
    expected = soccer.run(experiment, "fresh")
    assert corrected.runs.equals(expected.runs) and corrected.experiment == expected.experiment
    assert not (corrected.folder / ".unfinished").exists()


def test_command_writes_partial_results_and_exits_with_status_2(command):
    Path("mine.py").write_text(KEEPER.format(99) + "def good(view):\n    return 50, 0\n")
    arguments = ["run", "--shooter=near", "--vary", "keeper=mine.py:k,sway,mine.py:good"]
    arguments += ["--runs=2", "--test-episodes=200", "--out=out", "--workers=1"]
    status, out, err = command(*arguments)
    assert status == 2 and (out + err).count("mine.py, line 3") == 1 and "sway" in out
    assert "1 of 3 cells failed" in err
    assert "soccer evaluate --shooter near --keeper mine.py:k --seed 0 --run 0" in err
    assert len(soccer.Results("out").summary) == 2
    assert "mine.py, line 3" in Path("out/report.html").read_text("utf-8")
    Path("mine.py").write_text(KEEPER.format(0) + "def good(view):\n    return 50, 0\n")
    assert command(*arguments, "--no-report")[0] == 0
    assert len(soccer.Results("out").summary) == 3
    assert not Path("out/report.html").exists() and len([*Path("out/strategies").iterdir()]) == 2


def test_cell_with_results_is_never_dropped(monkeypatch):
    text = "import os\ndef a(view): return float(os.environ['X']), 0\ndef b(view): return {}, 1\n"
    experiment = soccer.Experiment(shooter="near", vary={"keeper": ["m.py:a", "m.py:b"]}, **SIZES)
    for x, expression, arms in [
        ("50", "1 / 0", ["a"]),
        ("text", "2 / 0", ["a"]),
        ("text", "50", ["a"]),
        ("50", "50", ["a", "b"]),
        ("text", "50", ["a", "b"]),
    ]:
        monkeypatch.setenv("X", x)
        Path("m.py").write_text(text.format(expression))
        with nullcontext() if x == expression else pytest.raises(soccer.StrategyError):
            soccer.run(experiment, "out")
        results = soccer.Results("out")
        assert results.summary["arm"].tolist() == arms and results.experiment


def test_partial_result_is_not_replaced_by_another_experiment():
    Path("mine.py").write_text(KEEPER.format(99))
    for other in ("sway", "charge"):
        with pytest.raises(soccer.StrategyError):
            soccer.run(
                soccer.Experiment(shooter="near", vary={"keeper": [other, "mine.py:k"]}, **SIZES)
            )
    arms = [
        soccer.Results(path).summary["arm"].tolist() for path in sorted(Path("results").iterdir())
    ]
    assert arms == [["sway"], ["charge"]]


def test_state_and_update_errors_fail_only_their_cells():
    def set_infinite_value(agent, step):
        agent.q[0, 0] = float("inf")

    cases = [
        {"arm": "a", "state": lambda view: 1 // 0},
        {"arm": "b", "learner": set_infinite_value},
        {"arm": "c"},
    ]
    with pytest.raises(soccer.StrategyError, match="2 of 3 cells failed"):
        soccer.run(soccer.Experiment(cases=cases, runs=2, episodes=100, best_found=False), "out")
    assert soccer.Results("out").summary["arm"].tolist() == ["c"]


@pytest.mark.parametrize(
    "loop",
    [
        "while view.ball.x > 50:\n        view.memory[0] = 1",
        "while view.ball.x > 50:\n        y = 1",
        "while view.ball.x > 50:\n        try: {1: 2}[0]\n        except Exception: pass",
        "while view.ball.x > 50:\n        try: sorted(range(999))\n        except: pass",
    ],
    ids=["compiled with writes", "compiled", "Python", "bare except"],
)
def test_infinite_loop_times_out(loop, monkeypatch):
    monkeypatch.setenv("SOCCER_CALL_TIMEOUT", "1")
    Path("mine.py").write_text(f"def k(view):\n    {loop}\n    return 50, 0\n")
    experiment = soccer.Experiment(shooter="near", vary={"keeper": ["mine.py:k", "sway"]}, **SIZES)
    with pytest.raises(
        soccer.StrategyError, match=r"mine\.py, line \d: k .* over 1 s.*episode \d+"
    ):
        soccer.run(experiment, "out")
    assert soccer.Results("out").summary["arm"].tolist() == ["sway"]


def test_infinite_update_times_out_and_invalid_timeout_is_rejected(monkeypatch):
    def update(agent, step):
        while agent.episode == 3:
            pass

    monkeypatch.setenv("SOCCER_CALL_TIMEOUT", "1")
    with pytest.raises(soccer.StrategyError, match=r"update failed: .* \(episode 3\)"):
        soccer.solve(soccer.grid_world(), update, 5)
    monkeypatch.setenv("SOCCER_CALL_TIMEOUT", "soon")
    with pytest.raises(soccer.SoccerError, match="SOCCER_CALL_TIMEOUT must be"):
        soccer.solve(soccer.grid_world(), update, 5)


@pytest.mark.parametrize(("learner", "count"), [("default", 1), ("textbook", 0)])
def test_varied_epsilon_warns_of_the_bonus(learner, count, capsys):
    fields = {"runs": 2, "episodes": 50, "test_episodes": 50, "best_found": False}
    soccer.run(soccer.Experiment(learner=learner, vary={"learner.epsilon": [0, 1]}, **fields))
    assert (
        len(re.findall("also explores by its bonus.*'textbook'", capsys.readouterr().err)) == count
    )


def test_example_tackle_is_not_instantaneous():
    # The ball starts within the capture radius, 1.3 m, in 65% of the episodes.
    start = {"start.ball_x": [48, 50], "start.keeper_x": 50, "keeper.capture_radius": 1.3}
    start |= {"start.ball_y": 0, "start.keeper_y": 0}
    experiment = soccer.Experiment(shooter="dribble", keeper="charge", settings=start, runs=1)
    assert soccer.replay("dribble", "charge", outcome="tackle", settings=start).time[-1] == 0
    (tackle,) = (item for item in soccer.run(experiment).replays[0] if item.outcome == "tackle")
    assert tackle.time[-1] > 0


def test_example_miss_ends_outside_the_capture_radius():
    def is_in_range(replay):
        offset = replay.ball_x[-1] - replay.keeper_x[-1], replay.ball_y[-1] - replay.keeper_y[-1]
        return math.hypot(*offset) <= replay.capture_radius

    vary = {"keeper": ["sway", "intercept", "charge"], "shooter": ["near", "random"]}
    results = soccer.run(soccer.Experiment(vary=vary, runs=1))
    pairs = results.summary[["shooter", "keeper"]].to_numpy()
    assert any(is_in_range(soccer.replay(*pair, outcome="miss")) for pair in pairs)
    misses = [item for cell in results.replays.values() for item in cell if item.outcome == "miss"]
    assert len(misses) == len(pairs) and not any(map(is_in_range, misses))


@pytest.mark.parametrize("order", [1, -1], ids=["forward", "reverse"])
def test_reported_run_is_independent_of_the_job_order(order, monkeypatch):
    def run_sequentially(_, jobs):
        yield from ((index, job()) for index, job in [*enumerate(jobs)][::order])

    monkeypatch.setattr(Workers, "run_as_completed", run_sequentially)
    Path("mine.py").write_text(KEEPER.format(99))
    with pytest.raises(soccer.StrategyError, match=r"^In the test of run 0: mine\.py"):
        soccer.run(soccer.Experiment(shooter="near", keeper="mine.py", **SIZES))


@pytest.mark.parametrize(
    "fields",
    [
        {"shooter": "random", "settings": {"zones": "3x3"}},
        {"preset": "robocup2d", "settings": {"start.ball_x": [30, 40], "k.limit": 30.02}},
    ],
)
def test_hint_is_a_command_that_reproduces_the_failure(command, fields):
    code = "def k(view, limit=0.03):\n    return 50.5, [0][view.ball.x < limit]\n"
    Path("carol smith(2).py").write_text(code)
    fields = {"shooter": "near", "keeper": "carol smith(2).py", "seed": 7} | fields
    with pytest.raises(soccer.StrategyError) as raised:
        soccer.run(soccer.Experiment(**fields, runs=20, test_episodes=1_000))
    cause, hint = re.fullmatch(r"In .*?: (.*) To reproduce it: (.*)", str(raised.value)).groups()
    program, *arguments = shlex.split(hint)
    status, _, stderr = command(*arguments)
    assert (program, status) == ("soccer", 2) and stderr.endswith(f"Error: {cause}\n")


def test_same_error_against_two_shooters_is_listed_once():
    Path("mine.py").write_text(KEEPER.format(99))
    vary = {"keeper": ["mine.py", "sway"], "shooter": ["near", "centre"]}
    with pytest.raises(soccer.StrategyError) as raised:
        soccer.run(soccer.Experiment(vary=vary, **SIZES))
    assert str(raised.value).count("k failed") == str(raised.value).count("soccer evaluate") == 1
    near, centre = soccer.Results("results/experiment").failures.values()
    assert near["message"] == centre["message"] and "--shooter centre" in centre["hint"]
