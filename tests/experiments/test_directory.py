"""Reproducing, resuming, isolating and reading result directories."""

import errno
import json
import shutil
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import soccer
from soccer import Experiment, SoccerError
from soccer.experiments.jobs import Job
from soccer.experiments.results import compute_experiment_digest
from soccer.rules import MODEL_VERSION
from soccer.user_code.loader import PrivateModules

pytestmark = pytest.mark.usefixtures("working_directory")
SMALL = Experiment(runs=4, episodes=500, test_episodes=300, best_found=False)
SWEEP = SMALL.replaced(vary={"keeper.speed": [4, 5]})
FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"
KEEPER = "def deep(view, depth=1.0):\n    return view.pitch.half_length - depth, 0.0\n"
COMPLEX_EXPERIMENT = """
runs = 3
episodes = 300
test_episodes = 200
best_found = false
preset = "rules.toml"
score = "keeper"

[vary]
shooter = ["near", "saved.json", { mix = { "saved.json" = 1, random = 2 }, name = "=混合" }]
"deep.depth" = [0.5, 2]

[[cases]]
keeper = "learned"
"keeper.actions" = ["sway", "mine.py:deep"]

[[cases]]
keeper = { mix = [["mine.py:deep", 1], ["charge(gain=2)", 1]] }
"""


def read_files(directory):
    files = (path for path in Path(directory).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def executed_jobs(monkeypatch):
    """Return a list that receives the part name of each job that runs."""
    names, run_job = [], Job.__call__

    def record_job(job, failures):
        names.append(job.get_part_name(job.cells[0]))
        return run_job(job, failures)

    monkeypatch.setattr(Job, "__call__", record_job)
    return names


def test_moved_directory_reproduces_without_user_files_at_any_worker_count():
    user_directory = Path("my files 我的")
    soccer.save_player(
        soccer.train("shooter", "sway", episodes=500).policy, user_directory / "saved.json"
    )
    (user_directory / "mine.py").write_text(KEEPER)
    (user_directory / "rules.toml").write_text("keeper.speed = 5\n")
    (user_directory / "all.toml").write_text(COMPLEX_EXPERIMENT, "utf-8")
    first = read_files(
        soccer.run(soccer.load_experiment(user_directory / "all.toml"), workers=1).folder
    )
    shutil.rmtree(user_directory)
    moved = Path("results/all").rename("moved 结果")
    assert read_files(soccer.run(soccer.load_experiment(moved), "again", workers=3).folder) == first
    (moved / "summary.csv").unlink()
    results = soccer.run(soccer.load_experiment(moved / "experiment.toml"), workers=2)
    assert results.folder == moved and read_files(moved) == first
    assert "=混合" in set(results.summary["shooter"]) and "'=混合".encode() in first["summary.csv"]


def test_directory_is_reused_only_by_the_same_experiment():
    first = read_files(soccer.run(SMALL).folder)
    assert soccer.run(SMALL).folder == Path("results/experiment")
    assert soccer.run(SMALL.replaced(seed=1)).folder == Path("results/experiment-2")
    with pytest.raises(SoccerError, match="different experiment"):
        soccer.run(SMALL.replaced(seed=1), "results/experiment")
    assert read_files("results/experiment") == first


def test_user_files_are_not_overwritten():
    Path("summary.csv").write_text("mine")
    with pytest.raises(SoccerError, match="would overwrite"):
        soccer.run(SMALL, ".")
    assert [path.name for path in Path().iterdir()] == ["summary.csv"]


def test_edited_experiment_gets_a_new_directory():
    file = soccer.run(SMALL, "old").folder / "experiment.toml"
    file.write_text("# A comment changes nothing.\n" + file.read_text())
    assert soccer.run(soccer.load_experiment(file)).folder == Path("old")
    file.write_text(file.read_text().replace("runs = 4", "runs = 2"))
    assert len(soccer.run(soccer.load_experiment(file)).runs) == 2
    assert len(soccer.Results("old").runs) == 4
    with pytest.raises(SoccerError, match="changed after the run"):
        _ = soccer.Results("old").experiment


def test_concurrent_runs_share_a_directory_only_for_the_same_experiment():
    with ThreadPoolExecutor(3) as pool:
        first, second, other = pool.map(soccer.run, [SMALL, SMALL, SMALL.replaced(seed=1)])
    assert first.folder == second.folder != other.folder
    assert read_files(first.folder) == read_files(soccer.run(SMALL, "alone").folder)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_run_resumes_identically_after_a_failure_at_any_write(failure, monkeypatch, executed_jobs):
    expected, replace, remaining_writes = (
        read_files(soccer.run(SWEEP, "uninterrupted").folder),
        Path.replace,
        [0],
    )
    job_count = len(executed_jobs)

    def replace_or_fail(temporary, target):
        remaining_writes[0] -= 1
        if remaining_writes[0] == -1:
            temporary.write_bytes(b"truncated")
            raise failure
        return replace(temporary, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    for write_count in range(0, len(expected) + job_count, 3):
        remaining_writes[0], out = write_count, f"after-{write_count}"
        with pytest.raises((SoccerError, KeyboardInterrupt), match=r"No space left|^$"):
            soccer.run(SWEEP, out, workers=1 + write_count % 2)
        with pytest.raises(SoccerError, match=r"not finished|not a result directory"):
            soccer.Results(out)
        executed_jobs.clear()
        assert read_files(soccer.run(SWEEP, out).folder) == expected
    assert not executed_jobs  # The last failure came after all the jobs.


def test_report_failure_keeps_finished_jobs(command, monkeypatch, executed_jobs):
    def raise_error(*_):
        raise SoccerError("No space left")

    monkeypatch.setattr("soccer.report.writing.ChartBuilder", raise_error)
    arguments = ("run", "--shooter", "near", "--runs", 2)
    assert command(*arguments)[0] == 2 and executed_jobs
    executed_jobs.clear()
    assert command(*arguments, "--no-report")[0] == 0 and not executed_jobs


def test_failed_run_leaves_its_directory_reusable():
    def fail_rarely(view):
        return 50.0, 1 / (view.ball.y > -33.9)

    experiment = Experiment(shooter="near", keeper=fail_rarely, runs=2)
    with pytest.raises(soccer.StrategyError, match="ZeroDivisionError"):
        soccer.run(experiment, "out")
    assert Path("out").exists() and not read_files("out")
    assert len(soccer.run(experiment.replaced(keeper="sway"), "out").runs) == 2


@pytest.mark.parametrize(
    ("file", "read_file"),
    [
        ("manifest.json", lambda results: results),
        ("summary.csv", lambda results: results.summary),
        ("replays.json", lambda results: results.replays),
        ("policies/cell-0/run-0.json", lambda results: results.policy()),
    ],
)
def test_truncated_file_is_named_in_the_error(file, read_file):
    path = Path(shutil.copytree(FORMAT_1 / "result", "copy"), file)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(SoccerError, match=f"{path.name} is truncated"):
        read_file(soccer.Results("copy"))


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 2}, "upgrade"), ({"varied": 3}, "varied")]
)
def test_newer_or_corrupt_manifest_is_rejected(change, message):
    path = Path(shutil.copytree(FORMAT_1 / "result", "copy"), "manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(SoccerError, match=message):
        soccer.Results("copy")


def test_format_1_files_load_without_running_user_code(monkeypatch):
    monkeypatch.delattr(PrivateModules, "load_function")
    results = soccer.Results(FORMAT_1 / "result")
    assert results.summary["arm"].tolist() == ["deep.depth = 0.5", "deep.depth = 2"]
    tables = (results.runs, results.zones, results.comparisons, results.best)
    assert [len(table) for table in tables] == [4, 8, 1, 1] and len(results.curves)
    assert results.replays[0][0].shooter == "near" and results.experiment["runs"] == 2
    assert [action.name for action in results.policy(1, 1).actions] == ["sway", "deep"]
    assert soccer.load_experiment(results.folder).settings["zones.rows"] == 2
    assert np.shape(soccer.load_player(FORMAT_1 / "policy.json").q_values) == (4, 4)
    assert soccer.load_preset(FORMAT_1 / "preset.toml").keeper.speed == 5


def test_policy_of_a_missing_run_reports_the_valid_range():
    results = soccer.run(SMALL)
    assert results.policy(run=3).role == "shooter"
    for run in (4, -1):
        with pytest.raises(SoccerError, match=f"run of cell 0 must be between 0 and 3, not {run}"):
            results.policy(run=run)


def test_cells_file_has_the_values_of_each_cell():
    lines = (soccer.run(SWEEP).folder / "cells.jsonl").read_text("utf-8").splitlines()
    cells = [json.loads(line) for line in lines]
    assert [(cell["cell"], cell["values"]["keeper.speed"]) for cell in cells] == [(0, 4), (1, 5)]
    assert cells[1]["labels"]["arm"] == "keeper.speed = 5" and cells[1]["role"] == "shooter"


def test_format_1_result_reruns_into_a_new_directory(command):
    before = read_files(shutil.copytree(FORMAT_1 / "result", "old"))
    status, _, err = command("run", "old", "--no-report", "--trust")
    assert status == 0 and "from model version 1" in err and "Its " in err
    assert soccer.Results("results/format-1").manifest["model_version"] == MODEL_VERSION
    assert read_files("old") == before


def downgrade_to_model_1(directory, *changes):
    """Rewrite `directory` as a result of model version 1, with text `changes` to its experiment."""
    text = (directory / "experiment.toml").read_text("utf-8")
    for old, new in [(f"model_version = {MODEL_VERSION}", "model_version = 1"), *changes]:
        text = text.replace(old, new)
    (directory / "experiment.toml").write_text(text, "utf-8")
    manifest = json.loads((directory / "manifest.json").read_text())
    manifest |= {"model_version": 1, "experiment": compute_experiment_digest(tomllib.loads(text))}
    (directory / "manifest.json").write_text(json.dumps(manifest))
    return directory


def test_old_model_version_reports_whether_numbers_changed(command):
    downgrade_to_model_1(soccer.run(SMALL, "same").folder)
    assert "numbers are the same as in same." in command("run", "same", "--no-report")[2]
    assert "no numbers were compared" in command("run", "same", "--no-report", "--seed=1")[2]
    shutil.copy("same/experiment.toml", "alone.toml")
    assert "could not be compared" in command("run", "alone.toml", "--no-report")[2]
    other = soccer.run(SMALL.replaced(seed=1), "other")
    downgrade_to_model_1(other.folder, ("seed = 1", "seed = 0"))
    difference = abs(
        other.summary["success_rate"] - soccer.Results("same").summary["success_rate"]
    )[0]
    stderr = command("run", "other", "--no-report")[2]
    assert "success rates differ" in stderr and f"up to {100 * difference:.2f} points" in stderr


def test_unused_setting_of_an_old_model_version_remains_allowed(command):
    Path("old.toml").write_text(
        'model_version = 1\nruns = 2\nshooter = "near"\n[vary]\n"shooter.aims" = [3, 9]'
    )
    assert command("run", "old.toml", "--no-report")[0] == 0
    assert command("run", "results/old", "--no-report", "--out", "again")[0] == 0
    assert read_files("again") == read_files("results/old")
    assert command("run", "again", "--no-report", "--set", "sees.offset=2")[0] == 2
