"""The memory layout and the integer codes of the engine. Angles are radians or unit vectors."""

from typing import NamedTuple

import numpy as np

from soccer import limits
from soccer.jit.decorators import inline, inline_ir
from soccer.jit.intrinsics import Record, declare_array, get_variant
from soccer.jit.subroutines import Struct, get_struct_at

OUTCOMES = ("goal", "save", "miss", "tackle", "no_shot")
GOAL, SAVE, MISS, TACKLE, NO_SHOT = range(len(OUTCOMES))
PLAYING = -1

# The sides, which are also the indices of their players' root nodes.
SHOOTER, KEEPER = 0, 1
TRUTH = 2  # In place of a side: an observer without sensor error.
# Node kinds. Moves and strategies are leaves; policies and mixtures select one of their children.
MOVE, STRATEGY, POLICY, MIXTURE = range(4)
# Observation kinds of a policy.
ZONES, STATE_FUNCTION, TILES = range(3)
# The rows of `EpisodeState.held_actions`, by how long a selection lasts.
DECISION_HOLD, EPISODE_HOLD = 0, 1
MEMORY_SIZE, OBSERVATION_SIZE, HISTORY_SIZE = 8, 13, limits.MAX_DELAY_DECISIONS + 1
# The optional features of the engine, as bits. A variant is compiled without those in its mask.
SENSORS, EXTENSIONS, RECORDING, ALL_FEATURES = 1, 2, 4, 7
# The rules that only a variant with EXTENSIONS implements, by section. Each is off at 0.
EXTENSION_FIELDS = {
    "start": ("keeper_delay",),
    "shooter": ("turn_loss", "keeps_out", "forward_only"),
    "keeper": (
        *("blind_time", "catch_interval", "acceleration"),
        *("look_interval", "reverses", "moves_by_cycle", "kick_radius"),
    ),
}
# A random stream is an array whose one element is the generator's state.
STREAM = declare_array(np.uint64, 1)


class Pair(Record):
    """A mutable two-dimensional vector."""

    x: float
    y: float


class Axis(Record):
    """The bins of one coordinate. Uniform bins need one multiplication, others a linear search."""

    low: float
    inverse_width: float
    max_index: float
    size: int
    is_uniform: int
    edge_offset: int  # The index of the first edge in `EngineContext.parameter_buffer`.


class Grid(Record):
    """The compiled form of a `rules.zones.Discretization`."""

    polar: int
    observes_keeper: int
    columns: Axis
    rows: Axis
    offset: Axis
    distance: Axis
    direction: Axis


# The fields of the next four records are copied by name from the models in `rules.parameters`.
class PitchRules(Record):
    half_length: float
    width: float
    goal_width: float
    area_depth: float
    area_width: float
    post: float
    scale: float


class BallRules(Record):
    speed: float
    decay: float
    carry: float
    speed_noise: float
    radius: float


class ShooterRules(Record):
    dribble_speed: float
    dribble_time: float
    kick_noise: float
    turn_loss: float
    turn_noise: float
    keeps_out: int
    forward_only: int


class KeeperRules(Record):
    speed: float
    inverse_speed: float
    capture_radius: float
    turn_time: float
    reaction_time: float
    reach_spread: float
    blind_time: float
    catch_interval: float
    acceleration: float
    look_interval: float
    reverses: int
    moves_by_cycle: int
    kick_radius: float
    catch_margin: float
    tackle_threshold: float


class Sensor(Record):
    has_error: int
    noise: float
    noise_per_metre: float
    delay: float


class Range(Record):
    """The interval from `low` to `low + span`."""

    low: float
    span: float


class StartRules(Record):
    ball_x: Range
    ball_y: Range
    keeper_x: Range
    keeper_y: Range
    keeper_heading: Range
    faces_either_post: int
    is_aligned: int
    pivot: float
    slack: float
    keeper_delay: float


class Rules(Record):
    """The compiled form of `Parameters`, with the constants of one simulator."""

    pitch: PitchRules
    ball: BallRules
    shooter: ShooterRules
    keeper: KeeperRules
    start: StartRules
    time_limit: float
    variant: int  # The mask of the optional features that these rules do not use.
    min_x: float  # The x of the line behind the shooter.
    keeper_depth: float  # The extent along x and along y of the region that the keeper may enter.
    keeper_width: float
    sensors: np.ndarray = declare_array(Sensor, 3)  # By side, or TRUTH.
    has_delay: int
    # The shooter sees the keeper as it was `sample_phase` seconds into a kick, `sample_lag` ago.
    sample_phase: float
    sample_lag: int
    zones: Grid  # Groups the outcome counts, independently of a learner's observation.
    memory_count: int  # The number of rows of `EpisodeState.memory` in use.
    learning_side: int  # The side that learns, or the shooter if both do.
    is_self_play: int
    # Indexed by side and outcome code. The last column, index PLAYING, is the step reward.
    rewards: np.ndarray = declare_array(float, 2, len(OUTCOMES) + 1)
    reward_node: int  # The node index of the reward function, or 0 if there is none.


class Node(Record):
    """One player in the tree of policies, mixtures, strategies and moves."""

    kind: int
    side: int
    first_child: int
    child_count: int
    buffer_offset: int  # The index of its Q-values or cumulative weights in `parameter_buffer`.
    # The next three fields are the `Move` of a MOVE node.
    shoots: float
    aim: float
    spread: float
    captures: int  # Whether the keeper of a STRATEGY node can capture the ball.
    # A POLICY node has `state_count` rows of Q-values, and `observation_kind` selects the row.
    observation_kind: int
    temperature: float
    state_count: int
    tiling_count: int
    feature_count: int
    tiling_offset: int
    grid: Grid


class Call(Record):
    """The address, arguments and return value of a node's function. See user_code/compiler.py."""

    address: int
    side: int
    observer: int  # The side whose view the function receives, or TRUTH.
    memory_index: int  # The function's row of `EpisodeState.memory`.
    parameters: np.ndarray = declare_array(float, limits.MAX_STRATEGY_PARAMETERS)
    return_value: np.ndarray = declare_array(float, limits.MAX_FEATURES)
    tiles: np.ndarray = declare_array(int, limits.MAX_TILINGS)
    # The observation before the step, for a reward function.
    before: np.ndarray = declare_array(float, OBSERVATION_SIZE)
    # The remaining fields serve a user's function, starting with its callback and the arguments.
    callback: int
    state_index: int
    arguments: np.ndarray = declare_array(float, OBSERVATION_SIZE)
    runs_as_python: int
    result_limit: float  # The exclusive upper bound of `return_value[0]`.
    call_count: int
    out_of_area_count: int
    undo_log: int  # The address of the undo log; see jit/guards.py.


class HistoryEntry(Record):
    """The ball at a kick at `time`, and the keeper's pose at one instant before the next kick."""

    time: float
    ball: Pair
    ball_velocity: Pair
    keeper: Pair
    facing: Pair
    keeper_velocity: Pair


class EpisodeState(Record):
    """The mutable state of one episode."""

    time: float  # The time of the latest decision. The next four fields are relative to it.
    elapsed: float
    next_decay_time: float
    reaction_time: float  # When the keeper notices the kick.
    sample_time: float  # When the keeper's pose is added to `history`.
    release_time: float  # Since the start of the episode. Until then the keeper cannot move.
    capture_radius: float  # This episode's capture radius.
    min_distance_squared: float  # From ball to keeper. It is exact only if capture is disabled.
    index: int
    episode: int
    outcome: int
    is_dribbling_straight: int  # Whether the latest dribble was toward the goal's centre.
    is_shot: int
    is_shot_detected: int
    can_capture: int
    frame_count: int
    ball: Pair
    keeper: Pair
    ball_velocity: Pair
    keeper_velocity: Pair  # Updated only with `keeper.acceleration` or `moves_by_cycle`.
    facing: Pair
    shooter_facing: Pair  # Updated only if `shooter.turn_loss` is positive.
    dribble_velocity: Pair  # That of a full dribble toward the goal's centre.
    observed_ball: Pair
    observed_velocity: Pair
    aim_noise: float  # The shot's offset as a fraction of `Move.spread`, from -1 to 1.
    kick_error: Pair  # The cosine and the sine of the shot's angular error.
    key: np.uint64
    sensor_key: np.uint64
    start_stream: np.ndarray = STREAM
    kick_stream: np.ndarray = STREAM
    side_streams: np.ndarray = declare_array(np.uint64, 2, 1)
    # The selections of policies that a user's function calls; see players/lookup.py. Each row
    # starts with its number of entries, which is -1 once the episode has ended.
    held_actions: np.ndarray = declare_array(int, 2, limits.MAX_HELD_ACTIONS + 1)
    memory: np.ndarray = declare_array(float, limits.MAX_STRATEGIES, MEMORY_SIZE)
    # The remaining fields are used only with sensor error. `history` is a ring buffer of kicks.
    observations: np.ndarray = declare_array(float, 2, 5)  # As in `Frame`.
    kick_count: int
    history: np.ndarray = declare_array(HistoryEntry, HISTORY_SIZE)


class Frame(Record):
    """The recorded state at the end of one linear segment of motion."""

    time: float
    decision_time: float  # The time of the decision that the segment belongs to.
    ball_x: float
    ball_y: float
    keeper_x: float
    keeper_y: float
    facing_x: float  # Replays read the heading only from the first frame.
    facing_y: float
    spin: float  # The keeper's angular velocity during the segment.
    # The selected leaf nodes, in a decision's first frame. In other frames, `keeper_node` is 0.
    shooter_node: int
    keeper_node: int
    # By side, the latest time, ball x and y, and keeper x and y that it observed.
    observations: np.ndarray = declare_array(float, 2, 5)


class EngineContext(Struct):
    """The rules, players and buffers that the steps of an episode share."""

    rules: Rules
    nodes: np.ndarray = declare_array(Node)
    calls: np.ndarray = declare_array(Call)  # One for each node.
    # Q-values, tilings, mixture weights and bin edges.
    parameter_buffer: np.ndarray = declare_array(float)
    frames: np.ndarray = declare_array(Frame)  # Empty unless the episode is being recorded.
    episode_states: np.ndarray = declare_array(EpisodeState)
    direct_call: None  # Replaces calls by address in an engine specialized for its players.


class Move(NamedTuple):
    """A shot at a y uniform in aim ± spread, or a dribble `aim` degrees left of the goal.

    For a dribble, a positive `spread` is its maximum length in metres.
    """

    shoots: float
    aim: float
    spread: float


@inline_ir
def get_history_entry(state: EpisodeState, kick_index: int) -> HistoryEntry:
    """Return the entry of the ring buffer for `kick_index`, or for the initial state at -1."""
    return state.history[np.uint64(kick_index + HISTORY_SIZE) % np.uint64(HISTORY_SIZE)]


@inline
def is_compiled(feature: int) -> bool:
    """Return whether the variant that is being compiled includes the optional `feature`."""
    return get_variant() & feature == 0


@inline
def is_recording(context: EngineContext) -> bool:
    """Return whether the episode's frames are being recorded."""
    return is_compiled(RECORDING) and len(context.frames) > 0


_CONTEXT_TYPE = EngineContext.numba_type


@inline
def unpack_context(address: int) -> tuple[EngineContext, np.ndarray]:
    """Return the context at `address`, and its episode states.

    Kernels take the address, because numba's dispatch on the arrays costs more than 100 episodes.
    """
    context = get_struct_at(address, _CONTEXT_TYPE)
    return context, context.episode_states
