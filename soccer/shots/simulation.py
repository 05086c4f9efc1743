"""Compute the goal probability of each shot by simulating it against a keeper.

Each row is expanded into equally likely trials over the variables that it does not determine:
the noise in the direction, the keeper's heading, and the keeper's random draws. Angles are in
radians, except in `columns`, where they are in degrees.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtr, ndtri

from soccer.engine import actions, ball, episode, state
from soccer.engine.geometry import EPSILON, set_vector
from soccer.engine.motion import advance_time
from soccer.jit.decorators import inline, kernel
from soccer.jit.intrinsics import Record
from soccer.players.models import Strategy
from soccer.rules.parameters import Parameters
from soccer.shots.reader import POSITIONS, VELOCITY, Columns
from soccer.simulation.setup import Setup
from soccer.simulation.simulator import Simulator
from soccer.simulation.workers import generate_batches

HEADING_COUNT = 16
MAX_BATCH_TRIALS = 50_000


class Sampling(NamedTuple):
    """The trial counts for one row: noisy directions per heading, and the total if stochastic."""

    direction_count: int = 64
    draw_count: int = 1_024


class Trial(Record):
    """One fully determined realisation of a recorded shot."""

    ball_x: float
    ball_y: float
    keeper_x: float
    keeper_y: float
    keeper_vx: float
    keeper_vy: float
    heading: float
    speed: float
    speed_noise: float  # It is 0 if the speed was recorded.
    direction: float
    key: np.uint64


def compute_goal_probabilities(columns: Columns, setup: Setup, sampling: Sampling) -> np.ndarray:
    """Return the goal probability of each row, which does not depend on any other row."""
    if "goal_width" not in columns:
        return _simulate_rows(columns, setup, sampling)
    probabilities = np.empty(len(columns["goal_width"]))
    for width in np.unique(columns["goal_width"]):
        mask = columns["goal_width"] == width
        width_setup = apply_settings(setup, {"pitch.goal_width": width.item()})
        probabilities[mask] = _simulate_rows(select_rows(columns, mask), width_setup, sampling)
    return probabilities


def compute_lower_bounds(columns: Columns, parameters: Parameters) -> np.ndarray:
    """Return the goal probability of each row if the ball passes through the keeper's centre."""
    return _sample_directions(columns, parameters, 0)[1] * _compute_pass_probability(0, parameters)


def apply_settings(setup: Setup, settings: dict[str, float]) -> Setup:
    return replace(setup, parameters=setup.parameters.changed(settings))


def select_rows(columns: Columns, index: np.ndarray | slice) -> Columns:
    return {name: values[index] for name, values in columns.items()}


def get_post_y(columns: Columns, parameters: Parameters) -> float | np.ndarray:
    """Return the y coordinate of the left post for each row."""
    return columns.get("goal_width", parameters.pitch.goal_width) / 2


def compute_bearing(columns: Columns, x: float, y: float | np.ndarray) -> np.ndarray:
    """Return the direction from the ball of each row to the point (`x`, `y`)."""
    return np.arctan2(y - columns["ball_y"], x - columns["ball_x"])


def compute_post_bearings(columns: Columns, parameters: Parameters) -> list[np.ndarray]:
    """Return each row's bounds, right and left, of the directions that are on target.

    At a bound, the ball's path clears that post by `ball.radius`. They are equal if none does.
    """
    goal_x, radius, bearings = parameters.pitch.half_length, parameters.ball.radius, []
    for sign in (-1, 1):
        post_y = sign * get_post_y(columns, parameters)
        bearing = compute_bearing(columns, goal_x, post_y)
        if radius:
            distance = np.hypot(goal_x - columns["ball_x"], post_y - columns["ball_y"])
            bearing -= sign * np.arcsin(np.minimum(radius / distance, 1))
        bearings.append(bearing)
    return [bearings[0], np.maximum(*bearings)]


def compute_aim_bearing(columns: Columns, parameters: Parameters) -> np.ndarray:
    """Return the direction to `aim_y`, measured `shots.aim_depth` behind the goal line."""
    aim_x = parameters.pitch.half_length + parameters.shots.aim_depth
    return compute_bearing(columns, aim_x, columns["aim_y"])


def wrap_angle(angle: np.ndarray) -> np.ndarray:
    return angle - math.tau * np.round(angle / math.tau)


def is_stochastic(simulator: Simulator) -> bool:
    """Return whether the keeper's source or a rule draws random numbers, or probe shots vary."""
    parameters, grid = simulator.setup.parameters, np.linspace(-0.9, 0.9, 200)
    has_random_rule = parameters.keeper.tackle_threshold or parameters.ball.speed_noise
    if has_random_rule or not isinstance(simulator.setup.keeper, Strategy):
        return True
    translation = simulator.callbacks[0].translation if simulator.callbacks else None
    if translation and translation.names & {"random", "normal"}:
        return True
    goal_x, post_y = parameters.pitch.half_length, parameters.pitch.post
    probes = {"ball_x": goal_x * (0.7 + grid / 4), "ball_y": 2 * post_y * np.sin(99 * grid)}
    probes |= {"keeper_x": np.full(200, goal_x), "keeper_y": post_y * np.cos(77 * grid)}
    probes |= {"aim_y": post_y * grid, "keeper_heading": 180 * np.sin(55 * grid)}
    distances = _run_trials(simulator, _build_trials(probes, parameters, (1, 1, 4))[0])
    return bool((distances != distances[:, :1]).any())


def _simulate_rows(columns: Columns, setup: Setup, sampling: Sampling) -> np.ndarray:
    """Return the goal probabilities of rows that all have the goal width of `setup`."""
    parameters, simulator = setup.parameters, Simulator(setup)
    direction_count = sampling.direction_count if _compute_noise_std(columns, parameters) else 1
    heading_count = 1 if "keeper_heading" in columns else len(_list_headings(parameters))
    draw_count = sampling.draw_count if sampling.draw_count > 1 and is_stochastic(simulator) else 1
    shape = direction_count, heading_count, max(1, draw_count // (direction_count * heading_count))
    probabilities = np.empty(len(columns["ball_x"]))
    batch_size = max(1, MAX_BATCH_TRIALS // math.prod(shape))
    for start in range(0, len(probabilities), batch_size):
        batch = slice(start, start + batch_size)
        trials, on_target = _build_trials(select_rows(columns, batch), parameters, shape)
        uncaptured = _compute_pass_probability(_run_trials(simulator, trials), parameters)
        probabilities[batch] = on_target * uncaptured.mean(axis=1)
    return probabilities


def _compute_pass_probability(distance: Any, parameters: Parameters) -> Any:
    """Return the probability that the keeper's reach, which is logistic, is below `distance`."""
    margin, spread = distance - parameters.keeper.capture_radius, parameters.keeper.reach_spread
    return expit(margin / spread) if spread else margin > 0


def _build_trials(
    columns: Columns, parameters: Parameters, shape: tuple[int, int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return trials by row, direction, heading and repetition, and each row's probability mass.

    Noisy directions are sampled only between the posts, so the mass is that of being on target.
    """
    trials = np.zeros((len(columns["ball_x"]), *shape), Trial)
    rows = {name: values[:, None, None, None] for name, values in columns.items()}
    for name in (*POSITIONS, *VELOCITY):
        trials[name] = rows.get(name, 0)
    trials["speed"] = rows.get("ball_speed", parameters.ball.speed)
    trials["speed_noise"] = 0 if "ball_speed" in columns else parameters.ball.speed_noise
    trials["heading"] = np.radians(rows.get("keeper_heading", _list_headings(parameters)[:, None]))
    # Each heading gets different quantiles, which refines the grid without more trials.
    directions, on_target = _sample_directions(columns, parameters, shape[0] * shape[1])
    trials["direction"] = directions.reshape(len(trials), shape[0], -1, 1)
    # Each row is seeded from its own values, so that the rows' sampling errors are uncorrelated.
    seeds = rows["ball_x"] + np.pi * rows["ball_y"] + np.sqrt(2) * rows["keeper_y"]
    offsets = np.arange(math.prod(shape), dtype=np.uint64).reshape(shape)
    trials["key"] = seeds.view(np.uint64) + offsets
    return trials, on_target


def _sample_directions(
    columns: Columns, parameters: Parameters, quantile_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced quantiles of the on-target directions, and their total probability."""
    if "ball_direction" in columns:
        mean = wrap_angle(np.radians(columns["ball_direction"]))
    else:
        mean = compute_aim_bearing(columns, parameters)
    if not (std := _compute_noise_std(columns, parameters)):
        return mean[:, None], np.ones(len(mean))
    right, left = (ndtr((post - mean) / std) for post in compute_post_bearings(columns, parameters))
    quantiles = right[:, None] + (left - right)[:, None] * _compute_midpoints(quantile_count)
    return mean[:, None] + std * ndtri(quantiles.clip(1e-15, 1 - 1e-15)), left - right


def _compute_noise_std(columns: Columns, parameters: Parameters) -> float:
    kick_noise = 0.0 if "ball_direction" in columns else parameters.shooter.kick_noise
    return np.radians(np.hypot(kick_noise, parameters.ball.drift))


def _list_headings(parameters: Parameters) -> np.ndarray:
    """Return equally likely keeper headings at the start of an episode, in degrees."""
    if parameters.start.keeper_heading is None:
        return np.array([-90.0, 90.0])
    low, high = parameters.get_start_regions()["keeper_heading"]
    return low + (high - low) * _compute_midpoints(HEADING_COUNT if high > low else 1)


def _compute_midpoints(interval_count: int) -> np.ndarray:
    return (np.arange(interval_count) + 0.5) / interval_count


def _run_trials(simulator: Simulator, trials: np.ndarray) -> np.ndarray:
    """Return the reach that a save needs in each trial, with one row per shot."""
    flat_trials, distances = trials.ravel(), np.empty(trials.size)
    with simulator.activate_run(flat_trials["key"][0]):
        for start, stop in generate_batches(0, trials.size):
            _simulate_trials(simulator.address, flat_trials[start:stop], distances[start:stop])
    return distances.reshape(len(trials), -1)


@kernel
def _simulate_trials(address: int, trials: np.ndarray, distances: np.ndarray) -> None:
    """Write the reach that a save needs in each trial, or -inf if no reach lets the shot score."""
    context, episode_states = state.unpack_context(address)
    episode_state = episode_states[0]
    for index in range(len(trials)):
        for samples_reach in (False, True):
            outcome, captures = _play_trial(context, episode_state, trials[index], samples_reach)
            # After a failed tackle, the minimum distance includes cycles that allow no capture.
            if episode_state.release_time == 0:
                break
        if outcome == state.MISS:
            distances[index] = -math.inf
        elif samples_reach or not captures:
            distances[index] = math.inf if outcome == state.GOAL else -math.inf
        elif outcome == state.SAVE:  # A tackle succeeds with any positive reach.
            distances[index] = 0.0
        else:
            distances[index] = math.sqrt(episode_state.min_distance_squared)


@inline
def _play_trial(
    context: state.EngineContext,
    episode_state: state.EpisodeState,
    trial: Trial,
    samples_reach: bool,
) -> tuple[int, int]:
    """Return the outcome code of `trial`, and whether its keeper is one that captures the ball."""
    rules, pose = context.rules, (trial.keeper_x, trial.keeper_y, trial.heading)
    episode.reset_episode(rules, episode_state, trial.key, 0)
    episode.place_bodies(rules, episode_state, (trial.ball_x, trial.ball_y), pose)
    rules.ball.speed, episode_state.release_time = trial.speed, 0.0
    if not samples_reach:
        # Without captures, one flight gives the result for every reach. Lunges need one above 0.
        lunges = rules.keeper.tackle_threshold > 0 or rules.keeper.moves_by_cycle != 0
        episode_state.capture_radius = EPSILON if lunges else 0.0
    node = actions.resolve_player(context, episode_state, state.KEEPER, state.KEEPER)
    dx, dy = math.cos(trial.direction), math.sin(trial.direction)
    factor = ball.draw_speed_factor(episode_state, trial.speed_noise) if trial.speed_noise else 1.0
    kick = ball.launch_shot(rules, episode_state, dx, dy, trial.speed * factor)
    if trial.keeper_vx != 0 or trial.keeper_vy != 0:
        # A keeper that is moving at the kick keeps its velocity until it can react.
        episode_state.can_capture = False
        duration = min(rules.keeper.reaction_time, kick[0])
        advance_time(context, episode_state, (trial.keeper_vx, trial.keeper_vy, 0.0), duration)
        if rules.keeper.acceleration > 0 or rules.keeper.moves_by_cycle:
            set_vector(episode_state.keeper_velocity, trial.keeper_vx, trial.keeper_vy)
    outcome = episode.simulate_keeper(context, episode_state, node, state.Move(1.0, 0.0, 0.0), kick)
    return outcome, context.nodes[node].captures
