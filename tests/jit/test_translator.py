"""A user's function gives the same result as in CPython, whether or not it is compiled."""

import enum
import functools
import math
import random
import threading

import numpy as np
import pytest

import soccer
from soccer.learning.updates import q_learning
from soccer.strategies.keepers import intercept

EPISODE_COUNT = 2_000
KEEPER_TEMPLATE = """import math
import numpy as np
from collections import namedtuple
SPOTS, WHOLE, TABLE = [(52, -3), (50.5, 2)], [1, 2, 3], np.array([0.5, 1.5, 2.5])
Spot, MAP = namedtuple("Spot", "x y"), ("AB", "DC")
def half(y, by=2):
    return y / by
def put(values, y):
    values[0] = y
def keeper(view, n=2):
    y = view.ball.y
    {}
    return 50.0, y
"""


class Interpreted:
    """A wrapper that forces `function` to run as Python, since instances are never compiled."""

    def __init__(self, function):
        self.function = function

    def __call__(self, view):
        return self.function(view)


def count_outcomes(keeper, shooter="near", **keywords):
    return soccer.evaluate(shooter, keeper, EPISODE_COUNT, **keywords).outcomes


def build_keeper_pair(body, tmp_path):
    """Return the spec of a keeper file that contains `body`, and the same keeper interpreted."""
    (file := tmp_path / "mine.py").write_text(
        text := KEEPER_TEMPLATE.format(body.replace("\n", "\n    "))
    )
    exec(text, namespace := {})
    return f"{file}:keeper", Interpreted(namespace["keeper"])


@pytest.mark.parametrize(
    "body",
    [
        "if view.shot:\n    aim = y / 2\nif view.shot:\n    y = aim",
        "for x, other in SPOTS:\n    last = other\ny = min(y, last) + TABLE[1] + WHOLE[2] % n",
        "y = half(y, by=n) + np.clip(y, -1, 1) + math.dist(view.ball, view.keeper) ** 0.5 / 9",
        "t = [0.0, 0.0]\nput(t, y)\ny = Spot(1.0, t[0] ** 3).y / 900 + math.hypot(y, n) / 9",
        "assert n, f'{n} is zero'\ntry:\n    y = y / n\nexcept ZeroDivisionError:\n    y = 0.0",
        "y = 3.0 * any([v > y for v in TABLE]) + np.interp(y, (-9, 9), (-1, 1)) + np.sign(y)",
        "d = np.array(view.ball) - np.array([52.5, 0.0])\nd /= 2\ny = d[1] / 9 + np.argmax([y, 0])",
        "y = ord(MAP[int(y > 0)][int(view.time) % 2]) - ord('A')",
        "view.memory[0] += view.normal()\ny = view.memory[0] + sum([i * 0.1 for i in range(n)])",
    ],
)
def test_allowlisted_code_is_compiled_and_matches_python(body, tmp_path, capsys):
    from_file, interpreted = build_keeper_pair(body, tmp_path)
    compiled = count_outcomes(from_file)
    assert "runs as Python" not in capsys.readouterr().err
    assert compiled == count_outcomes(interpreted)


def test_warning_names_unlisted_operation_and_line_once(tmp_path, capsys):
    keeper = build_keeper_pair("y = len(sorted([y]))", tmp_path)[0]
    assert count_outcomes(keeper) == count_outcomes(keeper)
    (line,) = capsys.readouterr().err.splitlines()
    cause = "it calls `sorted`, which is not in the allowlist"
    assert line.endswith(f"because {cause} ({tmp_path.as_posix()}/mine.py, line 12).")


NUMBA_DIVERGENCES = [
    "t = [0, 0]\nt[1] = y / 7\ny = t[1]",
    "t = [0]\nput(t, y / 7)\ny = t[0]",
    "t = [(0, 0)]\nt[0] = (y / 7, 0.5)\ny = t[0][0]",
    "t = [0]\nt[0] += y / 7\ny = t[0]",
    "t = [0]\nt += [y / 7]\ny = t[1]",
    "t = {0: 0}\nt[0] = y / 7\ny = t[0]",
    "y = 5.0 * (sum([0.1] * 10) == 1.0)",
    "y = y * n**-2",
    "y = y * (10**30 / 1e30)",
    "y = y * (n**70 / 2.0**70)",
    "y = (n * 2**61 * 5) % 7",
    "y = (n << 70) % 7",
    "y = int(y * 1e30) % 7",
    pytest.param("y = ~(y > 0) * 3", marks=pytest.mark.filterwarnings("ignore:Bitwise inversion")),
    "y = min(math.nan, y) if False else min(y, math.nan)",
    "try:\n    y = min(3.0, math.sqrt(y))\nexcept ValueError:\n    y = -5.0",
    "try:\n    y = math.log(0 * y)\nexcept Exception:\n    y = 4.0",
    "try:\n    y = min(1.0, math.exp(99 * y))\nexcept OverflowError:\n    y = -4.0",
    "y = float(np.float32(1e8 + y) + 1.0) - 1e8",
]


@pytest.mark.parametrize("body", NUMBA_DIVERGENCES)
def test_numba_divergence_gives_python_result(body, tmp_path):
    from_file, interpreted = build_keeper_pair(body, tmp_path)
    assert count_outcomes(from_file) == count_outcomes(interpreted)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("if view.time < 6:\n    aim = 1.0\ny = aim", "UnboundLocalError"),
        ("for i in range(view.time < 6):\n    pass\ny = i", "UnboundLocalError"),
        ("y = min(3.0, math.sqrt(6 - view.time))", "ValueError"),
        ("y = min(3.0, math.acos(view.time / 6))", "ValueError"),
        ("y = min(3.0, (6 - view.time) ** 0.5)", "TypeError"),
        ("y = max(0, int(math.inf if view.time > 6 else 1))", "OverflowError"),
        ("match int(view.time < 6):\n case 0: pass\n case m: pass\ny = m", "UnboundLocalError"),
        ("t = [v for v in (y, y)]\ny = t[0] / (view.time < 6)", "ZeroDivisionError"),
        ("if view.time < 6:\n    aim = 1.0\naim = aim", "UnboundLocalError"),
        ("y = WHOLE[int(view.time / 2)]", "IndexError"),
    ],
)
def test_runtime_error_reports_python_exception_and_line(body, error, tmp_path):
    with pytest.raises(soccer.StrategyError, match=rf"mine.py, line 1\d: keeper failed: {error}"):
        count_outcomes(build_keeper_pair(body, tmp_path)[0])


def test_numpy_boolean_addition_in_rare_branch_is_not_compiled(tmp_path, capsys):
    # NumPy adds its own booleans as `or`, and numba as integers.
    body = "if view.ball.y > 33.9:\n    y = -6 + 6.0 * ((TABLE[0] > 0) + (TABLE[1] > 0))"
    from_file, interpreted = build_keeper_pair(body, tmp_path)
    assert count_outcomes(from_file) == count_outcomes(interpreted)
    assert (
        "`+` is not compiled for operands of these types without int()" in capsys.readouterr().err
    )


def test_result_that_depends_on_numpy_rounding_matches_python(tmp_path):
    from_file, interpreted = build_keeper_pair(
        "y = 3.0 if np.sum(np.full(40, y)) / 40 == y else 0.0", tmp_path
    )
    assert count_outcomes(from_file) == count_outcomes(interpreted)


@pytest.mark.parametrize("call", ["hypot(y, math.nan)", "dist((y, math.nan), (0.0, 0.0))"])
def test_hypot_propagates_nan(call, tmp_path):
    compiled, interpreted = build_keeper_pair(f"y = 5.0 * math.isnan(math.{call})", tmp_path)
    assert count_outcomes(compiled) == count_outcomes(interpreted)


def test_hypot_and_powers_round_as_in_python(capsys):
    def update(agent, step):
        x, y = 30 * agent.normal(), agent.normal()
        agent.q[0] = math.hypot(x, y), x**2, abs(x) ** 0.5, abs(x) ** 3
        for index in range(4):
            agent.q[2, index] += agent.q[0, index] * 2**30 % 1  # The sum of all last digits.

    class InterpretedUpdate:
        def __call__(self, agent, step):
            update(agent, step)

    compiled = soccer.solve(soccer.grid_world(), update, 1_000).q_values
    assert capsys.readouterr().err == ""
    assert (
        compiled == soccer.solve(soccer.grid_world(), InterpretedUpdate(), 1_000).q_values
    ).all()


def test_mutable_default_and_instance_keep_state(capsys):
    def count_calls(view, call_count=np.zeros(1)):  # noqa: B008
        call_count[0] += 1
        return intercept(view)

    class Counter:
        calls = 0

        def __call__(self, view, depth=0.0):
            self.calls += 1
            return intercept(view)

    assert (
        count_outcomes(count_calls)
        == count_outcomes(instance := Counter())
        == count_outcomes("intercept")
    )
    assert count_calls.__defaults__[0][0] == instance.calls > EPISODE_COUNT
    first, second = capsys.readouterr().err.splitlines()
    assert "modifies a global, a default" in first and "times slower" in first
    assert "Counter runs as Python" in second


def test_arbitrary_callable_is_accepted():
    from scipy.interpolate import interp1d

    interpolate = interp1d([-40, 40], [-8, 8])
    expected = count_outcomes(lambda view: (50, view.ball.y / 5))
    assert count_outcomes(lambda view: np.array([50, interpolate(view.ball.y)])) == expected
    assert count_outcomes(functools.partial(lambda k, view: (50, view.ball.y / k), 5)) == expected
    assert count_outcomes(eval("lambda view: (50, view.ball.y / 5)")) == expected


def test_global_generators_are_seeded_and_restored():
    def keeper(view):
        return 50 + np.random.rand(), random.uniform(-7, 7)

    initial_state = random.getstate()
    assert count_outcomes(keeper) == count_outcomes(keeper) != count_outcomes(keeper, seed=1)
    assert random.getstate() == initial_state


def test_draws_in_other_threads_do_not_advance_seeded_stream():
    def draw_target(view):
        return 50 + random.random(), random.uniform(-7, 7) + random.choice([0, 1])

    def draw_target_after_threads(view):
        for draw in (random.random, lambda: random.randrange(9), lambda: random.uniform(0, 1)):
            (thread := threading.Thread(target=draw)).start()
            thread.join()
        return draw_target(view)

    counts = [
        soccer.evaluate("near", keeper, 200).counts
        for keeper in (draw_target, draw_target_after_threads)
    ]
    assert np.array_equal(*counts)


def test_functions_with_same_code_keep_separate_defaults():
    keepers = [lambda view, spot=(depth, 0.0): (52.5 - spot[0], spot[1]) for depth in (0.0, 9.0)]
    assert [count_outcomes(keeper) for keeper in keepers] == [
        count_outcomes(Interpreted(keeper)) for keeper in keepers
    ]
    assert count_outcomes(keepers[0]) != count_outcomes(keepers[1])


def test_functions_observe_writes_to_shared_variable():
    shared = [0.0]

    def shooter(view):
        shared[0] = aim = 6.0 if view.random() < 0.5 else -6.0
        return view.shoot(aim)

    def keeper(view):
        return 52.5, shared[0]

    assert count_outcomes(keeper, shooter) == count_outcomes(Interpreted(keeper), shooter)


def test_environment_observes_closure_change_between_steps():
    gymnasium, _ = pytest.importorskip("gymnasium"), pytest.importorskip("soccer.envs")
    side = [3.0]
    env = gymnasium.make(
        "soccer/Shooter-v0", opponent=lambda view: (52.5, side[0]), observation="continuous"
    )
    for side[0] in (3.0, -3.0):
        env.reset(seed=0, options={"ball_x": 0, "keeper_y": 0})
        assert [env.step(0)[0][3] for _ in range(4)][-1] == pytest.approx(side[0] / 34)


def test_out_of_area_target_warns_unless_keeper_is_stationary(capsys):
    count_outcomes(lambda view: (5250, 100 * view.ball.y))
    assert "calls (100.0%)" in capsys.readouterr().err
    count_outcomes(lambda view: view.keeper, settings={"start.keeper_x": 20})
    assert capsys.readouterr().err == ""


def test_unrelated_numba_code_is_unaffected():
    from collections import namedtuple

    import numba

    count_outcomes(
        lambda view: (50, np.clip(view.heading, -1, 1) + math.dist(view.ball, (0, 0)) / 99)
    )
    ship = namedtuple("Ship", "heading random")(1.5, 2)
    assert numba.njit(lambda ship: ship.heading + ship.random)(ship) == 3.5
    with pytest.raises(numba.TypingError):
        numba.njit(lambda: math.dist((0.0, 0.0), (3.0, 4.0)))()


def test_fallback_rolls_back_array_writes_of_update(capsys):
    def update(agent, step):
        q_learning(agent, step)
        agent.memory[:, :, 0] += agent.random()
        try:
            agent.q[0, 0] += agent.memory[0, 0, 0] / 1e3 + 1 / (agent.updates % 500)
        except ZeroDivisionError:
            agent.q[0, 1] += 1

    compiled = soccer.solve(soccer.grid_world(), update, 100)
    assert capsys.readouterr().err == "" and compiled.visits.sum() > 500
    interpreted = soccer.solve(
        soccer.grid_world(), functools.partial(lambda _, *a: update(*a), 0), 100
    )
    assert (compiled.q_values == interpreted.q_values).all()


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_environment_observes_global_array_change_without_comparing_large_array(size, capsys):
    gymnasium, _ = pytest.importorskip("gymnasium"), pytest.importorskip("soccer.envs")
    table = np.zeros(size)
    env = gymnasium.make(
        "soccer/Shooter-v0", opponent=lambda view: (52.5, table[0]), observation="continuous"
    )
    for table[0] in (0.0, 3.0):
        env.reset(seed=0, options={"ball_x": 0, "keeper_y": 0})
        assert [env.step(0)[0][3] for _ in range(4)][-1] == pytest.approx(table[0] / 34)
    for _ in range(100):
        env.reset()
    assert ("large global array" in capsys.readouterr().err) == (size > 10)


def test_match_on_enum_is_compiled(capsys):
    mode = enum.IntEnum("Mode", ["WAIT", "RUSH"])

    def keeper(view):
        match mode.RUSH if view.ball.x > 35 else mode.WAIT:
            case mode.RUSH:
                return view.ball
            case mode.WAIT:
                return 52.0, 0.0

    compiled = count_outcomes(keeper)
    assert "runs as Python" not in capsys.readouterr().err
    assert compiled == count_outcomes(Interpreted(keeper))
