"""One player's world model, estimated from its `see` and `sense_body` messages and its commands.

The server rounds directions to whole degrees, and distances to steps of 10% (1% for flags) and
then to 0.1 m. It does not tell a player its own position. Units are those of `physics`.
"""

import re
from cmath import rect
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import copysign, degrees, radians

from soccer.server import physics
from soccer.server.physics import Body, Command, WorldState, convert_frame, normalize_vector

ROUNDING_VARIANCE = 1 / 12  # Of the error of rounding to a step of 1.
DIRECTION_VARIANCE = ROUNDING_VARIANCE * radians(1) ** 2
UNKNOWN_VARIANCE = 1e4
OUTLIER_RATIO = 16  # A squared error above this multiple of its variance refutes the estimate.
# The variances of accelerations that the player cannot predict.
DASH_VARIANCE, KICK_VARIANCE, POSSIBLE_KICK_VARIANCE = 0.1, 1.0, 0.1
SENSED_DISTANCE = 2.6  # Within 3 m, the ball's position is reported even outside the view.
MAX_NECK_ANGLE = 90  # In degrees.
# The largest bearing, in degrees, that each view covers safely. Wider views arrive less often.
VIEW_BEARINGS = {"narrow": 110, "normal": 140, "wide": 180}
# The outward normals of the pitch's lines, in the server's frame.
LINE_NORMALS = {"l r": 1 + 0j, "l l": -1 + 0j, "l t": -1j, "l b": 1j}

_OBJECT = re.compile(r"\(\(([^)]*)\) ([^)]*)\)")
_SENSE_BODY = re.compile(r"view_mode \w+ (\w+)\).*?\(speed (\S+) (\S+)\) \(head_angle (\S+)\)")


@cache
def locate_flags(goal_side: str) -> dict[str, complex]:
    """Return the position of each landmark by its name, with the goal `goal_side` at +x."""
    length, width = physics.GOAL.real, physics.PITCH_WIDTH / 2
    area_x, flags = length - physics.AREA_DEPTH, {"f c": 0j}
    for (end, x), (edge, y) in product((("l", -1), ("r", 1)), (("t", -1j), ("b", 1j))):
        flags[f"g {end}"], flags[f"f p {end} c"] = length * x, area_x * x
        flags[f"f c {edge}"], flags[f"f {end} {edge}"] = width * y, length * x + width * y
        flags[f"f g {end} {edge}"] = length * x + physics.GOAL_HALF_WIDTH * y
        flags[f"f p {end} {edge}"] = area_x * x + physics.AREA_WIDTH / 2 * y
        # The others are 5 m outside the pitch, at intervals of 10 m.
        flags[f"f {end} 0"], flags[f"f {edge} 0"] = (length + 5) * x, (width + 5) * y
        flags |= {f"f {edge} {end} {n}": n * x + (width + 5) * y for n in range(10, 60, 10)}
        flags |= {f"f {end} {edge} {n}": (length + 5) * x + n * y for n in range(10, 40, 10)}
    return {name: convert_frame(complex(point), goal_side) for name, point in flags.items()}


@dataclass(slots=True)
class Covariance:
    """The covariance of a body's position and velocity along one axis."""

    position: float = UNKNOWN_VARIANCE
    cross: float = 0.0
    velocity: float = 1.0

    def advance_cycle(self, decay: float) -> None:
        self.position += 2 * self.cross + self.velocity
        self.cross, self.velocity = decay * (self.cross + self.velocity), decay**2 * self.velocity

    def add_acceleration(self, decay: float, variance: float) -> None:
        """Account for an unknown acceleration with `variance` in the latest cycle."""
        self.position += variance
        self.cross += decay * variance
        self.velocity += decay**2 * variance

    def apply_measurement(self, is_velocity: bool, variance: float) -> tuple[float, float]:
        """Condition on a measurement with `variance`. Return the position and velocity gains."""
        row = (self.cross, self.velocity) if is_velocity else (self.position, self.cross)
        position_gain, velocity_gain = (value / (row[is_velocity] + variance) for value in row)
        self.position -= position_gain * row[0]
        self.cross -= position_gain * row[1]
        self.velocity -= velocity_gain * row[1]
        return position_gain, velocity_gain


class Track:
    """A Kalman filter of another body's velocity, and of its offset from the observer.

    The axes along and across the line of sight are filtered separately, as if they did not rotate.
    """

    def __init__(self, decay: float) -> None:
        self.offset = self.velocity = 0j
        self.miss_count = 2  # The consecutive views that were aimed at the body and lacked it.
        self._decay, self._covariances = decay, (Covariance(), Covariance())

    def predict_cycle(self, own_step: complex, acceleration: complex, variance: float) -> None:
        """Advance by one cycle, in which the acceleration had the mean and `variance` given."""
        step = self.velocity + acceleration
        step = normalize_vector(step) * min(abs(step), physics.MAX_BALL_SPEED)
        self.offset, self.velocity = self.offset + step - own_step, step * self._decay
        variance += abs(0.02 * step) ** 2 + abs(0.03 * acceleration) ** 2  # The server's noise.
        for covariance in self._covariances:
            covariance.advance_cycle(self._decay)
            covariance.add_acceleration(self._decay, variance)
            covariance.position += 1e-4  # The error of `own_step`.

    def observe_body(self, values: list[float], gaze: complex, own_velocity: complex) -> None:
        """Correct the estimate by `values`: distance, direction and optionally their rates."""
        distance, direction = max(values[0], 0.05), gaze * rect(1, -radians(values[1]))
        range_variance = ROUNDING_VARIANCE * 0.01 * (distance**2 + 1)
        variances = range_variance, 2 * DIRECTION_VARIANCE * distance**2 + 1e-4
        measurements = [(False, distance * direction, variances)]
        if len(values) >= 4:
            relative = complex(values[2], -radians(values[3]) * distance)
            scale_variance = range_variance / distance**2  # Both rates scale with the distance.
            shared = 2 * DIRECTION_VARIANCE * abs(relative) ** 2 + 1e-4
            along = ROUNDING_VARIANCE * (0.02 * distance) ** 2 + scale_variance * relative.real**2
            across = DIRECTION_VARIANCE * (0.1 * distance) ** 2 + scale_variance * relative.imag**2
            velocity = own_velocity + relative * direction
            measurements.append((True, velocity, (along + shared, across + shared)))
        if self._is_refuted(measurements):  # Assume a kick or a collision.
            for covariance in self._covariances:
                covariance.add_acceleration(self._decay, KICK_VARIANCE / 2)
        if self._is_refuted(measurements) or self.miss_count > 1:  # The referee has moved it.
            self.velocity, self._covariances = 0j, (Covariance(), Covariance())
        for is_velocity, value, variances in measurements:
            error = (value - (self.velocity if is_velocity else self.offset)) / direction
            components = error.real * direction, error.imag * 1j * direction
            for covariance, component, variance in zip(
                self._covariances, components, variances, strict=True
            ):
                position_gain, velocity_gain = covariance.apply_measurement(is_velocity, variance)
                self.offset += position_gain * component
                self.velocity += velocity_gain * component
        self.miss_count = 0

    def _is_refuted(self, measurements: list[tuple[bool, complex, tuple[float, float]]]) -> bool:
        along, across = self._covariances
        estimates = self.offset, self.velocity
        priors = along.position + across.position, along.velocity + across.velocity
        return any(
            abs(value - estimates[index]) ** 2 > OUTLIER_RATIO * (priors[index] + sum(variances))
            for index, value, variances in measurements
        )


class WorldModel:
    """The estimate of one player, in the frame that has the goal `goal_side` at +x.

    In each cycle, call `read_messages`, act on `state`, and pass the command to `steer_view`.
    """

    def __init__(self, is_keeper: bool, goal_side: str) -> None:
        self._is_keeper, self._goal_side = is_keeper, goal_side
        self._player, self._position_variance = Body(0j), UNKNOWN_VARIANCE
        self._ball, self._opponent = Track(physics.BALL_DECAY), Track(physics.PLAYER_DECAY)
        self._watched_track, self._opponent_facing = self._ball, -1 + 0j
        self._command, self._neck_angle, self._view_width = physics.NO_COMMAND, 0, ""

    @property
    def state(self) -> WorldState:
        """The estimated state. It has no events."""
        player, track = self._player, self._opponent
        ball = Body(player.position + self._ball.offset, self._ball.velocity)
        opponent = Body(player.position + track.offset, track.velocity, self._opponent_facing)
        shooter, keeper = (opponent, player) if self._is_keeper else (player, opponent)
        return WorldState(ball, [shooter], [keeper], [])

    @property
    def is_searching(self) -> bool:
        """Whether the player has lost the ball or, if it is the shooter, the keeper."""
        return bool(self._ball.miss_count or (self._opponent.miss_count and not self._is_keeper))

    def read_messages(self, messages: list[str]) -> None:
        """Advance the estimate by one cycle, in which the player received `messages`."""
        sense_body = see = ""
        for message in messages:
            if message.startswith("(sense_body"):
                sense_body, see = message, ""
            elif message.startswith("(see "):
                see = message
        if not sense_body:
            return
        self._view_width, speed, course, neck_angle = _SENSE_BODY.findall(sense_body)[0]
        # The server truncates both angles, so the commanded neck angle is more precise.
        if abs(int(neck_angle) - self._neck_angle) > 1:
            self._neck_angle = int(neck_angle)
        course = float(course) + copysign(0.5, float(course)) * (course != "0")
        objects = {name: text.split() for name, text in _OBJECT.findall(see)}
        kick = physics.compute_kick(self._player, self.state.ball, self._command)
        neck = rect(1, -radians(self._neck_angle))
        gaze = physics.predict_player(self._player, self._command).facing * neck
        gaze, fix, fix_variance = self._fit_pose(objects, gaze)
        velocity = gaze * rect(float(speed), -radians(course))
        # A collision multiplies the velocities by -0.1, and displaces the bodies.
        has_collided = "(collision none)" not in sense_body
        step = velocity / physics.PLAYER_DECAY * (-10 if has_collided else 1)
        position = self._player.position + step
        self._position_variance += 0.1 if has_collided else 2e-4
        if fix_variance < UNKNOWN_VARIANCE:
            position = self._correct_position(position, fix, fix_variance)
        self._player = Body(position, velocity, gaze / neck)
        self._track_bodies(objects, gaze, step, kick, "(ball)" in sense_body)

    def steer_view(self, command: Command) -> str:
        """Store this cycle's `command`, and return the commands for the neck and the view width."""
        self._command, ball = command, self._ball
        watches_ball = self._is_keeper or ball.miss_count or abs(ball.offset) > SENSED_DISTANCE
        track = self._watched_track = ball if watches_ball else self._opponent
        player = physics.predict_player(self._player, command)
        offset = self._player.position + track.offset + track.velocity - player.position
        bearing = -degrees(physics.compute_bearing(player, offset))
        if track.miss_count > 1:  # Search ahead, to the right and to the left.
            bearing = MAX_NECK_ANGLE * ((track.miss_count + 2) % 3 - 1)
        widths = list(VIEW_BEARINGS)[min(track.miss_count, 2) :]  # Each miss widens the view.
        width = next(name for name in widths if abs(bearing) <= VIEW_BEARINGS[name])
        moment = round(max(-MAX_NECK_ANGLE, min(MAX_NECK_ANGLE, bearing))) - self._neck_angle
        self._neck_angle += moment
        neck_command = f"(turn_neck {moment})" * (moment != 0)
        return neck_command + f"(change_view {width})" * (width != self._view_width)

    def _fit_pose(
        self, objects: dict[str, list[str]], gaze: complex
    ) -> tuple[complex, complex, float]:
        """Return the gaze, the position and its variance, by least squares on the landmarks.

        The argument `gaze` is the prediction, which decides only if too few landmarks are visible.
        """
        flags, pairs = locate_flags(self._goal_side), []
        for name in objects:
            if name in flags:
                distance, direction = map(float, objects[name][:2])
                weight = 1 / (1e-3 + DIRECTION_VARIANCE * distance**2)
                pairs.append((weight, flags[name], rect(distance, -radians(direction))))
        # Each term of this sum is a direction, whose length is the inverse of its variance.
        evidence = gaze
        # From outside the pitch, the nearer of two lines is seen from behind.
        if lines := [name for name in LINE_NORMALS if name in objects]:
            name = max(lines, key=lambda line: float(objects[line][0]))
            angle = float(objects[name][1])
            normal = convert_frame(LINE_NORMALS[name], self._goal_side)
            evidence += normal * rect(1 / DIRECTION_VARIANCE, radians(angle - copysign(90, angle)))
        if not pairs:
            return normalize_vector(evidence), 0j, UNKNOWN_VARIANCE
        total = sum(weight for weight, _, _ in pairs)
        mean_flag = sum(weight * flag for weight, flag, _ in pairs) / total
        mean_offset = sum(weight * offset for weight, _, offset in pairs) / total
        for weight, flag, offset in pairs:
            evidence += weight * (flag - mean_flag) * (offset - mean_offset).conjugate()
        gaze = normalize_vector(evidence)
        return (
            gaze,
            mean_flag - gaze * mean_offset,
            1 / total + abs(mean_offset) ** 2 / abs(evidence),
        )

    def _correct_position(self, position: complex, fix: complex, fix_variance: float) -> complex:
        if abs(fix - position) ** 2 > OUTLIER_RATIO * (self._position_variance + fix_variance):
            self._position_variance = UNKNOWN_VARIANCE  # The referee has moved the player.
        gain = self._position_variance / (self._position_variance + fix_variance)
        self._position_variance *= 1 - gain
        return position + gain * (fix - position)

    def _track_bodies(
        self,
        objects: dict[str, list[str]],
        gaze: complex,
        step: complex,
        kick: complex,
        has_hit_ball: bool,
    ) -> None:
        """Update the ball and the opponent, after the player moved by `step`."""
        ball, opponent = self._ball, self._opponent
        ball_fields = objects.get("b") or objects.get("B")
        fields = next((fields for name, fields in objects.items() if name[0] in "pP"), [])
        values = [float(field) for field in fields if not field.isalpha()]
        # Only a detailed view of the opponent shows whether it has kicked or tackled.
        if len(values) >= 6:
            self._opponent_facing = gaze * rect(1, -radians(values[4]))
            variance = KICK_VARIANCE * (len(fields) > len(values))
        else:
            is_near = abs(ball.offset - opponent.offset) < 2 + 0.1 * abs(ball.offset)
            variance = POSSIBLE_KICK_VARIANCE * is_near
        ball.predict_cycle(step, kick, variance + POSSIBLE_KICK_VARIANCE * has_hit_ball)
        ball.velocity *= -0.1 if has_hit_ball else 1
        opponent.predict_cycle(step, 0j, DASH_VARIANCE)
        for track, observation in ((ball, [*map(float, ball_fields or ())]), (opponent, values)):
            if observation:
                track.observe_body(observation, gaze, self._player.velocity)
            elif objects and (track is ball or track is self._watched_track):
                track.miss_count += 1
