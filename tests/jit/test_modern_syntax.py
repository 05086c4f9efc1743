"""User code may use the syntax of Python 3.12 and later."""

import runpy
import sys
from pathlib import Path

import pytest

import soccer

pytestmark = pytest.mark.usefixtures("working_directory")
SIZES = {"shooter": "near", "runs": 2, "test_episodes": 200}
SOURCES = {
    "deferred_annotation": """
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from soccer import View
def keeper(view: View, depth: float = 2.0) -> Undefined:
    x: Undefined = 52.5 - depth
    return x, 0.0
""",
    "type_parameters": """
type Target = tuple[float, float]
def get_first[T](pair: tuple[T, T]) -> T:
    return pair[0]
def keeper[V](view: V) -> Target:
    return get_first((50.5, 1.0)), 0.0
""",
    "forward_reference": """
from dataclasses import dataclass
@dataclass
class Style:
    depth: float = 2.0
    fallback: Style | None = None
STYLE = Style()
def keeper(view):
    return 52.5 - STYLE.depth, 0.0
""",
    "template_string_and_except_list": """
def keeper(view):
    try:
        return t"{50.5}".values[0], 0.0
    except ValueError, TypeError:
        return 0.0, 0.0
""",
}


def count_goals(keeper, output_directory):
    results = soccer.run(soccer.Experiment(keeper=keeper, **SIZES), output_directory)
    return results.runs["goal"].tolist()


@pytest.mark.parametrize("name", SOURCES)
def test_syntax_runs_from_file_from_memory_and_from_snapshot(name):
    Path("mine.py").write_text(SOURCES[name])
    expected = count_goals(lambda view: (50.5, 0.0), "expected")
    assert count_goals("mine.py:keeper", "file") == expected
    assert count_goals(runpy.run_path("mine.py")["keeper"], "memory") == expected
    Path("mine.py").unlink()
    assert soccer.run(soccer.load_experiment("memory"), "rerun").runs["goal"].tolist() == expected


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports need Python 3.15")
def test_lazily_imported_helper_is_copied():
    Path("helper.py").write_text("X = 50.5\n")
    Path("mine.py").write_text("lazy import helper\ndef keeper(view):\n    return helper.X, 0.0\n")
    expected = count_goals("mine.py:keeper", "first")
    Path("helper.py").unlink()
    assert soccer.run(soccer.load_experiment("first"), "rerun").runs["goal"].tolist() == expected
