"""The built-in shooters. The conventions of `soccer.strategies.keepers` apply."""

from soccer.engine.geometry import compute_norm
from soccer.engine.state import Move
from soccer.engine.view import View
from soccer.jit.decorators import compilable


@compilable
def near(view: View, distance: float = 20.0) -> Move:
    """Dribble to within `distance` of the goal's centre, then shoot at a random point of the goal.

    Args:
        view: The current observation.
        distance: The maximum shooting distance, in metres on a full-size pitch.

    Returns:
        A straight dribble, or a shot with an aim point uniform between the posts.
    """
    goal_distance = compute_norm(view.pitch.half_length - view.ball.x, view.ball.y)
    if goal_distance > distance * view.pitch.scale:
        return view.dribble()
    return view.shoot(0.0, view.pitch.post)


@compilable
def left(view: View) -> Move:
    """Shoot immediately at the left (+y) third of the goal.

    Args:
        view: The current observation.

    Returns:
        A shot with an aim point uniform in that third.
    """
    return view.shoot(2 * view.pitch.post / 3, view.pitch.post / 3)


@compilable
def centre(view: View) -> Move:
    """Shoot immediately at the central third of the goal.

    Args:
        view: The current observation.

    Returns:
        A shot with an aim point uniform in that third.
    """
    return view.shoot(0.0, view.pitch.post / 3)


@compilable
def right(view: View) -> Move:
    """Shoot immediately at the right (-y) third of the goal.

    Args:
        view: The current observation.

    Returns:
        A shot with an aim point uniform in that third.
    """
    return view.shoot(-2 * view.pitch.post / 3, view.pitch.post / 3)


@compilable
def dribble(view: View) -> Move:
    """Dribble toward the goal's centre at every decision, and never shoot.

    Args:
        view: The current observation.

    Returns:
        A straight dribble.
    """
    return view.dribble()


BUILTIN_SHOOTERS = {shooter.__name__: shooter for shooter in (near, left, centre, right, dribble)}
