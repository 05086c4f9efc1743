"""The controllers that turn the decisions of strategies into one command per cycle.

Each acts only on its own player's view. Units and the frame are those of `physics`.
"""

from cmath import rect
from math import inf, radians, sqrt
from typing import Any

from soccer.engine import cycles
from soccer.engine.cycles import (
    ARRIVAL_DISTANCE,
    PLAYER_DECAY,
    Motion,
    compute_dash_travel,
    compute_travel,
)
from soccer.engine.geometry import EPSILON
from soccer.server import physics
from soccer.server.adapter import Decision, EngineAdapter
from soccer.server.physics import (
    BALL_DECAY,
    GOAL,
    NO_COMMAND,
    Body,
    Command,
    WorldState,
    build_dash,
    build_kick,
    build_turn,
    compute_bearing,
    normalize_vector,
    predict_player,
)

DECISION_CYCLE_COUNT = 5  # A dribble is a kick, then four dashes, or a turn and three dashes.
KICK_REACH = physics.KICK_DISTANCE - 0.03  # The margin covers the error of the ball's estimate.
CLEARANCE = physics.CONTACT_DISTANCE + 0.08  # At this distance, noise causes no collision.

CARRY_DISTANCE = 0.6  # The intended distance from the shooter to the ball at each decision.
DRIBBLE_EFFORT = 0.97  # The fraction of the shooter's maximum run that a dribble requires.
MAX_LENGTH = 10.0  # No dribble is longer.
# A ball that would miss a dribble's end by more is kicked again: with time to spare, and without.
DRIBBLE_TOLERANCE, MAX_DRIBBLE_ERROR = 0.08, 0.5
# Above these bearings the shooter turns before a dribble, and before chasing a lost ball.
MAX_DRIBBLE_BEARING, MAX_CHASE_BEARING = radians(10), 0.6

MIN_SHOT_SPEED = 1.5  # No dribble is faster.
POSSESSION_DISTANCE = 2.0  # A slower ball that is this near the shooter is not a shot.
REPLAN_VELOCITY_CHANGE = 0.15  # A larger change of the ball's velocity counts as a kick.


class ShooterController:
    """The controller for dribbles and shots, to which the `robocup2d` preset is fitted."""

    def __init__(self, adapter: EngineAdapter) -> None:
        self._adapter, self._heading = adapter, 1 + 0j
        self._dribble_end: complex | None = None  # The ball's planned position at the decision.
        self._decision_cycle = self._turn_count = 0

    def choose_command(self, state: WorldState, cycle: int) -> tuple[Decision | None, Command]:
        """Return this cycle's decision if any, and its command."""
        shooter, ball, cycle_count = state.shooter, state.ball, self._decision_cycle - cycle
        is_kickable = abs(ball.position - shooter.position) < KICK_REACH
        if is_kickable and cycle_count <= 0:
            decision = self._adapter.make_decision(state, cycle)
            if decision.shoots:
                self._dribble_end, self._turn_count = None, 0
                return decision, build_kick(shooter, ball, _plan_shot(shooter, ball, decision.aim))
            self._decision_cycle = cycle + DECISION_CYCLE_COUNT
            self._heading = normalize_vector(GOAL - ball.position) * rect(1, radians(decision.aim))
            length = decision.max_length if 0 < decision.max_length < MAX_LENGTH else MAX_LENGTH
            path = length * self._heading
            return decision, self._kick_dribble(shooter, ball, path, DECISION_CYCLE_COUNT)
        if is_kickable and self._dribble_end is not None and cycle_count > 0:
            path = self._dribble_end - ball.position
            error = abs(path - ball.velocity * compute_travel(BALL_DECAY, cycle_count))
            max_length, _ = self._plan_dribble(shooter, ball, cycle_count)
            has_time = (path / self._heading).real <= max_length
            if error > (DRIBBLE_TOLERANCE if has_time else MAX_DRIBBLE_ERROR):
                return None, self._kick_dribble(shooter, ball, path, cycle_count)
        return None, self._follow_ball(shooter, ball, cycle_count)

    def _plan_dribble(self, shooter: Body, ball: Body, cycle_count: int) -> tuple[float, int]:
        """Return the maximum length of a dribble of `cycle_count` cycles, and its turn count."""
        heading, turned, turn_count = self._heading, predict_player(shooter, NO_COMMAND), 0
        # A second turn costs a dash, so it needs a larger remaining bearing.
        while abs(compute_bearing(turned, heading)) > MAX_DRIBBLE_BEARING * (1 + 2 * turn_count):
            turned, turn_count = predict_player(turned, build_turn(turned, heading)), turn_count + 1
        drift = shooter.velocity * compute_travel(PLAYER_DECAY, cycle_count)
        # The ball's displacement, along and across the heading, if the shooter only coasted.
        offset = (shooter.position + drift + CARRY_DISTANCE * heading - ball.position) / heading
        dash_travel = compute_dash_travel(cycle_count - 1 - turn_count)
        reach = DRIBBLE_EFFORT * physics.MAX_DASH_ACCELERATION * dash_travel
        return offset.real + sqrt(max(reach**2 - (2 * offset.imag) ** 2, reach**2 / 4)), turn_count

    def _kick_dribble(self, shooter: Body, ball: Body, path: complex, cycle_count: int) -> Command:
        """Return the kick that moves the ball by `path`, or as far as the shooter can follow."""
        max_length, self._turn_count = self._plan_dribble(shooter, ball, cycle_count)
        path /= self._heading
        path = complex(min(path.real, max_length), path.imag) * self._heading
        self._dribble_end = ball.position + path
        position = ball.position + path / compute_travel(BALL_DECAY, cycle_count)
        position = _avoid_collision(position, shooter.position + shooter.velocity, self._heading)
        return build_kick(shooter, ball, position - ball.position - ball.velocity)

    def _follow_ball(self, shooter: Body, ball: Body, cycle_count: int) -> Command:
        """Return the turn or dash for a cycle that is `cycle_count` before the next decision."""
        heading = self._heading
        if cycle_count <= 0:  # A kick is due, but the ball is out of reach.
            offset = ball.position + 2 * ball.velocity - shooter.position
            if abs(compute_bearing(shooter, offset)) > MAX_CHASE_BEARING:
                return build_turn(shooter, offset)
            heading, cycle_count = normalize_vector(ball.position - shooter.position), 2
        elif self._turn_count:
            self._turn_count -= 1
            return build_turn(shooter, heading)
        future_ball = ball.position + ball.velocity * compute_travel(BALL_DECAY, cycle_count)
        drift = shooter.velocity * compute_travel(PLAYER_DECAY, cycle_count)
        # A nearer ball can be kicked harder, and a slow one is less likely to collide by noise.
        carry_distance = min(CARRY_DISTANCE, CLEARANCE + 0.25 * abs(ball.velocity))
        offset = future_ball - carry_distance * heading - shooter.position - drift
        dash = build_dash(shooter, offset / compute_dash_travel(cycle_count))
        position = predict_player(shooter, dash).position
        position = _avoid_collision(position, ball.position + ball.velocity, -heading)
        return build_dash(shooter, position - shooter.position - shooter.velocity)


def _avoid_collision(position: complex, obstacle: complex, direction: complex) -> complex:
    """Return `position`, moved along `direction` until it is CLEARANCE from `obstacle`."""
    offset = (position - obstacle) / direction
    if abs(offset) >= CLEARANCE:
        return position
    return obstacle + complex(sqrt(CLEARANCE**2 - offset.imag**2), offset.imag) * direction


def _plan_shot(shooter: Body, ball: Body, aim: float) -> complex:
    """Return the full-power acceleration toward `aim` that cancels the ball's lateral velocity."""
    heading = normalize_vector(GOAL + aim * 1j - ball.position)
    lateral = (ball.velocity / heading).imag
    longitudinal = sqrt(max(physics.compute_max_kick(shooter, ball) ** 2 - lateral**2, 0))
    return heading * complex(longitudinal, -lateral)


class KeeperController:
    """The controller for moves and captures, with the engine's strategy call schedule.

    It is not told the shooter's decisions, so it infers kicks and shots from the ball's velocity.
    """

    def __init__(self, adapter: EngineAdapter) -> None:
        self._adapter, self._rules = adapter, adapter.parameters.keeper
        area = GOAL.real - physics.AREA_DEPTH, physics.AREA_WIDTH / 2
        dynamics = BALL_DECAY, physics.MAX_DASH_ACCELERATION, self._rules.tackle_threshold or inf
        self._limits = cycles.KeeperLimits(GOAL.real, *area, *dynamics)
        self._next_call_cycle, self._next_catch_cycle = 0.0, 0
        self._target: complex | None = None
        self._facing_hint = 0j  # The offset of a target so near that it only sets the facing.
        self._expected_velocity = 0j  # The ball's, if undisturbed since the strategy's last call.
        self._is_shot = False

    def choose_command(self, state: WorldState, cycle: int) -> Command:
        """Return this cycle's command."""
        keeper, ball, was_shot = state.keeper, state.ball, self._is_shot
        is_loose = abs(ball.position - state.shooter.position) > POSSESSION_DISTANCE
        is_fast = cycle > 0 and abs(ball.velocity) > MIN_SHOT_SPEED
        self._is_shot = ball.velocity.real > 0 and (is_fast or (was_shot and is_loose))
        is_decision = cycle % DECISION_CYCLE_COUNT == 0 and not self._is_shot
        if is_decision:
            self._adapter.select_keeper_strategy(state, cycle)
        else:
            self._adapter.observe_ball(ball, self._is_shot)
        self._expected_velocity *= BALL_DECAY
        is_kicked = abs(ball.velocity - self._expected_velocity) > REPLAN_VELOCITY_CHANGE
        if self._target is not None and abs(self._target - keeper.position) < ARRIVAL_DISTANCE:
            self._update_target(keeper._replace(position=self._target), ball, cycle)
        elif (
            is_decision or is_kicked or self._is_shot != was_shot or cycle >= self._next_call_cycle
        ):
            self._update_target(keeper, ball, cycle)
        can_capture = self._adapter.can_keeper_capture()
        if can_capture and (command := self._build_capture(keeper, ball, cycle)):
            if command.name == "catch":
                self._next_catch_cycle = cycle + physics.CATCH_BAN_CYCLES
            return command
        return self._build_step(keeper, ball, can_capture)

    def _update_target(self, keeper: Body, ball: Body, cycle: int) -> None:
        target, delay = self._adapter.query_target(keeper, cycle)
        legal_target = target if self._rules.leaves_area else physics.clamp_to_area(target)
        offset = target - keeper.position
        # As in the engine, a keeper that starts outside the area may remain where it is.
        is_stationary = min(abs(offset), abs(legal_target - keeper.position)) < EPSILON
        self._target = None if is_stationary else legal_target
        self._facing_hint = offset if abs(offset) < ARRIVAL_DISTANCE and not is_stationary else 0j
        self._next_call_cycle = cycle + delay / physics.CYCLE_SECONDS - EPSILON
        self._expected_velocity = ball.velocity

    def _build_step(self, keeper: Body, ball: Body, can_capture: bool) -> Command:
        """Return the turn or dash that the engine plans for the current target."""
        is_near = self._target is None or self._facing_hint
        target: Any = keeper.position + self._facing_hint if is_near else self._target
        body, ball_motion = Motion(*keeper[:3]), Motion(*ball[:3])
        if can_capture and self._rules.moves_by_cycle:
            step = cycles.plan_step(self._limits, body, ball_motion, target, self._is_shot)
        else:
            step = cycles.plan_approach(body, target, self._is_shot)
        if step.heading:
            return build_turn(keeper, step.heading)
        return build_dash(keeper, step.acceleration) if step.acceleration else NO_COMMAND

    def _build_capture(self, keeper: Body, ball: Body, cycle: int) -> Command | None:
        """Return a catch, or else a clearing kick, or else a tackle, if the ball is in reach."""
        can_catch = (
            cycles.is_in_catch_area(self._limits, ball.position) and cycle >= self._next_catch_cycle
        )
        if can_catch and (command := physics.build_catch(keeper, ball.position)):
            return command
        if abs(ball.position - keeper.position) < KICK_REACH:
            velocity = physics.MAX_KICK_ACCELERATION * normalize_vector(ball.position - GOAL)
            return build_kick(keeper, ball, velocity - ball.velocity)
        can_tackle = cycles.rate_tackle(self._limits, Motion(*keeper[:3]), ball.position)
        return Command("tackle") if can_tackle else None
