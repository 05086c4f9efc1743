"""The --style option of the commands that write a report."""

from pathlib import Path

import pytest

SIZES = ["--runs=2", "--test-episodes=100", "--workers=1", "--out=out"]


def test_style_file_applies_to_the_figures_of_run_and_report(command):
    Path("a.mplstyle").write_text("axes.facecolor: 123456\n")
    Path("b.mplstyle").write_text("axes.facecolor: 654321\n")
    figure = Path("out/figures/comparison.svg")
    assert command("run", "--shooter=near", "--style=a.mplstyle", *SIZES)[0] == 0
    assert "#123456" in figure.read_text("utf-8")
    assert command("report", "out", "--style=b.mplstyle")[0] == 0
    assert "#654321" in figure.read_text("utf-8")


@pytest.mark.parametrize("arguments", [["thesis"], ["train", "shooter", "--against=sway"]])
def test_missing_or_unused_style_is_rejected_before_training(command, arguments):
    status, _, stderr = command(*arguments, "--style=missing.mplstyle", *SIZES)
    assert status == 2 and "missing.mplstyle" in stderr and not Path("out").exists()
