"""Users' files load as private modules, and their copies give the same results."""

import importlib
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import soccer

pytestmark = pytest.mark.usefixtures("working_directory")
DRIBBLE_SETTINGS = {"start.ball_x": 0, "start.ball_y": 0, "start.keeper_y": 0, "time_limit": 4}
EXPERIMENT_FIELDS = {"shooter": "near", "runs": 2, "test_episodes": 300}


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def get_final_position(keeper):
    replay = soccer.replay("dribble", keeper, settings=DRIBBLE_SETTINGS)
    return replay.keeper_x[-1], replay.keeper_y[-1]


@pytest.mark.parametrize(
    "text",
    [
        "from lib import params\ndef k(view):\n    return 52.5 - params.DEPTH, 0\n",
        "def k(view):\n    from lib.params import DEPTH\n    return 52.5 - DEPTH, 0\n",
    ],
)
def test_helper_packages_with_same_name_are_isolated(text):
    for version, depth in (("v1", 1), ("v2", 12)):
        write_files({f"{version}/mine.py": text, f"{version}/lib/params.py": f"DEPTH = {depth}"})
    assert [get_final_position(f"{version}/mine.py:k") for version in ("v1", "v2")] == [
        (51.5, 0),
        (40.5, 0),
    ]
    first = soccer.run(
        soccer.Experiment(vary={"keeper": ["v1/mine.py:k", "v2/mine.py:k"]}, **EXPERIMENT_FIELDS)
    )
    assert first.summary["success_rate"].nunique() == 2
    shutil.rmtree("v1"), shutil.rmtree("v2")
    assert soccer.run(soccer.load_experiment(first.folder), "rerun").runs.equals(first.runs)
    assert "lib" not in sys.modules


def test_global_name_resolves_in_defining_module():
    write_files({"helpers.py": "def nearest(y):\n    return round(y)\n"})
    header = "from helpers import nearest\ndef round(y):\n    return 5.0 * int(y / 5)\n"
    write_files({"mine.py": header + "def k(view):\n    return 50 + round(1.0), nearest(3.2)\n"})
    assert get_final_position("mine.py:k") == (50, 3)


def test_imported_function_ignores_later_file_edit(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    write_files({"edited.py": "Y = 2\ndef k(view, x=50.0):\n    return x, Y\n"})
    old = importlib.import_module("edited").k
    write_files({"edited.py": "Y = 4\ndef k(view, x=45.0):\n    return x, Y + 1\n"})
    assert [get_final_position(old), get_final_position("edited.py:k")] == [(50, 2), (45, 5)]
    del sys.modules["edited"]


def test_format_1_copy_loads_as_regular_file():
    (copy,) = (Path(__file__).parents[1] / "data/format-1/result/strategies").glob("*.py")
    write_files({"deep.py": copy.read_text().replace("depth=1.0)", "depth=10.0)")})
    assert [get_final_position(f"{copy}:deep"), get_final_position("deep.py:deep")] == [
        (51.5, 0),
        (42.5, 0),
    ]


def test_unusual_valid_syntax_is_supported(capsys):
    lines = [
        *("from typing import TYPE_CHECKING", "if TYPE_CHECKING:", "    from soccer import View"),
        *("def make():", "    def k(view: 'View'):", "# A comment at the margin."),
        *("        return 50, 1", "    def later(view):"),
        "        return (unset, 0) if view.time < 0 else (50, 2)",
        *("    return k, later", "    unset = 0", "k, later = make()"),
    ]
    write_files({"mine.py": "\n".join(lines)})
    assert get_final_position("mine.py:k") == (50, 1)
    assert capsys.readouterr().err == ""
    assert get_final_position("mine.py:later") == (50, 2)


def test_listed_data_files_are_copied_into_result():
    text = (
        "import json, pathlib\nDATA_FILES = ['x.json', 'y.txt']\n"
        "class Team:\n    def __init__(self):\n        self.calls = 0\n"
        "        self.own = json.loads(pathlib.Path(__file__).with_name('x.json').read_text())\n"
        "        self.side = float(open('y.txt').read())\n"
        "    def __call__(self, view):\n        self.calls += 1\n"
        "        return self.own['x'], self.side * (self.calls % 3)\nteam = Team()\n"
    )
    write_files({"code/mine.py": text, "code/x.json": '{"x": 48}', "y.txt": "2"})
    experiment = soccer.Experiment(keeper="code/mine.py:team", **EXPERIMENT_FIELDS)
    first = soccer.run(experiment, "first", workers=2)
    evaluation = soccer.evaluate("near", "code/mine.py:team", 300, run=1)
    assert first.runs["goal"][1] == evaluation.outcomes["goal"]
    shutil.rmtree("code"), Path("y.txt").unlink(), Path("first").rename("moved")
    rerun = soccer.run(soccer.load_experiment("moved"), "rerun", workers=1)
    assert rerun.runs.equals(soccer.Results("moved").runs)
    assert rerun.experiment == soccer.Results("moved").experiment


SCRIPT = """{}
import soccer, helpers
class Base:
    def __call__(self, view):
        return 50, helpers.FOLLOW * view.ball.y
class Keeper(Base):
    calls = 0
    def __call__(self, view):
        Keeper.calls += 1
        x, y = super().__call__(view)
        return x, y + Keeper.calls % 2
def plain(view, depth=2.0):
    return 52.5 - depth, helpers.FOLLOW * view.ball.y
keepers = [Keeper(), plain, lambda view: (49, 0)]
print(soccer.run(soccer.Experiment(vary={{"keeper": keepers}}, **{})).folder, Keeper.calls)
"""


def test_script_objects_are_copied_as_text_and_reuse_output_directory():
    outputs = []
    for preamble in ("", "# An edit elsewhere.\n\nUNUSED = 1"):
        write_files(
            {"study.py": SCRIPT.format(preamble, EXPERIMENT_FIELDS), "helpers.py": "FOLLOW = 0.2"}
        )
        process = subprocess.run([sys.executable, "study.py"], capture_output=True, text=True)
        outputs.append(process.stdout.split() or process.stderr)
    assert outputs == [[str(Path("results/experiment")), "0"]] * 2
    Path("study.py").unlink(), Path("helpers.py").unlink()
    copies = "".join(file.read_text() for file in Path("results").rglob("*.py"))
    assert "Keeper.calls += 1" in copies and "52.5 - depth" in copies
    rerun = soccer.run(soccer.load_experiment("results/experiment"), "rerun")
    assert rerun.runs.equals(soccer.Results("results/experiment").runs)


def test_uncopyable_object_is_reported():
    lock = threading.Lock()
    with pytest.raises(soccer.StrategyError, match=r"cannot be copied.*FILE\.py"):
        soccer.run(soccer.Experiment(keeper=lambda view: (50, lock.locked()), **EXPERIMENT_FIELDS))
