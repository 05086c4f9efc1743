"""Synthetic world states for tests that need no server."""

from soccer.server.physics import Body, WorldState

KEEPER = Body(50 + 0j, facing=1j)


def build_state(ball, velocity=0j, keeper=KEEPER, events=()):
    return WorldState(Body(ball, velocity), [Body(ball - 0.5)], [keeper], list(events))
