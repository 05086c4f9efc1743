"""Replaying one episode of an evaluation, with its paths recorded."""

from collections.abc import Iterator
from itertools import batched

import numpy as np

from soccer import limits
from soccer.engine.state import OUTCOMES, Frame
from soccer.errors import SoccerError, build_name_error, require_count
from soccer.players.models import ROLES, FixedMove, Role
from soccer.players.registry import PlayerSpec
from soccer.rules.parameters import Pitch, Preset
from soccer.rules.validation import FrozenModel, Settings
from soccer.simulation.evaluation import derive_test_key, resolve_fixed_setup, run_episodes
from soccer.simulation.simulator import Simulator

MAX_SEARCHED_EPISODES, SEARCH_BLOCK_SIZE = 20_000, 200
POSITION_FIELDS = ("ball_x", "ball_y", "keeper_x", "keeper_y")


class Decision(FrozenModel):
    """The names of the shooter's move and the keeper's strategy at `time`, in seconds."""

    time: float
    shooter: str
    keeper: str


class Observation(FrozenModel):
    """The positions in metres that the side `role` saw at `time`, in seconds."""

    role: Role
    time: float
    ball_x: float
    ball_y: float
    keeper_x: float
    keeper_y: float


class Replay(FrozenModel):
    """One recorded episode, in metres, seconds and degrees.

    The tuples have one value for each frame. Between two frames, all velocities are constant.
    """

    shooter: str
    keeper: str
    episode: int
    outcome: str
    pitch: Pitch
    capture_radius: float
    kick_time: float | None  # Of the shot, if there was one.
    time: tuple[float, ...]
    ball_x: tuple[float, ...]
    ball_y: tuple[float, ...]
    keeper_x: tuple[float, ...]
    keeper_y: tuple[float, ...]
    heading: tuple[float, ...]  # Degrees, not wrapped, so that it can be interpolated.
    decisions: tuple[Decision, ...] = ()
    observations: tuple[Observation, ...] = ()  # Of each side whose sensor has noise or delay.

    def at(self, time: float) -> dict[str, float]:
        """Return ball_x, ball_y, keeper_x, keeper_y (m) and heading (°) at `time`, in seconds."""
        names = (*POSITION_FIELDS, "heading")
        return {name: float(np.interp(time, self.time, getattr(self, name))) for name in names}


def replay(
    shooter: PlayerSpec,
    keeper: PlayerSpec,
    episode: int = 0,
    *,
    outcome: str | None = None,
    seed: int = 0,
    run: int = 0,
    preset: Preset | None = None,
    settings: Settings | None = None,
) -> Replay:
    """Rerun one episode of `evaluate`, and record its trajectories.

    Args:
        shooter: A built-in's name, "FILE.py:FUNCTION", a function, or a policy or its file.
        keeper: The keeper, in the same forms as `shooter`.
        episode: The episode's index, from 0.
        outcome: If given, take the first episode from `episode` on that has this outcome.
        seed: The random seed, as given to `evaluate`.
        run: The index of the run of an `Experiment` whose test episodes are played.
        preset: A preset's name, file or `Parameters`. By default a policy's own rules, or `thesis`.
        settings: Values by dotted name, such as {"keeper.speed": 7}, in metres and seconds.

    Returns:
        The episode's paths, decisions and outcome.
    """
    require_count("episode", episode, limits.MAX_EPISODES, minimum=0)
    if outcome is not None and outcome not in OUTCOMES:
        raise build_name_error("outcome", outcome, OUTCOMES)
    key = derive_test_key(seed, run)
    simulator = Simulator(resolve_fixed_setup(shooter, keeper, preset, settings))
    if outcome is None:
        return record_replay(simulator, key, int(episode))
    if result := find_replay(simulator, key, outcome, episode, episode + MAX_SEARCHED_EPISODES):
        return result
    raise SoccerError(f"None of {MAX_SEARCHED_EPISODES:,} episodes ended in outcome={outcome!r}.")


def find_replay(
    simulator: Simulator, key: np.uint64, outcome: str, start: int, stop: int
) -> Replay | None:
    """Return the first episode from `start` up to `stop` that ends in `outcome`, or None."""

    def has_outcome(first: int, count: int) -> bool:
        return run_episodes(simulator, key, count, first).outcomes[outcome] > 0

    for block in batched(range(start, stop), SEARCH_BLOCK_SIZE, strict=False):
        for episode in block if has_outcome(block[0], len(block)) else ():
            # A Python function with state may play the same episode differently a second time.
            is_candidate = simulator.runs_python or has_outcome(episode, 1)
            if (
                is_candidate
                and (result := record_replay(simulator, key, episode)).outcome == outcome
            ):
                return result
    return None


def record_frames(simulator: Simulator, key: np.uint64, episode: int) -> np.ndarray:
    """Play `episode` and return its `Frame` records, repeating it if they overflow the buffer."""
    empty_buffer, frame_count = simulator.context.frames, 256
    try:
        while frame_count > len(simulator.context.frames):
            simulator.set_frame_buffer(np.zeros(frame_count, Frame))
            run_episodes(simulator, key, 1, first=episode)
            frame_count = int(simulator.episode_state["frame_count"])
        return simulator.context.frames[:frame_count]
    finally:
        simulator.set_frame_buffer(empty_buffer)


def _extract_observations(simulator: Simulator, frames: np.ndarray) -> Iterator[Observation]:
    """Yield each distinct observation in `frames`, for the sides that have sensor error."""
    for side in np.flatnonzero(simulator.context.rules["sensors"]["has_error"]):
        rows = frames["observations"][1:, side]  # The first frame precedes any observation.
        for time, *coordinates in rows[np.unique(rows[:, 0], return_index=True)[1]].tolist():
            positions = dict(zip(POSITION_FIELDS, coordinates, strict=True))
            yield Observation(role=ROLES[side], time=time, **positions)


def record_replay(simulator: Simulator, key: np.uint64, episode: int) -> Replay:
    """Play `episode` and return its replay."""
    frames, setup = record_frames(simulator, key, episode), simulator.setup
    outcome = OUTCOMES[simulator.episode_state["outcome"]]
    turns = frames["spin"] * np.diff(frames["time"], prepend=0)
    first_heading = np.arctan2(frames["facing_y"][0], frames["facing_x"][0])
    kick_time = frames["decision_time"][-1] if outcome in ("goal", "save", "miss") else None
    decisions = []
    for frame in frames[frames["keeper_node"] > 0]:
        shooter, keeper = (simulator.players[frame[f"{role}_node"]] for role in ROLES)
        move = "shoot" if frame["decision_time"] == kick_time else "dribble"
        move = shooter.name if isinstance(shooter, FixedMove) else move
        decisions.append(Decision(time=frame["decision_time"], shooter=move, keeper=keeper.name))
    return Replay(
        shooter=setup.shooter.name,
        keeper=setup.keeper.name,
        episode=episode,
        outcome=outcome,
        pitch=setup.parameters.pitch,
        capture_radius=simulator.episode_state["capture_radius"],
        kick_time=kick_time,
        decisions=tuple(decisions),
        observations=tuple(_extract_observations(simulator, frames)),
        heading=np.degrees(first_heading + np.cumsum(turns)).tolist(),
        **{name: frames[name].tolist() for name in ("time", *POSITION_FIELDS)},
    )
