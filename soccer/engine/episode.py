"""The Markov game of one episode: `reset_episode`, `step_episode` and the reward of a step."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from soccer.engine import ball, cycles, motion, rng, sensors
from soccer.engine import state as codes
from soccer.engine.actions import call_function, resolve_player
from soccer.engine.geometry import EPSILON, Triple, Vector, compute_norm, get_min, set_vector
from soccer.engine.state import (
    EXTENSIONS,
    KEEPER,
    SENSORS,
    SHOOTER,
    EngineContext,
    EpisodeState,
    Move,
    Range,
    Rules,
    is_compiled,
    is_recording,
)
from soccer.jit.decorators import inline
from soccer.jit.subroutines import subroutine

# Rate limit: after BURST_CALL_COUNT calls in a decision, one call per MIN_CALL_INTERVAL seconds.
# It ensures that a strategy with ever shorter moves cannot hang the engine.
MIN_CALL_INTERVAL = 0.01
BURST_CALL_COUNT = 8
# A start position at which touching the ball is a foul is resampled at most this many times.
MAX_START_RETRIES = 100
# In metres. Within this distance of the ball, `start.slack` does not displace the keeper.
SLACK_FREE_DISTANCE = 10.0
# Arbitrary offsets that separate the random streams of an episode.
KICK_STREAM_OFFSET = np.uint64(0x243F6A8885A308D3)
SHOOTER_STREAM_OFFSET = np.uint64(0xA4093822299F31D0)
KEEPER_STREAM_OFFSET = np.uint64(0x452821E638D01377)
SENSOR_KEY_OFFSET = np.uint64(0xBE5466CF34E90C6C)


@partial(subroutine, variant_field="variant", variant_mask=SENSORS | EXTENSIONS)
def reset_episode(rules: Rules, state: EpisodeState, key: np.uint64, episode: int) -> None:
    """Draw the initial `state` under `rules`, as a function of only `key` and `episode`."""
    state.key, state.episode = rng.derive_subkey(key, episode), episode
    start, stream = rules.start, state.start_stream
    stream[0] = state.key
    for _ in range(1 + MAX_START_RETRIES):
        set_vector(state.ball, *_draw_position(start.ball_x, start.ball_y, stream))
        if not ball.is_foul(rules, state):
            break
    set_vector(state.keeper, *_draw_position(start.keeper_x, start.keeper_y, stream))
    if start.faces_either_post:
        set_vector(state.facing, 0.0, math.copysign(1.0, rng.draw_uniform(stream) - 0.5))
    else:
        heading = start.keeper_heading.low + start.keeper_heading.span * rng.draw_uniform(stream)
        set_vector(state.facing, math.cos(math.radians(heading)), math.sin(math.radians(heading)))
    if start.is_aligned:
        _align_keeper(rules, state)
    set_vector(state.keeper_velocity, 0.0, 0.0)
    state.capture_radius = rules.keeper.capture_radius
    if rules.keeper.reach_spread > 0:
        probability = rng.draw_uniform(stream) + 2.0**-54
        logit = math.log(probability) - math.log1p(-probability)
        state.capture_radius = max(0.0, state.capture_radius + rules.keeper.reach_spread * logit)
    state.kick_stream[0] = state.key + KICK_STREAM_OFFSET
    ball.draw_kick_noise(rules, state)
    state.side_streams[SHOOTER, 0] = state.key + SHOOTER_STREAM_OFFSET
    state.side_streams[KEEPER, 0] = state.key + KEEPER_STREAM_OFFSET
    state.sensor_key, state.is_shot = state.key + SENSOR_KEY_OFFSET, False
    state.release_time, state.sample_time = start.keeper_delay, math.inf
    state.time, state.elapsed, state.min_distance_squared = 0.0, 0.0, math.inf
    state.outcome, state.frame_count, state.is_dribbling_straight = codes.PLAYING, 0, False
    state.held_actions[codes.EPISODE_HOLD, 0] = 0
    for row in range(rules.memory_count):
        for column in range(codes.MEMORY_SIZE):
            state.memory[row, column] = 0.0
    begin_decision(rules, state)
    if rules.shooter.turn_loss > 0:
        velocity, speed = state.dribble_velocity, rules.shooter.dribble_speed
        set_vector(state.shooter_facing, velocity.x / speed, velocity.y / speed)


@inline
def place_bodies(rules: Rules, state: EpisodeState, position: Vector, pose: Triple) -> None:
    """Move the ball of a new episode to `position`, and the keeper to `pose`: x, y and radians."""
    set_vector(state.ball, *position)
    set_vector(state.keeper, pose[0], pose[1])
    set_vector(state.facing, math.cos(pose[2]), math.sin(pose[2]))
    begin_decision(rules, state)


@inline
def _draw_position(x: Range, y: Range, stream: np.ndarray) -> tuple[float, float]:
    """Return a uniform sample from the rectangle with the ranges `x` and `y`."""
    return x.low + x.span * rng.draw_uniform(stream), y.low + y.span * rng.draw_uniform(stream)


@inline
def _align_keeper(rules: Rules, state: EpisodeState) -> None:
    """Put the keeper on the line from ball to pivot, within the posts, facing the ball's side."""
    pivot_x = rules.pitch.half_length + rules.start.pivot
    y = state.ball.y * (pivot_x - state.keeper.x) / (pivot_x - state.ball.x)
    offset = get_min(abs(y), rules.pitch.post)
    distance = compute_norm(state.ball.x - state.keeper.x, abs(state.ball.y) - offset)
    error = rules.start.slack * max(distance - SLACK_FREE_DISTANCE * rules.pitch.scale, 0.0)
    state.keeper.y = math.copysign(max(offset - error, 0.0), y)
    if rules.start.faces_either_post:
        state.facing.y = math.copysign(1.0, state.ball.y)


@inline
def choose_actions(
    context: EngineContext, state: EpisodeState, shooter: int, keeper: int
) -> tuple[Move, int]:
    """Return the actions of the player nodes `shooter` and `keeper`, each from its own view.

    The keeper's action is the node of the strategy that steers it until the next decision.
    """
    shooter_node = resolve_player(context, state, shooter, SHOOTER)
    move = get_shooter_move(context, state, shooter_node)
    keeper_node = resolve_player(context, state, keeper, KEEPER)
    if is_recording(context) and state.frame_count < len(context.frames):
        frame = context.frames[state.frame_count]
        frame.shooter_node, frame.keeper_node = shooter_node, keeper_node
    return move, keeper_node


@partial(subroutine, variant_field="rules.variant", variant_mask=codes.ALL_FEATURES)
def step_episode(context: EngineContext, state: EpisodeState, move: Move, keeper_node: int) -> int:
    """Advance `state` by one decision with both actions. Return the outcome code or PLAYING."""
    rules = context.rules
    if is_recording(context):
        sensors.record_observation(rules, state, SHOOTER)
    if move.shoots:
        kick = ball.start_shot(rules, state, move)
    elif move.aim != 0 or move.spread != 0:
        kick = ball.start_dribble(rules, state, move.aim, move.spread)
    else:  # Constants remove the data dependency on `move`, which allows speculative execution.
        move, kick = Move(0.0, 0.0, 0.0), ball.start_dribble(rules, state, 0.0, 0.0)
    outcome = simulate_keeper(context, state, keeper_node, move, kick)
    if outcome == codes.PLAYING:
        begin_decision(rules, state)
    else:
        sensors.reveal_kick(state, move.shoots != 0)
        state.held_actions[codes.DECISION_HOLD, 0] = state.held_actions[codes.EPISODE_HOLD, 0] = -1
    return outcome


@inline
def begin_decision(rules: Rules, state: EpisodeState) -> None:
    """Prepare `state` for a decision at the ball's current position."""
    if not state.is_dribbling_straight:
        dx, dy = rules.pitch.half_length - state.ball.x, -state.ball.y
        scale = rules.shooter.dribble_speed / compute_norm(dx, dy)
        set_vector(state.dribble_velocity, dx * scale, dy * scale)
    state.next_decay_time, state.held_actions[codes.DECISION_HOLD, 0] = math.inf, 0
    if is_compiled(SENSORS) and rules.has_delay and state.time == 0:
        sensors.reset_history(state)
    sensors.hide_kick(state)


@inline
def get_shooter_move(context: EngineContext, state: EpisodeState, index: int) -> Move:
    """Return the fixed move of node `index`, or the move that its function returns."""
    node = context.nodes[np.uint64(index)]
    if node.kind == codes.MOVE:
        return Move(node.shoots, node.aim, node.spread)
    return Move(*call_function(context, state, index))


@inline
def simulate_keeper(
    context: EngineContext, state: EpisodeState, index: int, move: Move, kick: ball.Kick
) -> int:
    """Run the keeper strategy at node `index` for the duration of `kick`. Return the outcome."""
    duration, outcome = kick
    if is_compiled(SENSORS) and context.rules.has_delay:
        sensors.record_kick(context.rules, state)
    state.can_capture = context.nodes[np.uint64(index)].captures if state.capture_radius > 0 else 0
    if outcome == codes.MISS:
        # The keeper cannot change this outcome, so it is simulated only to record frames.
        duration = _compute_miss_duration(context.rules, state) if is_recording(context) else -1.0
        state.can_capture = False
    if duration >= 0 and _run_strategy(context, state, index, move, duration):
        outcome = codes.SAVE if move.shoots else codes.TACKLE
    state.time, state.elapsed, state.outcome = state.time + state.elapsed, 0.0, outcome
    return outcome


@inline
def _run_strategy(
    context: EngineContext, state: EpisodeState, index: int, move: Move, duration: float
) -> bool:
    """Alternate strategy calls and motion for `duration`. Return whether the ball is captured."""
    rules = context.rules
    reaction_time = _compute_reaction_time(rules, state) + rules.sensors[KEEPER].delay
    interrupt_time = reaction_time if move.shoots or move.aim != 0 or move.spread else math.inf
    state.reaction_time = reaction_time
    next_call_time = -BURST_CALL_COUNT * MIN_CALL_INTERVAL
    while True:
        deadline = duration
        if state.elapsed >= reaction_time:
            sensors.reveal_kick(state, move.shoots != 0)
        else:
            deadline = get_min(interrupt_time, duration)
        if is_recording(context):
            sensors.record_observation(rules, state, KEEPER)
        x, y, timeout = call_function(context, state, index)
        hold_time = state.release_time - state.time - state.elapsed
        if is_compiled(EXTENSIONS) and state.release_time > 0 and hold_time > EPSILON:
            x, y, timeout = state.keeper.x, state.keeper.y, hold_time
        if is_compiled(EXTENSIONS) and rules.keeper.look_interval > 0 and not move.shoots:
            timeout = get_min(timeout, rules.keeper.look_interval)
        next_call_time += MIN_CALL_INTERVAL
        end_time = max(state.elapsed + max(timeout, 0.0), next_call_time)
        if is_compiled(EXTENSIONS) and rules.keeper.moves_by_cycle:
            # A new plan takes effect only in the next cycle, so it needs no interrupt.
            if cycles.move_by_cycle(context, state, (x, y), duration):
                return True
        elif motion.move_keeper(context, state, (x, y), get_min(end_time, deadline)):
            return True
        end_time = get_min(next_call_time, deadline)
        if state.elapsed < next_call_time and motion.hold_position(context, state, end_time):
            return True
        if state.elapsed >= duration:
            return False


@inline
def _compute_reaction_time(rules: Rules, state: EpisodeState) -> float:
    """Return `reaction_time`, plus up to `blind_time` if the keeper faces away from the ball."""
    if not is_compiled(EXTENSIONS) or rules.keeper.blind_time == 0:
        return rules.keeper.reaction_time
    x, y = state.keeper.x - state.ball.x, state.keeper.y - state.ball.y
    cos = (x * state.facing.x + y * state.facing.y) / (compute_norm(x, y) + EPSILON)
    return rules.keeper.reaction_time + rules.keeper.blind_time * max(cos, 0.0)


@inline
def _compute_miss_duration(rules: Rules, state: EpisodeState) -> float:
    """Return the time until the ball leaves the half field, or else slows to 5% of its speed."""
    vx, vy, decay = state.ball_velocity.x, state.ball_velocity.y, rules.ball.decay
    speed, exit_time = compute_norm(vx, vy), ball.compute_exit_time(rules, state, vx, vy)
    time = ball.compute_flight_time(speed * exit_time, speed, decay)
    return time if time < math.inf else motion.DECAY_PERIOD * math.log(0.05) / math.log(decay)


class Outcome(NamedTuple):
    """The result of one decision, as passed to a reward function.

    All attributes are False unless the decision ends the episode.

    Attributes:
        goal: The shot crossed the goal line between the posts.
        save: The keeper captured a shot that was on target.
        miss: The shot was off target, or stopped before the goal line.
        tackle: The keeper captured the ball during a dribble.
        no_shot: The time limit expired, a dribble left the half field, or the shooter fouled.
        success: The side that receives the reward won the episode.
        failure: The side that receives the reward lost the episode.
        ended: The episode reached a terminal state.
    """

    goal: bool
    save: bool
    miss: bool
    tackle: bool
    no_shot: bool
    success: bool
    failure: bool
    ended: bool

    def __eq__(self, other: Any) -> bool:
        """Compare as a tuple. Raise TypeError for a string, which would never be equal."""
        if isinstance(other, str):
            raise TypeError(f"outcome cannot equal the string {other!r}. Write outcome.{other}")
        return tuple(self) == other


@inline
def is_success(side: int, outcome: int) -> bool:
    """Return whether `side` wins an episode that ends with the code `outcome`."""
    return (outcome == codes.GOAL) != (side == KEEPER)


@inline
def build_outcome(side: int, code: int) -> Outcome:
    """Return the `Outcome` of an outcome code, from the perspective of `side`."""
    ended, won = code != codes.PLAYING, is_success(side, code)
    goal, save, miss = code == codes.GOAL, code == codes.SAVE, code == codes.MISS
    tackle, no_shot = code == codes.TACKLE, code == codes.NO_SHOT
    return Outcome(goal, save, miss, tackle, no_shot, ended and won, ended and not won, ended)


@inline
def step_with_rewards(
    context: EngineContext, state: EpisodeState, move: Move, keeper_node: int
) -> tuple[float, float]:
    """Call `step_episode`, and return the rewards of the shooter and of the keeper.

    A reward function defines one side's reward, and the other side receives its negative.
    """
    rules, index = context.rules, context.rules.reward_node
    if index:
        copy_values(context.calls[index].before, sensors.get_observation(rules, state, codes.TRUTH))
    outcome = step_episode(context, state, move, keeper_node)
    if index:
        reward = call_function(context, state, index)[0]
        return (reward, -reward) if context.calls[index].side == SHOOTER else (-reward, reward)
    return rules.rewards[SHOOTER, outcome], rules.rewards[KEEPER, outcome]


@inline
def copy_values(array: np.ndarray, values: Any) -> None:
    """Copy the sequence `values` to the start of `array`, without allocating."""
    for index in range(len(values)):
        array[index] = values[index]
