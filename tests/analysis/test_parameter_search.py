"""`soccer.tune` and the command `soccer tune`."""

import json

import pytest

import soccer


def stand_at(view, x=40.0, y=6.0, unused=1):
    return x, y


def test_tune_finds_position_that_blocks_fixed_shot():
    settings = {"start.ball_x": 10, "start.ball_y": 0, "start.keeper_y": 0, "shooter.kick_noise": 1}
    tuning = soccer.tune(
        lambda view: view.shoot(-3),
        stand_at,
        vary={"stand_at.x": (49, 52.5), "stand_at.y": (-7, 7)},
        episodes=1_000,
        settings=settings,
        progress=lambda *_: None,
    )
    assert tuning.parameters["stand_at.y"] == pytest.approx(-3, abs=0.5)
    assert tuning.success_rate > 0.9 > 0.1 > tuning.untuned.success_rate("keeper")


def test_tune_prints_player_spec_independently_of_worker_count(command):
    arguments = ["tune", "--shooter=near", "--vary=near.distance=5:40", "--episodes=500"]
    first, second = (
        json.loads(command(*arguments, "--candidates=20", f"--workers={n}", "--json")[1])
        for n in (1, 2)
    )
    assert (
        first == second
        and first["player"] == f"near(distance={first['parameters']['near.distance']})"
    )


def test_interrupted_search_evaluates_best_candidate():
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    tuning = soccer.tune(
        "near", "guard", vary={"guard.depth": (0, 16)}, episodes=500, progress=raise_interrupt
    )
    assert tuning.candidates <= 10 and tuning.evaluation.episodes == 10_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--keeper=charge --vary=charge.gian=0:4", "Did you mean 'charge.gain'"),
        ("--keeper=charge --vary=charge.gain=4:0", "low < high"),
        ("--keeper=charge --vary=charge.gain=4", "LOW:HIGH"),
        ("--keeper=charge --vary=charge.gain=-4:4", "inf), not -4"),
        ("--keeper=sway --vary=sway.x=0:4", "with parameters"),
        (
            "--keeper=charge --shooter=near --vary=charge.gain=0:4 --vary=near.distance=5:9",
            "one side",
        ),
    ],
)
def test_invalid_range_is_rejected(command, arguments, message):
    status, _, errors = command("tune", *arguments.split())
    assert status == 2 and message in errors
