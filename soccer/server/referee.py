"""The classification of an episode's outcome, from the true states and the server's announcements.

The server announces no kicks, tackles or blocks, so they are inferred from the ball's motion.
"""

from soccer.server import physics
from soccer.server.physics import BALL_DECAY, GOAL, Body, WorldState, normalize_vector

MAX_REBOUND_CYCLES = 10  # A shot may still score for this long after the keeper touches it.
MIN_BALL_SPEED, CLEARANCE_VELOCITY = 0.1, -0.3  # A shot ends below this speed or x velocity.
CATCH_EVENTS = ("goalie_catch", "catch_fault", "back_pass")


class Referee:
    """The outcome classifier of an episode with a time limit of `max_cycle_count` cycles."""

    def __init__(self, max_cycle_count: int) -> None:
        self._max_cycle_count, self.won_by, self.ended_by = max_cycle_count, "", ""
        self.shot_cycle: int | None = None
        self._touch_cycle: int | None = None
        self._is_on_target = True  # As of the last cycle in which the shot was undisturbed.

    def judge_cycle(self, cycle: int, before: WorldState, kick: complex, after: WorldState) -> str:
        """Return the outcome, or "" if play continues. `kick` is the shooter's acceleration."""
        if self._touch_cycle is None:
            _, is_undisturbed = infer_ball_step(before.ball, kick, after.ball)
            if touch := _classify_touch(before, after, is_undisturbed):
                self.won_by, self._touch_cycle = touch, cycle
            elif self.shot_cycle is not None and is_undisturbed and not after.events:
                self._is_on_target = _will_enter_goal(after.ball)
        if self.shot_cycle is None:
            if self.won_by:
                return "tackle"
            # The server waits for the whole ball to cross the line, but the engine does not.
            is_out = after.events or after.ball.position.real >= GOAL.real
            return "no_shot" if is_out or cycle + 1 >= self._max_cycle_count else ""
        if not self._has_shot_ended(cycle, after):
            return ""
        if any(event.startswith(("goal_l", "goal_r")) for event in after.events):
            return "goal"
        if self._touch_cycle == self.shot_cycle:
            return "tackle"
        return "save" if self.won_by and self._is_on_target else "miss"

    def _has_shot_ended(self, cycle: int, state: WorldState) -> bool:
        velocity = state.ball.velocity
        if state.events or abs(velocity) < MIN_BALL_SPEED:
            return True
        if self._touch_cycle is None:
            return velocity.real < 0
        return velocity.real < CLEARANCE_VELOCITY or cycle >= self._touch_cycle + MAX_REBOUND_CYCLES


class PenaltyReferee(Referee):
    """The outcome classifier of a penalty, which ends only on a verdict of the server's referee."""

    def judge_cycle(self, cycle: int, before: WorldState, kick: complex, after: WorldState) -> str:
        """Return the outcome, or "" if play continues. `kick` is the shooter's acceleration."""
        events = {event.rpartition("_")[0] for event in after.events}
        if kick:  # The shooter has played a rebound.
            self.won_by = ""
        if "penalty_score" in events:
            self.ended_by = "keeper_foul" if "penalty_foul" in events else "goal"
            return "goal"
        if "penalty_miss" not in events:
            _, is_undisturbed = infer_ball_step(before.ball, kick, after.ball)
            self.won_by = _classify_touch(before, after, is_undisturbed) or self.won_by
            if is_undisturbed and not self.won_by:
                self._is_on_target = _will_enter_goal(after.ball)
            return ""
        self.ended_by = _classify_miss(before, after, events, cycle >= self._max_cycle_count)
        if self.ended_by in ("catch", "kick", "tackle"):
            self.won_by = self.ended_by
        if self.shot_cycle is None or (self.won_by and self.shot_cycle == cycle):
            return "tackle" if self.won_by else "no_shot"
        return "save" if self.won_by and self._is_on_target else "miss"


def _classify_miss(before: WorldState, after: WorldState, events: set[str], is_late: bool) -> str:
    """Return why the server's referee called a miss. `events` lack their side suffixes."""
    if "penalty_foul" in events:  # The referee calls the keeper's kick or tackle a taker's foul.
        if _has_tackled(before, after):
            return "tackle"
        return "kick" if after.keeper.flag == "k" else "taker_foul"
    ball = after.ball.position
    if abs(ball.real) > GOAL.real or abs(ball.imag) > physics.PITCH_WIDTH / 2:
        return "out"
    return "time_limit" if is_late else "catch"  # A catch is not announced in a shoot-out.


def infer_ball_step(before: Body, kick: complex, after: Body) -> tuple[complex, bool]:
    """Return the ball's noise-free displacement, and whether `after` is consistent with it."""
    step = before.velocity + kick
    step = normalize_vector(step) * min(abs(step), physics.MAX_BALL_SPEED)
    # The server's noise grows with the ball's speed and with the kick.
    tolerance = 0.052 * abs(step) + 0.08 * abs(kick) + 0.01
    return step, abs(after.velocity / BALL_DECAY - step) <= tolerance


def _classify_touch(before: WorldState, after: WorldState, is_undisturbed: bool) -> str:
    """Return how the keeper touched the ball in this cycle, or "" if it did not."""
    if any(event.startswith(CATCH_EVENTS) for event in after.events):
        return "catch"
    # The server's referee also moves the ball.
    if is_undisturbed or (after.events and not after.events[0].startswith("foul")):
        return ""
    if _has_tackled(before, after):
        return "tackle"
    was_kickable = abs(before.ball.position - before.keeper.position) < physics.KICK_DISTANCE
    if after.keeper.flag == "k" and was_kickable:
        return "kick"
    distance = abs(after.ball.position - after.keeper.position)
    return "body" if distance < physics.CONTACT_DISTANCE + 0.005 else ""


def _has_tackled(before: WorldState, after: WorldState) -> bool:
    """Return whether the keeper has just tackled. A foul tackle flags only the fouled player."""
    flags = (
        (before.keeper.flag, after.keeper.flag, "t"),
        (before.shooter.flag, after.shooter.flag, "f"),
    )
    return any(old != new == flag for old, new, flag in flags)


def _will_enter_goal(ball: Body) -> bool:
    """Return whether `ball`, if undisturbed, crosses the goal line between the posts."""
    if ball.velocity.real <= 0:
        return False
    travel = (GOAL - ball.position).real / ball.velocity.real
    crossing_y = (ball.position + travel * ball.velocity).imag
    return travel < 1 / (1 - BALL_DECAY) and abs(crossing_y) < physics.GOAL_HALF_WIDTH
