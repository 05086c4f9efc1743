"""Generated programs give CPython's results bit for bit: values, array writes and exceptions.

For a long run: PROGRAM_COUNT=10000 pytest -n 2 -rP tests/jit/test_generated_programs.py
"""

import copy
import os
import re
from functools import cache, partial
from types import SimpleNamespace

import numba
import numpy as np
import program_grammar
import pytest
from hypothesis import HealthCheck, Phase, given, note, seed, settings

import soccer
from soccer.engine.state import Call, Rules
from soccer.engine.view import build_view
from soccer.jit.allowlist import OPERATIONS, parse_numba_error
from soccer.jit.decorators import NATIVE_OPTIONS, inline
from soccer.jit.intrinsics import call_address, compile_to_address, copy_fields
from soccer.learning.agent import CompileFlags, build_agent, create_run_state
from soccer.players.functions import resolve_function
from soccer.players.learners import Learner
from soccer.user_code.callbacks import Callback
from soccer.user_code.compiler import (
    build_attempt,
    build_converter,
    build_python_call,
    store_result,
)
from soccer.user_code.signatures import SIGNATURES
from soccer.user_code.source import Scope

PROGRAM_COUNT, SHARD_COUNT = int(os.environ.get("PROGRAM_COUNT", 200)), 4
SETTINGS = settings(
    phases=[Phase.generate], deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
# Values of x, y and i. Zeros, integral values and negative values trigger the guards.
INPUTS = [(0.0, 0.0, 0), (2.0, -1.0, 1), (0.3, 0.7, 2), (-4.25, 1e-3, 3), (41.7, -12.9, 1)]
APPROXIMATE_FUNCTIONS = [np.exp, np.log, np.tanh, np.sin, np.cos, np.tan, np.hypot, np.arctan2]
APPROXIMATE_FUNCTIONS += [np.dot, np.linalg.norm, np.sum, np.mean]
ADDRESS_OPTIONS = {"no_cpython_wrapper": True} | NATIVE_OPTIONS

# This is the production caller. It calls each program by address, so it is compiled only once.
attempt_call = build_attempt(
    inline(lambda call, arguments: call_address(call.address, None, (call, arguments)))
)


@cache
def build_runner(function_kind):
    call_in_python = build_python_call(function_kind, SIGNATURES[function_kind].arguments)

    @numba.njit
    def run_compiled(call, arguments):
        if not attempt_call(call, arguments):
            call_in_python(call, arguments)

    return run_compiled


def build_arguments(function_kind, x, y, index):
    rng = np.random.default_rng(index)
    if function_kind == "strategy":
        observation = [
            float(index),
            index % 2,
            x,
            y,
            1.0,
            0.0,
            50.0,
            y / 3,
            0.6,
            0.8,
            20.0,
            0.0,
            0.0,
        ]
        memory, stream = rng.normal(size=8).round(index), np.array([index], np.uint64)
        return {
            "view": build_view(
                copy_fields(Rules.allocate()), observation, memory, stream, np.zeros((2, 1), int)
            )
        }
    q, visits = rng.normal(size=(3, 4)).round(index), rng.integers(4, size=(3, 4))
    run = create_run_state(Learner(), 1, np.uint64(index), q, visits)
    run = run._replace(loop_state=copy_fields(run.loop_state), buffer=np.zeros((2, 8)))
    agent = build_agent(run, CompileFlags(True, True, True))
    return {"agent": agent, "step": soccer.Step(index % 2, index, x, y, 2 - index % 3)}


def describe_result(function, return_value, arguments):
    """Return the exception type or the result of `function`, and each array of `arguments`."""
    try:
        function()
    except Exception as error:
        outcome = type(error.__cause__).__name__ if error.__cause__ else "invalid return value"
    else:
        outcome = return_value.tolist()
    arrays = [field for field in next(iter(arguments.values())) if isinstance(field, np.ndarray)]
    return repr([outcome, *((array + 0).tolist() for array in arrays)])


def run_in_python(function, function_kind, arguments, return_value):
    try:
        value = function(*arguments.values())
    except Exception as error:
        raise RuntimeError from error
    store_result(
        SimpleNamespace(return_value=return_value, result_limit=np.inf),
        build_converter("features")(value),
    )


def compare_with_python(function_kind, text):
    """Return the number of calls that stayed compiled, or None if the program is not compiled."""
    file, namespace = "<program>", {}
    exec(compile(text, file, "exec"), namespace)
    call, arguments = Call.allocate(), build_arguments(function_kind, *INPUTS[0])
    readers = {name: lambda name=name: arguments[name] for name in arguments} | {"episode": int}
    function = resolve_function(
        namespace["program"], "features" if function_kind == "strategy" else "update"
    )
    # Both kinds return their variables as features do.
    SIGNATURES[function_kind] = SIGNATURES["features"]._replace(arguments=tuple(arguments))
    callback = Callback(function.model_copy(update={"job": function_kind}), call, Scope(), readers)
    if not callback.translation:
        return None
    try:
        call["address"] = compile_to_address(
            numba.njit(callback.build_entry(), **ADDRESS_OPTIONS),
            None,
            call,
            tuple(arguments.values()),
        )
    except Exception as error:
        note(str(parse_numba_error(error, {file: 0})))
        return None
    run_compiled = build_runner(function_kind)
    for index, values in enumerate(INPUTS):
        call["state_index"] = index  # Each input has its own arrays.
        arguments |= build_arguments(function_kind, *values)
        reference, return_value = copy.deepcopy(arguments), np.zeros(8)
        call["return_value"] = 0
        expected = describe_result(
            partial(run_in_python, namespace["program"], function_kind, reference, return_value),
            return_value,
            reference,
        )
        actual = describe_result(
            partial(run_compiled, call, tuple(arguments.values())), call["return_value"], arguments
        )
        assert actual == expected, values
    return len(INPUTS) - callback._fallback_count


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shard", range(SHARD_COUNT))
def test_generated_programs_agree_with_cpython(shard):
    results, call_counts = {}, []

    def check_program(program):
        note(program[1].removeprefix(program_grammar.HEADER))
        if program not in results:
            results[program] = compare_with_python(*program)
            call_counts.extend(count for count in [results[program]] if count is not None)

    # Only distinct programs that compile are counted, so it takes several batches.
    for batch in range(shard * 1_000, (shard + 1) * 1_000):
        if (remaining_count := PROGRAM_COUNT // SHARD_COUNT - len(call_counts)) <= 0:
            break
        options = settings(SETTINGS, max_examples=min(remaining_count + 1, 200))
        seed(batch)(
            options(given(program_grammar.generate_programs())(lambda p: check_program(p)))
        )()
    compiled_fraction = sum(call_counts) / len(call_counts) / len(INPUTS)
    print(f"{len(results)} programs, {len(call_counts)} compiled, {compiled_fraction:.0%} of calls")
    # Otherwise Python would mostly be compared with itself.
    assert remaining_count <= 0 and len(call_counts) > len(results) / 2 and compiled_fraction > 0.5


def test_grammar_uses_every_listed_function_and_attribute():
    text = str([program_grammar.BRANCHES, program_grammar.NUMPY_BRANCHES])
    functions = (
        key for key in OPERATIONS if callable(key) and key not in (*APPROXIMATE_FUNCTIONS, slice)
    )
    names = {function.__name__.replace("absolute", "abs") for function in functions}
    names |= {key[1:] for key in OPERATIONS if isinstance(key, str) and key.startswith(".")}
    assert names - {*re.findall(r"\w+", text)} == set()


@pytest.mark.parametrize("function", APPROXIMATE_FUNCTIONS, ids=lambda function: function.__name__)
def test_processor_dependent_numpy_functions_agree_within_rounding(function, tmp_path, capsys):
    name = "linalg.norm" if function is np.linalg.norm else function.__name__
    pair = "np.array(view.ball)"
    arguments = {"sum": "[x, y] * 9", "mean": "[x, y] * 9"}
    arguments |= {"hypot": "x, y", "arctan2": "y, x", "dot": f"{pair}, {pair}", "linalg.norm": pair}
    text = "import numpy as np\ndef reward(view, after, outcome):\n    x, y = view.ball\n"
    text += f"    return np.{name}({arguments.get(name, 'x / 9 + 1')})\n"
    (tmp_path / "mine.py").write_text(text)
    exec(text, names := {})
    compiled, interpreted = (
        soccer.train("shooter", "sway", "textbook", 200, settings={"reward": reward}).policy
        for reward in (
            f"{tmp_path / 'mine.py'}:reward",
            partial(lambda _, *views: names["reward"](*views), None),
        )
    )
    assert capsys.readouterr().err.count("runs as Python") == 1
    assert compiled.q_values == pytest.approx(interpreted.q_values, rel=1e-12, abs=1e-14)
