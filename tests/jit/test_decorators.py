"""Compiled code is reused when nothing has changed, and never after an edit."""

import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import soccer

PACKAGE = Path(soccer.__file__).parent
COMPILE_COUNT_SCRIPT = """
import json, soccer
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    outcomes = soccer.evaluate("centre", "still", 1000).outcomes
print(json.dumps([outcomes, len(compiles.buffer)]))
"""


def run_python(directory, *arguments, stdin="", package=PACKAGE, **variables):
    environment = os.environ | {"PYTHONPATH": str(package.parent)} | variables
    command = [sys.executable, *arguments]
    process = subprocess.run(
        command, cwd=directory, env=environment, input=stdin, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def edit_file(path, old, new):
    """Replace `old` by `new` in the file at `path`, and preserve its modification time."""
    status, text = path.stat(), path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_cache_is_invalidated_by_edit_to_strategy_or_helper(tmp_path, monkeypatch):
    (helper := tmp_path / "my_helper.py").write_text("X = 51\ndef x():\n    return X - 0\n")
    (file := tmp_path / "mine.py").write_text(
        "from my_helper import x\ndef keeper(view):\n    return x(), 1\n"
    )
    # Imitate a notebook that has already imported the helper.
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    imported = importlib.import_module("my_helper")

    def get_position():
        replay = soccer.replay("dribble", f"{file}:keeper", settings={"start.ball_x": 0})
        return replay.at(3)["keeper_x"], replay.at(3)["keeper_y"]

    assert get_position() == (51, 1)
    edit_file(file, ", 1", ", 2")
    assert get_position() == (51, 2)
    edit_file(helper, "X = 51", "X = 50")
    assert get_position() == (50, 2)
    edit_file(helper, "X - 0", "X - 3")
    assert get_position() == (47, 2)
    assert sys.modules.pop("my_helper") is imported


def test_cache_is_reused_across_processes_until_package_is_edited(tmp_path):
    expected = soccer.evaluate("centre", "still", 1000).outcomes
    assert json.loads(run_python(tmp_path, "-c", COMPILE_COUNT_SCRIPT)) == [expected, 0]

    # The copy includes the cache. The edit is in a file that the kernel only calls into.
    copy = shutil.copytree(
        PACKAGE, tmp_path / "soccer", ignore=shutil.ignore_patterns("*.pyc", "*.tmp.*")
    )
    edit_file(copy / "engine" / "state.py", "GOAL, SAVE, MISS", "SAVE, GOAL, MISS")
    outcomes, _ = json.loads(run_python(tmp_path, "-c", COMPILE_COUNT_SCRIPT, package=copy))
    assert outcomes == expected | {"goal": expected["save"], "save": expected["goal"]} != expected


def test_cache_key_depends_on_module_contents_and_not_names(tmp_path):
    copy = shutil.copytree(
        PACKAGE, tmp_path / "soccer", ignore=shutil.ignore_patterns("__pycache__")
    )
    code = "from soccer.files import compute_package_digest as digest; print(digest())"
    original = run_python(tmp_path, "-c", code, package=copy)
    renamed = (copy / "simulation/evaluation.py").rename(copy / "simulation/loops.py")
    assert run_python(tmp_path, "-c", code, package=copy) == original
    edit_file(renamed, "+= 1", "+= 2")
    assert run_python(tmp_path, "-c", code, package=copy) != original


def test_disabled_jit_gives_same_counts_and_supports_breakpoints(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from soccer.strategies.keepers import charge\n\n\n"
        "def keeper(view, gain=3.0):\n"
        "    view.memory[0] += view.normal()\n"
        "    return charge(view, 8.0, gain) if view.shot else (50, view.memory[0], 0.3)\n"
    )
    (tmp_path / "play.py").write_text(
        "import pdb, soccer\n"
        "print(soccer.evaluate('random', 'mine.py:keeper', 300, settings={'ball.decay': 0.97}))\n"
        "print(soccer.train('shooter', 'sway', 'default', 20, settings={'learner.trace': 0.5}))\n"
        'pdb.run(\'soccer.replay("near", "mine.py:keeper")\')\n'
    )
    stdin = "break mine.py:6\ncontinue\np view.pitch.post, gain\nquit\n"
    stdout = run_python(tmp_path, "play.py", stdin=stdin, NUMBA_DISABLE_JIT="1")
    keeper = f"{tmp_path / 'mine.py'}:keeper"
    assert repr(soccer.evaluate("random", keeper, 300, settings={"ball.decay": 0.97})) in stdout
    assert "mine.py(6)" in stdout and "-> return charge(view" in stdout
    assert re.search(r"7\.01\)?, 3\.0", stdout)


KERNEL_SCRIPT = """
import numpy as np
from soccer.engine.rng import derive_subkey
from soccer.jit.decorators import kernel
dispatcher = kernel(derive_subkey)
print(dispatcher(np.uint64(1), 2), sum(dispatcher.stats.cache_hits.values()))
"""


def test_empty_or_truncated_cache_file_is_recompiled(tmp_path):
    def run_kernel():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output(
            [sys.executable, "-c", KERNEL_SCRIPT], env=environment
        ).split()

    result, hit_count = run_kernel()
    assert hit_count == b"0"
    for size in (0, 200):
        for path in tmp_path.rglob("*.nbc"):
            path.write_bytes(path.read_bytes()[:size])
        assert run_kernel() == [result, b"0"]
    assert run_kernel() == [result, b"1"]
