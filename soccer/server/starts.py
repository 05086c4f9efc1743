"""The trainer's work before an episode: the start of an open duel, and the set-up of a penalty."""

from math import radians

from soccer.errors import SoccerError
from soccer.rules.parameters import Parameters
from soccer.server.client import KEEPER_TEAM, SHOOTER_TEAM, Options, Session
from soccer.server.connection import ServerError
from soccer.server.physics import (
    CYCLE_SECONDS,
    GOAL,
    GOAL_HALF_WIDTH,
    Body,
    WorldState,
    compute_bearing,
    normalize_vector,
)

# After MIN_HOLD_CYCLES a goalie has dropped its plan from the previous episode and may catch again.
MIN_HOLD_CYCLES, MAX_HOLD_CYCLES, MAX_POSITIONING_ATTEMPTS = 6, 40, 3
MIN_WALK_CYCLES, MAX_WALK_CYCLES, MIN_STATIONARY_CYCLES = 15, 60, 4
# Goalies stand at about the x of GOALIE_HOME, on the line from the ball to GOALIE_PIVOT.
GOALIE_HOME, GOALIE_PIVOT = GOAL - 2.7, GOAL + 7
CHASE_DISTANCE = 6.0  # A goalie runs to a stationary ball that is nearer than this.

PROGRAM_SETUP_CYCLES = 20  # A team's player finds the ball and takes its own position in this time.
MAX_TURN_CYCLES = 60  # The limit on the wait for the shooter's turn in a shoot-out.
MIN_KEEPER_X = GOAL.real - 14  # The rule until a penalty's first kick.
PENALTY_GOALIE_POSE = Body(MIN_KEEPER_X + 0.1 + 0j, facing=-1 + 0j)
TEAM_SIZE = 11


def build_shoot_out_options(time_limit: float) -> Options:
    """Return the server's options for an endless shoot-out, with `time_limit` s per penalty."""
    options = {"nr_normal_halfs": 0, "nr_extra_halfs": 0, "penalty_shoot_outs": 1}
    # The referee's timer starts one cycle before the first kick.
    waits = {"pen_before_setup_wait": 1, "pen_taken_wait": round(time_limit / CYCLE_SECONDS) + 1}
    return options | waits | {"pen_nr_kicks": 999_999}


def require_legal_keeper_start(parameters: Parameters) -> None:
    """Raise `SoccerError` unless every start of the keeper is legal in a shoot-out."""
    regions = parameters.get_start_regions()
    (min_x, _), max_y = regions["keeper_x"], max(map(abs, regions["keeper_y"]))
    if min_x < MIN_KEEPER_X or max_y > GOAL_HALF_WIDTH:
        raise SoccerError(
            f"A shoot-out needs start.keeper_x >= {MIN_KEEPER_X:g} and start.keeper_y within "
            f"±{GOAL_HALF_WIDTH:g}, got {min_x:g} and up to ±{max_y:g}."
        )


def start_duel(session: Session, ball: complex, keeper: Body) -> None:
    """Put the ball at `ball`, and our keeper at `keeper`. A team's goalie positions itself."""
    if KEEPER_TEAM in session.players:
        _hold_positions(session, ball, keeper)
    else:
        _position_goalie(session, ball)


def start_penalty(session: Session, ball: complex, keeper: Body) -> None:
    """Set up a penalty from `ball`, with our keeper at `keeper`, and let the referee start it.

    It skips `penalty_ready`, because a kick in that mode bars the taker from the next ten turns.
    """
    setup_mode = f"penalty_setup_{session.shooter_side}"
    keeper = keeper if KEEPER_TEAM in session.players else PENALTY_GOALIE_POSE
    min_cycle_count = MIN_HOLD_CYCLES if len(session.players) == 2 else PROGRAM_SETUP_CYCLES
    for _ in range(MAX_POSITIONING_ATTEMPTS):
        wait_for_turn(session)
        commands = _format_start_moves(session, ball, keeper)
        if SHOOTER_TEAM not in session.players:
            # A team counts set-ups to rotate its takers, so complete the rotation.
            repeat_count = (1 - session.event_counts[setup_mode]) % TEAM_SIZE
            commands += [f"(change_mode {setup_mode})"] * repeat_count
        for cycle in range(MAX_HOLD_CYCLES):
            session.run_cycle(trainer=commands * (cycle == 0))
            if {*session.state.events} - {setup_mode}:  # A kick during the set-up is a foul.
                break
            if cycle + 1 >= min_cycle_count and not session.is_any_player_searching():
                mode = f"penalty_taken_{session.shooter_side}"
                session.run_cycle(trainer=["(recover)", f"(change_mode {mode})"])
                return
    raise ServerError(f"The set-up of a penalty failed {MAX_POSITIONING_ATTEMPTS} times.")


def wait_for_turn(session: Session) -> None:
    """Advance until the referee sets up a penalty for the shooter, and select the goal it uses."""
    for cycle in range(MAX_TURN_CYCLES):
        mode = "".join(session.state.events[-1:])
        if mode == f"penalty_setup_{session.shooter_side}":
            if session.state.ball.position.real < 0:  # The mark is in the half of the goal.
                session.select_goal("l" if session.goal_side == "r" else "r")
            return
        # A miss ends any other mode, including the other team's turn.
        is_decided = mode.startswith(("penalty_score", "penalty_miss"))
        must_skip = not is_decided and (cycle == 0 or mode != "")
        session.run_cycle(trainer=["(change_mode penalty_miss_l)"] * must_skip)
    raise ServerError(f"The server's referee set up no penalty in {MAX_TURN_CYCLES} cycles.")


def _format_start_moves(session: Session, ball: complex, keeper: Body | None = None) -> list[str]:
    """Return the trainer commands that also put the shooter behind `ball`, facing the goal."""
    heading = normalize_vector(GOAL - ball)
    return session.format_moves(ball, Body(ball - 0.42 * heading, facing=heading), keeper)


def _hold_positions(session: Session, ball: complex, keeper: Body | None = None) -> None:
    """Reset all positions in every cycle, until play is on and both players are ready.

    By default the keeper is at GOALIE_HOME, facing `ball`.
    """
    keeper = keeper or Body(GOALIE_HOME, facing=normalize_vector(ball - GOALIE_HOME))
    for cycle in range(MAX_HOLD_CYCLES):
        state = session.state
        is_immobile = state.keeper.flag == "t" or state.shooter.flag == "f"
        is_ready = not (state.events or is_immobile or session.is_any_player_searching())
        if cycle >= MIN_HOLD_CYCLES and is_ready:
            break
        resume = ["(change_mode play_on)"] * (cycle == 0 or bool(state.events))
        session.run_cycle(trainer=_format_start_moves(session, ball, keeper) + resume)


def _position_goalie(session: Session, ball: complex) -> None:
    """Let an external goalie choose its position, or use GOALIE_HOME after repeated failures.

    A ball that the goalie would chase is first shown at CHASE_DISTANCE, on the same line.
    """
    ray = ball - GOALIE_PIVOT
    position = GOALIE_PIVOT + ray * (GOALIE_PIVOT - GOALIE_HOME).real / (GOALIE_PIVOT - ball).real
    would_chase = abs(position.imag) < 8 and abs(ball - position) < CHASE_DISTANCE
    staging = position + CHASE_DISTANCE * normalize_vector(ray) if would_chase else ball
    for _ in range(MAX_POSITIONING_ATTEMPTS):
        _hold_positions(session, staging)
        if _wait_for_goalie(session, staging) and (staging == ball or _move_ball(session, ball)):
            return
    _hold_positions(session, ball)


def _wait_for_goalie(session: Session, ball: complex) -> bool:
    """Advance until the goalie is stationary, and return whether the ball is still at `ball`."""
    stationary_count = 0
    for cycle in range(1, MAX_WALK_CYCLES + 1):
        previous_keeper = session.state.keeper
        session.run_cycle()
        if not _is_ball_at(session.state, ball):
            return False
        rotation = compute_bearing(previous_keeper, session.state.keeper.facing)
        is_stationary = abs(session.state.keeper.velocity) < 0.03 and abs(rotation) < radians(5)
        stationary_count = stationary_count + 1 if is_stationary else 0
        if cycle >= MIN_WALK_CYCLES and stationary_count >= MIN_STATIONARY_CYCLES:
            break
    return True


def _move_ball(session: Session, ball: complex) -> bool:
    """Move the ball to `ball`, and return whether it is unmoved after up to 4 cycles.

    These cycles let the goalie observe the ball, and end as soon as it starts to chase it.
    """
    initial_position = session.state.keeper.position
    session.run_cycle(trainer=_format_start_moves(session, ball))
    for _ in range(3):
        position = session.state.keeper.position
        if abs(position - initial_position) > 0.3 or abs(position - ball) < 2.2:
            break
        session.run_cycle()
    return _is_ball_at(session.state, ball)


def _is_ball_at(state: WorldState, position: complex) -> bool:
    return not state.events and abs(state.ball.position - position) <= 0.01
