"""The inputs and outputs of each sub-environment, and the kernels that step and observe them."""

import numpy as np

from soccer.engine import actions, ball, episode, state, view
from soccer.engine.state import KEEPER, PLAYING, SHOOTER, TRUTH, EngineContext, EpisodeState, Rules
from soccer.jit.decorators import inline, kernel
from soccer.jit.intrinsics import Record, declare_array
from soccer.strategies.box_spaces import decode_move, decode_target, encode_view

FEATURE_COUNT = 7  # The length of the result of `encode_view`.
OPPONENT = -1  # The action of a side that the environment controls.
RESET = -2  # The outcome that requests a new episode.


class Slot(Record):
    """The inputs and outputs of one sub-environment. Its arrays are indexed by side."""

    next_episode: int
    stride: int  # The increment of `next_episode`.
    outcome: int
    key: np.uint64
    actions: np.ndarray = declare_array(int, 2)
    rewards: np.ndarray = declare_array(float, 2)
    states: np.ndarray = declare_array(int, 2)
    features: np.ndarray = declare_array(np.float32, 2, FEATURE_COUNT)


@kernel
def step_slots(
    address: int,
    slots: np.ndarray,
    moves: np.ndarray,
    targets: np.ndarray,
    observes_zones: bool,
    reset_only: bool,
) -> None:
    """Simulate one decision in each slot, or start its next episode if it has an outcome.

    `moves` and `targets` have the shooter's and the keeper's continuous action for each slot, or
    no rows. With `reset_only`, only the slots whose outcome is `RESET` change.
    """
    context, episode_states = state.unpack_context(address)
    rules = context.rules
    full_length = rules.shooter.dribble_speed * rules.shooter.dribble_time
    region = rules.pitch.half_length, rules.keeper_depth, rules.keeper_width
    for index in range(len(slots)):
        episode_state, slot = episode_states[index], slots[index]
        if reset_only and slot.outcome != RESET:
            continue
        if slot.outcome == PLAYING:
            shooter, keeper = _get_node(context, slot, SHOOTER), _get_node(context, slot, KEEPER)
            move, keeper = episode.choose_actions(context, episode_state, shooter, keeper)
            if len(moves):
                move = decode_move(moves[index], rules.pitch.post, full_length)
            if len(targets):
                episode.copy_values(
                    context.calls[keeper].parameters, decode_target(targets[index], *region)
                )
            rewards = episode.step_with_rewards(context, episode_state, move, keeper)
            episode.copy_values(slot.rewards, rewards)
        else:
            episode.reset_episode(rules, episode_state, slot.key, slot.next_episode)
            slot.next_episode += slot.stride
            slot.rewards[SHOOTER] = slot.rewards[KEEPER] = 0.0
        slot.outcome = episode_state.outcome
        for side in range(2):
            if slot.actions[side] == OPPONENT:
                continue
            if not observes_zones:
                _fill_features(rules, episode_state, side, slot.features[side])
            # A state function is not called on a terminal state, where the ball may be out of play.
            elif slot.outcome == PLAYING or context.nodes[side].observation_kind == state.ZONES:
                slot.states[side] = actions.observe_state(context, episode_state, side)


@inline
def _get_node(context: EngineContext, slot: Slot, side: int) -> int:
    """Return the index of the player node that acts for `side`."""
    action = slot.actions[side]
    return side if action == OPPONENT else context.nodes[side].first_child + action


@inline
def _fill_features(rules: Rules, episode_state: EpisodeState, side: int, out: np.ndarray) -> None:
    episode.copy_values(out, encode_view(view.get_view(rules, episode_state, side), rules.min_x))


@kernel
def fill_true_features(address: int, features: np.ndarray) -> None:
    """Fill `features` with the continuous observation of the first episode's true state."""
    context, episode_states = state.unpack_context(address)
    _fill_features(context.rules, episode_states[0], TRUTH, features)


@kernel
def redraw_kick_noise(address: int) -> None:
    """Draw the noise of each episode's shot again, from its current random stream."""
    context, episode_states = state.unpack_context(address)
    for index in range(len(episode_states)):
        ball.draw_kick_noise(context.rules, episode_states[index])
