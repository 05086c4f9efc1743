"""Users' keepers and shooters are called correctly in each supported form."""

import functools
import json
import linecache
import math
from dataclasses import dataclass

import numpy as np
import pytest

import soccer
from soccer.strategies import keepers

DRIBBLE_SETTINGS = {"start.ball_x": 0, "start.ball_y": 0, "start.keeper_y": 0, "time_limit": 3}


def count_outcomes(keeper, shooter="near", **settings):
    return soccer.evaluate(shooter, keeper, 5_000, settings=settings).outcomes


def get_final_position(keeper, episode=0):
    """Return the keeper's position after a distant dribble of three seconds."""
    replay = soccer.replay("dribble", keeper, episode, settings=DRIBBLE_SETTINGS)
    return pytest.approx((replay.keeper_x[-1], replay.keeper_y[-1]))


def stand_off_line(view, depth=2.0, *, side=1):
    return view.pitch.half_length - depth, side


def test_user_keeper_matches_equivalent_builtin():
    def user_keeper(view: soccer.View) -> tuple[float, float]:
        slope = view.ball_velocity.y / view.ball_velocity.x if view.ball_velocity.x > 0 else 0
        y = view.ball.y + slope * (view.pitch.half_length - view.ball.x)
        return [view.pitch.half_length, np.clip(y, -view.pitch.post, view.pitch.post)]

    assert count_outcomes(user_keeper) == count_outcomes("intercept")


def test_builtin_keeper_is_callable_with_parameters():
    def user_keeper(view):
        return keepers.charge(view, gain=2.0)

    assert (
        count_outcomes(user_keeper) == count_outcomes("charge(gain=2)") != count_outcomes("charge")
    )


def test_parameters_are_set_by_variant_and_partial():
    assert get_final_position(stand_off_line) == (50.5, 1)
    assert get_final_position(soccer.variant(stand_off_line, depth=4, side=-1.5)) == (48.5, -1.5)
    assert get_final_position(functools.partial(stand_off_line, depth=3)) == (49.5, 1)
    with pytest.raises(soccer.SoccerError, match="Did you mean 'depth'"):
        count_outcomes(soccer.variant(stand_off_line, dept=4))


def test_file_with_helpers_takes_command_line_parameters(command, tmp_path):
    (directory := tmp_path / "my 策略").mkdir()
    (directory / "tools.py").write_text("LINE = 52.5\ndef back(depth):\n    return LINE - depth\n")
    (directory / "mine.py").write_text(
        "from __future__ import annotations\nfrom dataclasses import dataclass\nimport tools\n"
        "@dataclass\nclass Style:\n    side: int = 1\nprint('loading')\n"
        "def keeper(view, depth=2.0):\n    '''守门员'''\n    return tools.back(depth), Style.side\n"
        "if __name__ == '__main__':\n    raise SystemExit\n",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    name, expected = (
        "my 策略/mine.py:keeper",
        count_outcomes(soccer.variant(stand_off_line, depth=5)),
    )
    for arguments in ([name, "--set", "keeper.depth=5"], [f"{name}(depth=5)"]):
        _, stdout, _ = command(
            "evaluate", "--shooter=near", "--episodes=5000", "--json", "--keeper", *arguments
        )
        assert json.loads(stdout)["outcomes"] == expected


def test_notebook_cell_edit_takes_effect(monkeypatch):
    namespace = {"__name__": "__main__"}

    def run_cell(text):
        name = f"<ipython-input-{len(namespace)}-{len(text)}>"
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), namespace)

    run_cell("X = 50\ndef keeper(view):\n    return X, 0\n")
    assert get_final_position(namespace["keeper"]) == (50, 0)
    run_cell("X = 49")
    assert get_final_position(namespace["keeper"]) == (49, 0)


@dataclass
class Style:
    depth: float = 3


STYLE, SPOTS = Style(), [(52, -3), (50.5, 0)]


def test_closure_with_defaults_and_globals_gives_expected_target():
    def build_keeper(side):
        def user_keeper(view, side=side, timeout=math.inf, mode="far"):
            target = view.keeper
            for x, y in SPOTS:
                if mode == "far" and math.dist((x, y), view.ball) < 52:
                    target = (x - STYLE.depth, side)
            return (52, 0, timeout) if view.shot else target

        return user_keeper

    assert get_final_position(build_keeper(2)) == (47.5, 2)


def test_decorator_is_applied():
    def mirror_keeper(keeper):
        @functools.wraps(keeper)
        def wrapper(view):
            x, y = keeper(view)
            return x, -y

        return wrapper

    assert get_final_position(mirror_keeper(stand_off_line)) == (50.5, -1)


def test_memory_is_reset_per_episode_and_stream_is_seeded():
    def draw_once(view):
        if view.memory[0] == 0:
            view.memory[0], view.memory[7] = 1, view.random()
        return 52.5, 7 * view.memory[7]

    replay = soccer.replay("dribble", draw_once, settings=DRIBBLE_SETTINGS)
    assert replay.at(2)["keeper_y"] == replay.at(3)["keeper_y"] > 0
    assert get_final_position(draw_once) == (52.5, replay.keeper_y[-1])
    assert get_final_position(draw_once, episode=1) != (52.5, replay.keeper_y[-1])
    # Consecutive episodes have the outcomes of separate ones, so none inherits `memory`.
    separate_outcomes = [
        soccer.replay("centre", draw_once, episode).outcome for episode in range(60)
    ]
    assert soccer.evaluate("centre", draw_once, 60).outcomes["save"] == separate_outcomes.count(
        "save"
    )


def test_keeper_is_called_after_requested_interval():
    def record_time(view):
        view.memory[0] = view.memory[0] or view.time
        return (52.5, 10 * view.memory[0]) if view.time else (52.5, 0, 0.123)

    assert get_final_position(record_time) == (52.5, 1.23)


@pytest.mark.parametrize(("step", "wait"), [(1, 9), (0, 0), (1, -1), (1e-7, 1e-300)])
def test_shrinking_moves_do_not_hang_engine(step, wait):
    def take_shrinking_steps(view, step=1.0, wait=1.0):
        view.memory[0] += 1
        assert view.memory[0] < 10_000
        return 52.5, view.keeper.y + step / view.memory[0] ** 2, wait

    keeper = soccer.variant(take_shrinking_steps, step=step, wait=wait)
    assert sum(soccer.evaluate("near", keeper, 50).outcomes.values()) == 50


def test_mixture_samples_one_player_per_episode_by_weight():
    mixture = soccer.mix({"absent": 3, "still": 1, "sway": 0})
    tackles = soccer.evaluate("dribble", mixture, settings=DRIBBLE_SETTINGS | {"time_limit": 30})
    error = math.sqrt(0.25 * 0.75 / 100_000)
    assert tackles.outcomes["tackle"] / 100_000 == pytest.approx(0.25, abs=4.5 * error)
    sides = soccer.mix([(soccer.variant(stand_off_line, side=side), 1) for side in (5, -5)])
    final_ys = {
        soccer.replay("dribble", sides, n, settings=DRIBBLE_SETTINGS).keeper_y[-1]
        for n in range(20)
    }
    assert final_ys == {5, -5}


@pytest.mark.parametrize("weights", [{}, {"sway": 0}, {"sway": -1}, {"sway": math.nan}])
def test_invalid_mixture_weights_are_rejected(weights):
    with pytest.raises(soccer.SoccerError, match="mixture"):
        count_outcomes(soccer.mix(weights))


@pytest.mark.parametrize(
    ("role", "body", "cause"),
    [
        ("keeper", "return (52, 0", "line 4: SyntaxError"),
        ("keeper", "return 52, 0\nimport nowhere", "line 5: import failed: ModuleNotFoundError"),
        ("keeper", "return 52, view.bal.y", "line 4: mine failed: Unknown field 'bal'"),
        ("keeper", "return 52, nothing", "'nothing' is not defined"),
        ("keeper", "return 52, TABLE['y']", "line 4: mine failed: KeyError"),
        ("keeper", "return mine(view)", "RecursionError"),
        ("keeper", "return 52", "must return (x, y) or (x, y, seconds)"),
        ("keeper", "return view.shoot(0)", "must return (x, y)"),
        ("keeper", "return 52, view.ball_y", "Unknown field 'ball_y'. Use view.ball.y."),
        ("keeper", "return 52, view.goal_width", "Use view.pitch.goal_width."),
        ("keeper", "if view.shot: return 52, 0", "no return value"),
        ("keeper", "raise ValueError('my own words')", "ValueError: my own words"),
        ("keeper", "return 52, 1 / view.time", "ZeroDivisionError"),
        ("keeper", "return 52, view.memory[8]", "IndexError"),
        ("keeper", "return 52, math.nan if view.time > 1 else 0", "NaN"),
        ("shooter", "return view.shoot(math.inf)", "infinity"),
        ("shooter", "return 52, 0", "view.shoot(y) or view.dribble()"),
    ],
)
def test_error_message_names_file_and_cause(command, tmp_path, role, body, cause):
    text = f"import math\nTABLE = {{}}\ndef mine(view):\n    {body}\n"
    (tmp_path / "faulty.py").write_text(text)
    players = {"shooter": "near", "keeper": "sway", role: "faulty.py:mine"}
    status, stdout, stderr = command(
        "evaluate", *(f"--{key}={name}" for key, name in players.items())
    )
    assert (status, stdout) == (2, "")
    message = stderr.splitlines()[-1]
    assert "faulty.py" in message and cause in message
    assert len(message.replace(str(tmp_path), "")) < 250


@pytest.mark.parametrize(
    ("keeper", "cause"),
    [
        ("mine.py:keepr", "Did you mean 'keeper'"),
        ("mine.py:pair", "must take view, then only parameters with defaults, not (a, b)"),
        ("mine.py:keeper(3)", "name=1.5"),
        ("mine.py:keeper(depth=3)", "no parameters"),
        ("other.py:keeper", "Cannot read other.py"),
    ],
)
def test_invalid_strategy_spec_is_rejected(command, tmp_path, keeper, cause):
    (tmp_path / "mine.py").write_text("def keeper(view): return 52, 0\ndef pair(a, b): return a\n")
    status, _, stderr = command("evaluate", "--shooter=near", "--keeper", keeper)
    assert status == 2
    assert cause in stderr
