"""The server's default physics, and the commands that achieve a motion under it.

States are in the engine's frame, with points as complex numbers, angles in radians and velocities
in metres per cycle. The server's y axis and angles are mirrored.
"""

from cmath import phase, rect
from math import acos, degrees, pi
from typing import NamedTuple

from soccer.engine.cycles import PLAYER_DECAY, TURN_INERTIA, compute_dash_efficiency
from soccer.engine.geometry import clamp_value
from soccer.engine.motion import TACKLE_LENGTH, TACKLE_WIDTH

CYCLE_SECONDS = 0.1
GOAL, GOAL_HALF_WIDTH, AREA_DEPTH, AREA_WIDTH, PITCH_WIDTH = 52.5 + 0j, 7.01, 16.5, 40.32, 68.0
BALL_DECAY = 0.94  # The fraction of its speed that the ball retains per cycle.
CONTACT_DISTANCE, KICK_DISTANCE = 0.385, 1.085  # Between the centres of a player and the ball.
MAX_BALL_SPEED, MAX_KICK_ACCELERATION, MAX_DASH_ACCELERATION = 3.0, 2.7, 0.6
CATCH_LENGTH, CATCH_WIDTH, MAX_CATCH_ANGLE, CATCH_BAN_CYCLES = 1.2, 1.0, pi / 2, 5
# The server's options that the controllers, the world model and the presets assume.
PHYSICS_OPTIONS = {
    **{"simulator_step": 100, "goal_width": 2 * GOAL_HALF_WIDTH, "wind_force": 0},
    **{"ball_size": 0.085, "ball_decay": BALL_DECAY, "ball_rand": 0.05},
    **{"ball_speed_max": MAX_BALL_SPEED, "ball_accel_max": MAX_KICK_ACCELERATION},
    **{"player_size": 0.3, "player_decay": PLAYER_DECAY, "player_rand": 0.1},
    **{"player_speed_max": 1.05, "inertia_moment": TURN_INERTIA, "maxmoment": 180},
    **{"max_dash_power": 100, "dash_power_rate": 0.006, "dash_angle_step": 1},
    **{"side_dash_rate": 0.4, "back_dash_rate": 0.7, "stamina_max": 8000, "effort_init": 1},
    **{"maxpower": 100, "kick_power_rate": 0.027, "kickable_margin": 0.7, "kick_rand": 0.1},
    **{"catchable_area_l": CATCH_LENGTH, "catchable_area_w": CATCH_WIDTH},
    **{"catch_probability": 1, "catch_ban_cycle": CATCH_BAN_CYCLES},
    **{"tackle_dist": TACKLE_LENGTH, "tackle_width": TACKLE_WIDTH},
    **{"tackle_exponent": 6, "visible_angle": 90, "visible_distance": 3},
    **{"quantize_step": 0.1, "quantize_step_l": 0.01},
}


class Body(NamedTuple):
    """The state of the ball or of a player."""

    position: complex
    velocity: complex = 0j  # After decay, so it is the next displacement unless accelerated.
    facing: complex = 1 + 0j
    number: int = 0
    flag: str = ""  # "k" after a kick, "t" while immobilized by its tackle, and "f" while fouled.


class WorldState(NamedTuple):
    """The true state of the pitch in one cycle, or one player's estimate of it."""

    ball: Body
    shooters: list[Body]
    keepers: list[Body]
    events: list[str]  # The referee's announcements since the previous cycle, except play_on.

    @property
    def shooter(self) -> Body:
        """The first player of the shooter's team."""
        return self.shooters[0]

    @property
    def keeper(self) -> Body:
        """The first player of the keeper's team."""
        return self.keepers[0]


class Command(NamedTuple):
    """A player's body command for one cycle. The default does nothing."""

    name: str = ""
    angle: float = 0.0  # Counterclockwise from the facing. For a turn, it is the moment.
    power: float | None = None  # From 0 to 1, for a kick or a dash.

    def format_message(self) -> str:
        power = "" if self.power is None else f" {100 * self.power:.1f}"
        return self.name and f"({self.name}{power} {-degrees(self.angle):z.1f})"


NO_COMMAND = Command()


def convert_frame(vector: complex, goal_side: str) -> complex:
    """Convert `vector` from the server's frame to one with the goal `goal_side` at +x, or back."""
    return vector.conjugate() if goal_side == "r" else -vector.conjugate()


def normalize_vector(vector: complex) -> complex:
    """Return the unit vector along `vector`, or along +x if it is zero."""
    return vector / abs(vector) if vector else 1 + 0j


def compute_bearing(body: Body, direction: complex) -> float:
    """Return the counterclockwise angle from the facing of `body` to `direction`."""
    return phase(direction / body.facing)


def compute_max_dash(bearing: float) -> float:
    """Return the maximum dash acceleration at `bearing`."""
    return MAX_DASH_ACCELERATION * compute_dash_efficiency(bearing)


def compute_max_kick(player: Body, ball: Body) -> float:
    """Return the maximum kick acceleration, which falls with the ball's distance and bearing."""
    offset = ball.position - player.position
    gap = (abs(offset) - CONTACT_DISTANCE) / (KICK_DISTANCE - CONTACT_DISTANCE)
    efficiency = 1 - 0.25 * abs(compute_bearing(player, offset)) / pi - 0.25 * gap
    return MAX_KICK_ACCELERATION * efficiency


def compute_kick(player: Body, ball: Body, command: Command) -> complex:
    """Return the noise-free acceleration of `ball` by `command`, which is 0 unless it kicks."""
    if command.name != "kick" or abs(ball.position - player.position) > KICK_DISTANCE:
        return 0j
    magnitude = (command.power or 0.0) * compute_max_kick(player, ball)
    return player.facing * rect(magnitude, command.angle)


def predict_player(player: Body, command: Command) -> Body:
    """Return the noise-free state of `player` one cycle after `command`."""
    step, facing = player.velocity, player.facing
    if command.name == "dash":
        step += facing * rect(
            (command.power or 0.0) * compute_max_dash(command.angle), command.angle
        )
    elif command.name == "turn":
        facing *= rect(1, command.angle / (1 + TURN_INERTIA * abs(player.velocity)))
    return Body(player.position + step, step * PLAYER_DECAY, facing)


def clamp_to_area(point: complex) -> complex:
    """Return the point of the penalty area that is nearest to `point`."""
    x = clamp_value(point.real, GOAL.real - AREA_DEPTH, GOAL.real)
    return complex(x, clamp_value(point.imag, -AREA_WIDTH / 2, AREA_WIDTH / 2))


def build_kick(player: Body, ball: Body, acceleration: complex) -> Command:
    """Return the kick that is nearest to `acceleration`."""
    power = min(1, abs(acceleration) / compute_max_kick(player, ball))
    return Command("kick", compute_bearing(player, acceleration), power)


def build_dash(player: Body, acceleration: complex) -> Command:
    """Return the dash that is nearest to `acceleration`."""
    angle = compute_bearing(player, acceleration)
    return Command("dash", angle, min(1, abs(acceleration) / compute_max_dash(angle)))


def build_turn(player: Body, direction: complex) -> Command:
    """Return the command that turns `player` toward `direction`, allowing for its inertia."""
    moment = compute_bearing(player, direction) * (1 + TURN_INERTIA * abs(player.velocity))
    return Command("turn", max(-pi, min(pi, moment)))


def build_catch(player: Body, ball: complex) -> Command | None:
    """Return a catch, or None if no catch rectangle contains the position `ball`."""
    offset, margin = (ball - player.position) / player.facing, 0.002  # For rounding.
    # A corner of the rectangle reaches further than the middle of its far side.
    corner_angle = acos(min(1, (CATCH_LENGTH - 2 * margin) / max(abs(offset), margin)))
    for sign in (1, -1):
        angle = clamp_value(phase(offset) + sign * corner_angle, -MAX_CATCH_ANGLE, MAX_CATCH_ANGLE)
        point = offset / rect(1, angle)
        is_within_length = margin < point.real < CATCH_LENGTH - margin
        if is_within_length and abs(point.imag) < CATCH_WIDTH / 2 - margin:
            return Command("catch", angle)
    return None
