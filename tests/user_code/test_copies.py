"""Data files are recorded by path and digest, and copied only if they are listed."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import soccer

pytestmark = pytest.mark.usefixtures("working_directory")
LOADERS = {
    "at import": "DEPTH = json.load(open('code/data.json'))['depth']\nget_depth = lambda: DEPTH\n",
    "on first use": "get_depth = functools.cache("
    "lambda: json.load(open('code/data.json'))['depth'])\n",
    "beside the file": "PATH = Path(__file__).with_name('data.json')\n"
    "get_depth = functools.cache(lambda: json.loads(PATH.read_text())['depth'])\n",
}
FUNCTIONS = """def keeper(view):
    return 52.5 - get_depth(), 0.2 * view.ball.y
def state(view):
    return int(view.ball.x > 52.5 - 10 * get_depth())
"""
FIELDS = {"shooter": "near", "runs": 2, "test_episodes": 300}


def write_code(loader, directory="code", depth=1):
    Path(directory).mkdir(exist_ok=True)
    imports = "import functools, json\nfrom pathlib import Path\n"
    Path(directory, "mine.py").write_text(imports + LOADERS[loader] + FUNCTIONS)
    write_data(depth, directory)


def write_data(depth, directory="code"):
    Path(directory, "data.json").write_text(f'{{"depth": {depth}, "key": "SECRET"}}')


def find_marker(directory, marker=b"SECRET"):
    return [
        path
        for path in Path(directory).rglob("*")
        if path.is_file() and marker in path.read_bytes()
    ]


@pytest.mark.parametrize("loader", LOADERS)
def test_changed_data_file_gives_new_result_and_invalidates_stored_one(loader):
    write_code(loader)
    experiment = soccer.Experiment(keeper="code/mine.py:keeper", **FIELDS)
    first = soccer.run(experiment)
    goals = first.runs["goal"].tolist()
    assert soccer.run(experiment).folder == first.folder and not find_marker(first.folder)
    assert soccer.run(soccer.load_experiment(first.folder), "rerun").runs.equals(first.runs)
    write_data(9)
    with pytest.raises(soccer.SoccerError, match=r"code/data\.json, which has changed"):
        soccer.run(soccer.load_experiment(first.folder), "rejected")
    second = soccer.run(experiment)
    assert second.folder != first.folder and not Path("rejected").exists()
    assert (
        soccer.Results(first.folder).runs["goal"].tolist() == goals != second.runs["goal"].tolist()
    )


@pytest.mark.parametrize("loader", LOADERS)
def test_saved_policy_is_rejected_after_data_file_changes(loader):
    write_code(loader)
    settings = {"state": "code/mine.py:state"}
    policy = soccer.train("shooter", "sway", episodes=300, settings=settings).policy
    expected = soccer.evaluate(policy, "sway", 300).outcomes
    soccer.save_player(policy, "saved/policy.json")
    Path("code/mine.py").unlink()
    assert soccer.evaluate("saved/policy.json", "sway", 300).outcomes == expected
    assert not find_marker("saved")
    write_data(2)
    with pytest.raises(soccer.SoccerError, match="has changed"):
        soccer.evaluate("saved/policy.json", "sway", 300)
    shutil.rmtree("code")
    with pytest.raises(soccer.SoccerError, match="is missing"):
        soccer.evaluate("saved/policy.json", "sway", 300)


def test_equal_code_with_different_data_gives_different_arms():
    for directory, depth in (("alice", 1), ("bob", 9)):
        write_code("beside the file", directory, depth)
    keepers = ["alice/mine.py:keeper", "bob/mine.py:keeper"]
    results = soccer.run(soccer.Experiment(vary={"keeper": keepers}, **FIELDS))
    assert results.summary["success_rate"].nunique() == 2
    assert soccer.run(soccer.load_experiment(results.folder), "rerun").runs.equals(results.runs)


def test_file_written_by_function_is_not_recorded_as_data():
    Path("log.py").write_text(
        "def keeper(view):\n    with open('log.txt', 'a') as file:\n        file.write('.')\n"
        "    return 50, len(open('log.txt').read()) % 1\n"
    )
    results = soccer.run(soccer.Experiment(keeper="log.py:keeper", **FIELDS | {"test_episodes": 5}))
    assert not list(results.folder.glob("strategies/*.json"))


def test_dataclass_with_forward_reference_copies_no_unrelated_global():
    Path("study.py").write_text(
        "from dataclasses import dataclass\nimport soccer\nPASSWORD = 'SEC' + 'RET'\n"
        "@dataclass\nclass Style:\n    depth: float = 5.0\n    fallback: Style | None = None\n"
        "STYLE = Style()\ndef keeper(view):\n    return 52.5 - STYLE.depth, 0.0\n"
        f"for _ in range(2):\n    soccer.run(soccer.Experiment(keeper=keeper, **{FIELDS}), 'out')\n"
    )
    subprocess.run([sys.executable, "study.py"], check=True)
    assert find_marker("out", b"depth") and not find_marker("out")


def test_snapshot_contains_only_entries_that_function_reads():
    Path("secrets_module.py").write_text("FOLLOW, KEY = 0.2, 'SEC' + 'RET'\n")
    Path("study.py").write_text(
        "import soccer, secrets_module\nKEY = 'SEC' + 'RET'\nCOUNTS = {'calls': 0, 'other': 1}\n"
        "CONFIG = {'keeper': {'depth': 3.0, 'key': KEY}, 'side': 1, 'key': KEY}\n"
        "def keeper(view):\n    COUNTS['calls'] += sum(COUNTS.values()) % 2\n"
        "    y = secrets_module.FOLLOW * view.ball.y * CONFIG.get('side', 0) + COUNTS['calls']\n"
        "    return 52.5 - CONFIG['keeper']['depth'], y\n"
        f"soccer.run(soccer.Experiment(keeper=keeper, **{FIELDS}), 'out')\n"
    )
    subprocess.run([sys.executable, "study.py"], check=True)
    assert find_marker("out", b"depth") and not find_marker("out")
    rerun = soccer.run(soccer.load_experiment("out"), "rerun")
    assert rerun.runs.equals(soccer.Results("out").runs)
