"""Tests of the progress bars of long-running operations."""

import io
import re

import pytest

import soccer
from soccer.progress import show_progress, update_progress

OPERATIONS = {
    "Running": lambda: soccer.run(soccer.Experiment(shooter="near", runs=2, test_episodes=100)),
    "Training": lambda: soccer.train("shooter", "sway", "textbook", 1_000),
    "Tuning": lambda: soccer.tune(
        "near", "sway", vary={"near.distance": (5, 20)}, episodes=100, candidates=10
    ),
    "Solving": lambda: soccer.equilibrium(500, rounds=1, settings={"zones": "1x1"}),
}


def capture_stderr(monkeypatch, is_terminal, run_operation):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    run_operation()
    return stream.getvalue()


@pytest.mark.parametrize("name", OPERATIONS)
def test_progress_bar_is_shown_only_in_terminal(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "soccer.learning.trainer.show_progress", lambda *arguments, delay: show_progress(*arguments)
    )
    final_percentage = "50%" if name == "Solving" else "100%"  # The final check is a separate step.
    assert re.search(
        f"{name} .*{final_percentage}", capture_stderr(monkeypatch, True, OPERATIONS[name])
    )
    assert capture_stderr(monkeypatch, False, OPERATIONS[name]) == ""


def test_progress_bar_escapes_markup_and_ignores_nested_updates(monkeypatch):
    def run_operation():
        with show_progress("Tuning", 4):
            update_progress("Tuning", 1, "[/bold]")
            update_progress("Training", 3)

    assert re.search(r"25%.*\[/bold\]", capture_stderr(monkeypatch, True, run_operation))


def test_progress_bar_is_hidden_before_delay(monkeypatch):
    def run_operation():
        with show_progress("Training", 1, delay=float("inf")):
            update_progress("Training", 1)

    assert capture_stderr(monkeypatch, True, run_operation) == ""
