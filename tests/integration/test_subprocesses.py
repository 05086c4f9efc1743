"""Tests in subprocesses: signals, pipes, code pages, imports and scripts without a main guard."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import soccer

POSIX_ONLY = pytest.mark.skipif(os.name != "posix", reason="Sends signals.")
SWEEP_COMMAND = (
    "run --no-report --runs 6 --episodes 60000 --vary keeper.speed=3:6:7 --workers 2 --out"
)
# The timeout only detects a hung process, and is not a performance requirement.
TIMEOUT_SECONDS = 120
INTERRUPTED_SCRIPT = """
import threading
import soccer

def loop_forever(view):
    y = view.ball.y
    while y < 100:
        y = 0.5 * y
    return 50.0, y

experiments = [
    soccer.Experiment(episodes=10**9, runs=2, best_found=False),
    soccer.Experiment(shooter="near", keeper=loop_forever),
]
for experiment in experiments:
    try:
        print("started", flush=True)
        soccer.run(experiment, workers=2)
    except KeyboardInterrupt:
        if experiment.keeper == "sway":
            for thread in set(threading.enumerate()) - {threading.main_thread()}:
                while thread.is_alive():
                    threading.Event().wait(0.01)
print("stopped")
"""


@pytest.fixture
def start_python(tmp_path, monkeypatch):
    """Return a function that starts Python in a directory whose name has a space and Chinese."""
    (tmp_path / "my 论文").mkdir()
    monkeypatch.chdir(tmp_path / "my 论文")
    monkeypatch.setenv("PYTHONPATH", str(Path(soccer.__file__).parents[1]))
    processes = []

    def start_process(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen([sys.executable, *arguments], **pipes))
        return processes[-1]

    yield start_process
    for process in processes:
        with process:
            process.kill()


def wait_for_files(pattern, process, file_count=1):
    while len(list(Path().glob(pattern))) < file_count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


@POSIX_ONLY
def test_command_resumes_after_sigint_and_sigkill(start_python):
    speeds = [3 + step / 2 for step in range(7)]
    experiment = soccer.Experiment(runs=6, episodes=60_000, vary={"keeper.speed": speeds})
    expected = (soccer.run(experiment, "uninterrupted").folder / "summary.csv").read_bytes()
    arguments, chunk_pattern = (
        ("-m", "soccer", *SWEEP_COMMAND.split(), "out"),
        "out/.unfinished/*/runs-*.npz",
    )
    wait_for_files(chunk_pattern, process := start_python(*arguments))
    process.send_signal(signal.SIGINT)
    stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    assert (process.returncode, stdout) == (130, b"")
    assert stderr.split() == b"Interrupted. Repeat the command to resume.".split()
    wait_for_files(
        chunk_pattern,
        process := start_python(*arguments),
        len(list(Path().glob(chunk_pattern))) + 1,
    )
    process.kill()
    process.wait()
    assert not Path("out/summary.csv").exists()
    stdout, stderr = start_python(*arguments).communicate(timeout=TIMEOUT_SECONDS)
    assert b"Highest cell" in stdout
    # The full match also excludes a progress bar.
    assert re.fullmatch(rb"(Resuming: \d+ of \d+ jobs were done already.\s)+", stderr)
    assert Path("out/summary.csv").read_bytes() == expected
    assert {path.name for path in Path("out").rglob(".*")} <= {".lock", ".soccer-written"}


@POSIX_ONLY
def test_sigint_stops_workers_of_script_without_main_guard(start_python):
    Path("script.py").write_text(INTERRUPTED_SCRIPT)
    soccer.train("shooter", "sway", episodes=10)  # Fill the cache, so that stderr stays empty.
    process = start_python("script.py")
    wait_for_files("results/*/experiment.toml", process)
    for _ in range(2):
        assert process.stdout.readline() == b"started\n"
        time.sleep(1)  # The signal must stop the script at any point of its execution.
        process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=TIMEOUT_SECONDS) == (b"stopped\n", b"")


def test_closed_pipe_prints_no_traceback(start_python):
    process = start_python("-m", "soccer", "settings")
    process.stdout.close()
    assert process.stderr.read() == b""


@pytest.mark.parametrize("encoding", ["cp1252", "cp936"])
def test_windows_code_page_prints_non_ascii_name(start_python, monkeypatch, encoding):
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    Path("study.toml").write_text(
        'runs = 2\nshooter = "near"\nkeeper = { use = "sway", name = "守门员 ñ ⚽" }', "utf-8"
    )
    process = start_python("-m", "soccer", "run", "study.toml", "--no-report")
    stdout, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0 and {"守门员", "ñ"} & set(stdout.decode(encoding).split())


@pytest.mark.parametrize(
    ("arguments", "unused_modules"),
    [
        ("--help", {"numba", "numpy", "matplotlib"}),
        (
            "train shooter --against sway --runs 2 --episodes 10 --json",
            {"scipy.stats", "matplotlib"},
        ),
    ],
)
def test_command_skips_unused_imports(start_python, arguments, unused_modules):
    process = start_python("-X", "importtime", "-m", "soccer", *arguments.split())
    lines = process.communicate(timeout=TIMEOUT_SECONDS)[1].decode().splitlines()
    imported_modules = {line.rpartition("|")[2].strip() for line in lines}
    assert (
        process.returncode == 0
        and "cyclopts" in imported_modules
        and not imported_modules & unused_modules
    )


def test_run_emits_no_warning_in_notebook(tmp_path, monkeypatch, recwarn):
    # This stubs the kernel: rich detects a notebook by the class name of its shell.
    shell = type("ZMQInteractiveShell", (), {})
    monkeypatch.setattr("builtins.get_ipython", shell, raising=False)
    results = soccer.run(soccer.Experiment(shooter="near", runs=2), tmp_path)
    assert len(results.runs) == 2 and not recwarn
