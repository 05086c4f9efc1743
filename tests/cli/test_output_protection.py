"""Commands never replace or delete a file that the user wrote or edited."""

import shutil
from pathlib import Path

import pytest

import soccer
from soccer import files
from soccer.experiments.jobs import Job
from soccer.output_directory import INDEX_FILE, OutputDirectory, compute_checksum

RUN = ("run", "--shooter=near", "--vary=keeper=sway,charge", "--runs=2", "--test-episodes=50")
TRAIN = ("train", "shooter", "--against=sway", "--runs=2", "--episodes=50", "--test-episodes=50")
REPLAY = ("replay", "--shooter=near", "--keeper=sway")
SHOTS = Path(soccer.__file__).with_name("shots") / "data" / "rcssserver-shots.csv"
FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1" / "result"


def edit_file(path):
    Path(path).write_bytes(content := Path(path).read_bytes() + b"\n% mine\n")
    return content


def test_edited_report_file_is_preserved_and_new_path_reported(command):
    command(*RUN, "--out", "out")
    paths = [
        Path("out", n) for n in ("tables/summary.tex", "figures/comparison.svg", "report.html")
    ]
    fresh = [path.read_bytes() for path in paths]
    for name in (b"summary.tex", b"comparison.svg"):  # The new page links to the new files.
        fresh[2] = fresh[2].replace(name, name.replace(b".", b".new."))
    edited = [edit_file(path) for path in paths]
    for again in ((*RUN, "--out", "out"), ("report", "out")):
        status, out, err = command(*again)
        assert status == 0 and "report.new.html" in out and "2 more" in err
        assert [path.read_bytes() for path in paths] == edited
        assert [path.with_suffix(f".new{path.suffix}").read_bytes() for path in paths] == fresh
    twice = edit_file("out/tables/summary.new.tex")
    command("report", "out")
    assert Path("out/tables/summary.new.tex").read_bytes() == twice


@pytest.mark.parametrize("name", ["summary.csv", "policies/cell-0/run-1.json", "replays.json"])
def test_directory_with_edited_data_is_not_modified(command, monkeypatch, name):
    command(*TRAIN)
    edited = edit_file(path := Path("results/shooter", name))
    status, out, err = command(*TRAIN)
    assert status == 0 and "shooter-2" in out and str(path) in err
    monkeypatch.delattr(Job, "__call__")  # The refusal must come before any work.
    status, _, err = command(*TRAIN, "--out", "results/shooter")
    assert status == 2 and f"{path} was edited" in err and path.read_bytes() == edited


def test_unrelated_files_survive_successful_and_failed_runs(command):
    def rare(view):
        return 50.0, 1 / (view.ball.y > -33.9)

    names = (".partial-notes", "a/.partial-1.csv", ".unfinished/todo.txt", "notes.txt")
    for path in (own := [Path("out", name) for name in names]):
        files.write_file(path, "mine")
    with pytest.raises(soccer.StrategyError):
        soccer.run(soccer.Experiment(shooter="near", keeper=rare, runs=2), "out")
    killed = Path("out", f".partial-{'0a' * 16}.csv")
    killed.touch()
    assert command(*TRAIN, "--out", "out")[0] == 0
    assert [path.read_text() for path in own] == ["mine"] * 4 and not killed.exists()
    files.write_file("other/.lock", "mine")
    assert command(*TRAIN, "--out", "other")[0] == 2 and Path("other/.lock").read_text() == "mine"


def test_directory_without_checksum_index_reruns_in_place(command):
    command(*TRAIN, "--out", "out")
    Path("out", INDEX_FILE).unlink()
    assert command(*TRAIN, "--out", "out")[0] == 0


def test_unindexed_report_of_format_1_result_is_preserved(command):
    files.write_file(Path(shutil.copytree(FORMAT_1, "old"), "tables/summary.tex"), "mine")
    status, _, err = command("report", "old")
    assert status == 0 and "summary.new.tex" in err and Path("old/report.html").exists()
    assert Path("old/tables/summary.tex").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "file"),
    [
        ((*REPLAY, "--out", "mine.png"), "mine.png"),
        (REPLAY, "replay.png"),
        (("shots", "fit", SHOTS, "--out", "team.toml"), "team.toml"),
        (("shots", "predict", SHOTS, "--out", "."), "predictions.csv"),
    ],
)
def test_user_file_as_output_is_rejected_before_running(command, monkeypatch, arguments, file):
    for work in ("replay", "fit_shots", "predict_shots"):
        monkeypatch.setattr(soccer, work, None)
    Path(file).write_text("mine")
    status, _, err = command(*arguments)
    assert status == 2 and f"{file} was edited, or was not" in err
    assert {path.name: path.read_text() for path in Path().iterdir()} == {file: "mine"}


def test_replay_overwrites_its_output_unless_edited(command):
    assert [command(*REPLAY, "--episode", n)[0] for n in (0, 0, 1)] == [0, 0, 0]
    edited = edit_file("replay.png")
    assert command(*REPLAY)[0] == 2 and Path("replay.png").read_bytes() == edited


def test_shot_files_with_the_same_name_get_separate_directories(command):
    header = "ball_x,ball_y,keeper_x,keeper_y,aim_y"
    files.write_file("m1/shots.csv", f"{header},outcome\n40,0,52,0,6,goal\n30,0,52,0,0,save\n")
    files.write_file("m2/shots.csv", f"{header}\n45,3,52,0,-6\n")
    for match in ("m1", "m2", "m1", "m2"):
        assert command("shots", "predict", f"{match}/shots.csv")[0] == 0
    assert {path.as_posix() for path in Path("results").glob("*/[!.]*")} == {
        *(f"results/shots-shots/{name}" for name in ("calibration.png", "shot-map.png")),
        *(f"results/{name}/predictions.csv" for name in ("shots-shots", "shots-shots-2")),
    }
    assert command("shots", "predict", "m2/shots.csv", "--out", "results/shots-shots")[0] == 0
    assert not list(Path("results").glob("*/*.png"))


def test_file_stays_replaceable_after_kill_between_index_and_write(tmp_path):
    output = OutputDirectory(tmp_path)
    output.write_file(tmp_path / "a", "old")
    output.register_file(tmp_path / "a", compute_checksum(b"never written"))
    with (tmp_path / INDEX_FILE).open("a") as file:
        file.write("\n12ab")
    for text in ("new", "newer"):
        OutputDirectory(tmp_path).write_file(tmp_path / "a", text)
    assert (tmp_path / "a").read_text() == "newer"


def test_locked_file_is_retried_and_then_reported(tmp_path, monkeypatch):
    replace, denial_count = Path.replace, [2]

    def replace_unless_locked(source, target):
        denial_count[0] -= 1
        if denial_count[0] >= 0:
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    monkeypatch.setattr(files, "RETRY_SECONDS", (0, 0, 0))
    files.write_file(tmp_path / "a.csv", "first")
    denial_count[0] = 3
    with pytest.raises(soccer.SoccerError, match=r"a\.csv.*close it"):
        files.write_file(tmp_path / "a.csv", "second")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.csv": "first"}
