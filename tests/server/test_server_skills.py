"""Command construction, the engine adapter and the keeper's controller, without a server."""

from cmath import rect
from functools import partial
from math import radians

import pytest
from server_states import build_state
from server_transcripts import PENALTY_SETTINGS

import soccer
from soccer.server import physics
from soccer.server.adapter import EngineAdapter
from soccer.server.physics import Body, WorldState, build_catch
from soccer.server.skills import DRIBBLE_TOLERANCE, KeeperController, ShooterController
from soccer.simulation.evaluation import derive_test_key, resolve_fixed_setup
from soccer.simulation.simulator import Simulator


def start_episode(shooter, keeper="still", episode=0, settings=None):
    simulator = Simulator(resolve_fixed_setup(shooter, keeper, "thesis", settings))
    adapter = EngineAdapter(simulator, derive_test_key(0, 0))
    return adapter, adapter.start_episode(episode)


@pytest.mark.parametrize(
    ("distance", "angle", "is_catchable"),
    [(1.1, 0, True), (1.29, 0, True), (1.31, 0, False), (1.25, 105, True), (1, 150, False)],
)
def test_catch_reaches_rectangle_corner(distance, angle, is_catchable):
    assert bool(build_catch(Body(0j), rect(distance, radians(angle)))) == is_catchable


def get_ball_side(view):
    return int(view.ball.y > 0)


def shoot_uncompilable(view):
    return view.shoot(float(format(view.ball.y / 10, ".1f")))


def train_policy(learner, **settings):
    return soccer.train("shooter", "sway", learner, 2_000, settings=settings).policy


@pytest.mark.parametrize(
    "build_shooter",
    [
        lambda: "random",
        lambda: shoot_uncompilable,
        lambda: soccer.mix({"left": 1, "right": 1, "dribble": 1}),
        lambda: train_policy("textbook"),
        lambda: train_policy("textbook", state=get_ball_side),
        lambda: train_policy("tiles"),
    ],
    ids=["random", "python", "mixture", "zones", "state", "tiles"],
)
def test_adapter_matches_engine_start_and_decision(build_shooter):
    shooter, noise_free = build_shooter(), {"shooter.kick_noise": 0}
    for episode in range(12):
        adapter, (ball, keeper) = start_episode(shooter, episode=episode)
        decision = adapter.make_decision(build_state(ball, keeper=keeper), 0)
        replay = soccer.replay(shooter, "still", episode, settings=noise_free)
        frames = map(replay.at, (0, 1e-3))
        first, later = (complex(frame["ball_x"], frame["ball_y"]) for frame in frames)
        step = (later - first) / 1e-3
        assert first == pytest.approx(ball)
        assert abs(step) == pytest.approx(25 if decision.shoots else 6)
        assert ball.imag + (52.5 - ball.real) * step.imag / step.real == pytest.approx(
            decision.aim, abs=1e-6
        )


def dive_on_first_shot_call(view):
    view.memory[0] += view.shot
    return 50, 5 if view.memory[0] == 1 else -5


def test_keeper_detects_shot_and_retains_target():
    keeper = KeeperController(start_episode("centre", dive_on_first_shot_call)[0])
    assert keeper.choose_command(build_state(30 + 0j), 0).name == "turn"
    for cycle, state in enumerate((build_state(33 + 0j, 2.5), build_state(35.5 + 0j, 2.35)), 1):
        assert keeper.choose_command(state, cycle).format_message() == "(dash 100.0 0.0)"
    assert keeper.choose_command(build_state(49 + 0.1j, 2 + 0j), 3).name == "catch"


def take_tiny_step(view):
    return view.keeper.x - 0.001, view.keeper.y


@pytest.mark.parametrize(
    ("strategy", "message"), [(take_tiny_step, "(turn -90.0)"), ("absent", "")]
)
def test_keeper_turns_for_tiny_step_and_absent_never_catches(strategy, message):
    keeper = KeeperController(start_episode("dribble", strategy)[0])
    state = build_state(30 + 0j if message else 49 + 0.1j)
    assert keeper.choose_command(state, 0).format_message() == message


@pytest.mark.parametrize(
    ("keeper_x", "distance", "threshold", "name"),
    [
        (40, 1.1, 0.8, "catch"),
        (36.5, 0.8, 0.8, "kick"),  # The keeper is inside the area, but the ball is not.
        (33, 1.5, 0.8, "tackle"),  # The success probability is 1 - 0.75 ** 6 = 0.82.
        (33, 1.5, 0.85, "dash"),
        (33, 1.5, 0, "dash"),
        (40, 1.5, 0.8, "dash"),
    ],
)
def test_keeper_captures_by_area_and_threshold(keeper_x, distance, threshold, name):
    settings = PENALTY_SETTINGS | {"keeper.tackle_threshold": threshold}
    keeper = KeeperController(start_episode("dribble", settings=settings)[0])
    state = build_state(keeper_x - distance + 0j, keeper=Body(keeper_x + 0j, facing=-1 + 0j))
    assert keeper.choose_command(state, 0).name == name


def advance_cycle(player, ball, command):
    """Return the player and the ball after one cycle of noise-free physics."""
    step = ball.velocity + physics.compute_kick(player, ball, command)
    player, ball = physics.predict_player(player, command), Body(ball.position + step, 0.94 * step)
    if abs(ball.position - player.position) < physics.CONTACT_DISTANCE:
        position = ball.position + 0.385 * physics.normalize_vector(player.position - ball.position)
        player = Body(position, -0.1 * player.velocity, player.facing)
        ball = Body(ball.position, -0.1 * ball.velocity)
    return player, ball


@pytest.mark.parametrize("aim", [-5, -3, 0, 2, 4])
@pytest.mark.parametrize("ball_x", [23, 24, 25])
def test_keeper_outside_area_meets_shot_at_whole_cycle(ball_x, aim):
    adapter, _ = start_episode("centre", "guard(depth=19)", settings=PENALTY_SETTINGS)
    controller, keeper = KeeperController(adapter), Body(33.5 + 0j, facing=1j)
    controller.choose_command(build_state(ball_x + 0j, keeper=keeper), 0)
    step = 2.9 * physics.normalize_vector(52.5 + aim * 1j - ball_x)
    ball, names = Body(ball_x + step, 0.94 * step), set()
    for cycle in range(1, 6):
        command = controller.choose_command(WorldState(ball, [Body(ball_x)], [keeper], []), cycle)
        keeper, ball = advance_cycle(keeper, ball, command)
        names.add(command.name)
    assert names & {"kick", "tackle", "catch"}


def dribble_after_run(view, angle=0.0, length=0.0, run_time=0.0):
    return view.dribble() if view.time < run_time else view.dribble(angle, length)


@pytest.mark.parametrize("run_count", [0, 2])
@pytest.mark.parametrize(
    ("angle", "length"),
    [(0, 0.5), (0, 1), (0, 2), (0, 3), (40, 1.5), (90, 1), (180, 1)],
)
def test_dribble_has_its_length_and_ends_ready_to_shoot(angle, length, run_count):
    parameters = {"angle": angle, "length": length, "run_time": 0.5 * run_count - 0.1}
    adapter, _ = start_episode(partial(dribble_after_run, **parameters))
    controller, shooter, ball = ShooterController(adapter), Body(9.58 + 0j), Body(10 + 0j)
    decisions = []
    for cycle in range(5 * run_count + 6):
        state = WorldState(ball, [shooter], [Body(50 + 0j)], [])
        decision, command = controller.choose_command(state, cycle)
        decisions += [state] * bool(decision)
        shooter, ball = advance_cycle(shooter, ball, command)
    assert len(decisions) == run_count + 2
    start, end = decisions[-2:]
    displacement = end.ball.position - start.ball.position
    assert displacement == pytest.approx(rect(length, radians(angle)), abs=DRIBBLE_TOLERANCE)
    assert physics.compute_max_kick(end.shooter, end.ball) > 0.85 * physics.MAX_KICK_ACCELERATION
