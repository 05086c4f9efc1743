"""Functions in the styles that students use give the same results compiled and as Python."""

import runpy
from pathlib import Path

import pytest
from student_functions import FUNCTIONS

import soccer

FILE = Path(__file__).with_name("student_functions.py")
CASES = [(function_kind, name) for function_kind in FUNCTIONS for name in FUNCTIONS[function_kind]]


class Interpreted:
    """A wrapper that forces `function` to run as Python, since instances are never compiled."""

    def __init__(self, function):
        self.function = function

    def __call__(self, first, *others):
        return self.function(first, *others)


class InterpretedSarsa(Interpreted):
    def __call__(self, agent, step, next_action):
        return self.function(agent, step, next_action)


def compute_result(function_kind, function):
    if function_kind in ("shooter", "keeper"):
        players = {"shooter": "near", "keeper": "sweeper", function_kind: function}
        return soccer.evaluate(**players, episodes=500).counts
    name = function_kind if function_kind in ("state", "reward") else f"learner.{function_kind}"
    learner = "tiles" if function_kind == "features" else "textbook"
    return soccer.train("shooter", "sway", learner, 300, settings={name: function}).policy.q_values


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("function_kind", "name"), CASES)
def test_compiled_result_equals_python_result(function_kind, name):
    function = runpy.run_path(str(FILE))[name]
    takes_next_action = function_kind == "update" and "next_action" in function.__code__.co_varnames
    wrapper = InterpretedSarsa if takes_next_action else Interpreted
    expected = compute_result(function_kind, wrapper(function))
    assert compute_result(function_kind, f"{FILE}:{name}").tobytes() == expected.tobytes()
