"""Playing one episode in the server, and measuring its row of episodes.csv on the true state."""

import itertools
from cmath import phase
from math import degrees, nan
from typing import Any

from soccer.server import physics, skills, starts
from soccer.server.adapter import Decision, EngineAdapter
from soccer.server.client import KEEPER_TEAM, SHOOTER_TEAM, Session
from soccer.server.physics import BALL_DECAY, CYCLE_SECONDS, NO_COMMAND, WorldState
from soccer.server.referee import PenaltyReferee, Referee, infer_ball_step

POSE_COLUMNS = ("ball_x", "ball_y", "keeper_x", "keeper_y", "keeper_heading")
SHOT_COLUMNS = (*POSE_COLUMNS, "keeper_vx", "keeper_vy", "aim_y", "ball_speed", "ball_direction")


def play_episode(session: Session, adapter: EngineAdapter, episode: int) -> dict[str, Any]:
    """Play the episode with index `episode`, and return its row."""
    session.require_one_on_one()
    is_penalty = adapter.parameters.shoot_out
    (starts.start_penalty if is_penalty else starts.start_duel)(
        session, *adapter.start_episode(episode)
    )
    shooter, keeper = skills.ShooterController(adapter), skills.KeeperController(adapter)
    max_cycle_count = round(adapter.parameters.time_limit / CYCLE_SECONDS)
    referee = (PenaltyReferee if is_penalty else Referee)(max_cycle_count)
    start, shot, is_keeper_free = session.state, dict[str, float](), not is_penalty
    for cycle in itertools.count():
        state, decision, command, reaction = session.state, None, NO_COMMAND, NO_COMMAND
        if SHOOTER_TEAM in session.players and (is_penalty or not shot):
            decision, command = shooter.choose_command(session.get_view(SHOOTER_TEAM), cycle)
        if KEEPER_TEAM in session.players:
            reaction = keeper.choose_command(session.get_view(KEEPER_TEAM), cycle)
        recovery = ["(recover)"] * (cycle == 0)
        session.run_cycle(command, reaction if is_keeper_free else NO_COMMAND, recovery)
        kick = physics.compute_kick(state.shooter, state.ball, command) * (
            state.shooter.flag != "f"
        )
        if SHOOTER_TEAM not in session.players:
            decision, kick = _infer_kick(state, session.state)
        if kick:  # In a match, the referee announces a penalty's first kick to the keeper.
            is_keeper_free, shot, referee.shot_cycle = True, {}, None
            if decision and decision.shoots:
                shot = _measure_shot(state, decision.aim, kick, session.state)
                referee.shot_cycle = cycle
        if outcome := referee.judge_cycle(cycle, state, kick, session.state):
            break
    return {
        "episode": episode,
        "outcome": outcome,
        "seconds": (cycle + 1) * CYCLE_SECONDS,
        "won_by": referee.won_by,
        **_measure_poses(start, "start_"),
        **(shot or dict.fromkeys(SHOT_COLUMNS, nan)),
        "shot_seconds": nan if referee.shot_cycle is None else referee.shot_cycle * CYCLE_SECONDS,
        **_measure_poses(state, "end_"),
        "ended_by": referee.ended_by,
        "goal_side": session.goal_side,
    }


def _infer_kick(before: WorldState, after: WorldState) -> tuple[Decision | None, complex]:
    """Return the shot of a team's taker if any, and the acceleration of its kick."""
    if after.shooter.flag != "k" or after.events:
        return None, 0j
    ball, step = before.ball.position, after.ball.velocity / BALL_DECAY
    kick = step - before.ball.velocity
    if abs(step) < skills.MIN_SHOT_SPEED or step.real <= 0:
        return None, kick
    return Decision(True, ball.imag + step.imag / step.real * (physics.GOAL - ball).real), kick


def _measure_poses(state: WorldState, prefix: str = "") -> dict[str, float]:
    """Return the POSE_COLUMNS, with `prefix` before each name."""
    ball, keeper = state.ball.position, state.keeper.position
    values = ball.real, ball.imag, keeper.real, keeper.imag, degrees(phase(state.keeper.facing))
    return {prefix + name: value for name, value in zip(POSE_COLUMNS, values, strict=True)}


def _measure_shot(
    before: WorldState, aim: float, kick: complex, after: WorldState
) -> dict[str, float]:
    """Return the SHOT_COLUMNS, with the intended velocity if the shot was blocked."""
    velocity = before.keeper.velocity / physics.PLAYER_DECAY / CYCLE_SECONDS
    step, is_undisturbed = infer_ball_step(before.ball, kick, after.ball)
    step = after.ball.velocity / BALL_DECAY if is_undisturbed else step
    speed, direction = abs(step) / CYCLE_SECONDS, degrees(phase(step))
    values = *_measure_poses(before).values(), velocity.real, velocity.imag, aim, speed, direction
    return dict(zip(SHOT_COLUMNS, values, strict=True))
