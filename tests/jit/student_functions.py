"""Model-written player and learner functions in the style of undergraduate code."""

import functools
import math
import random
from collections import defaultdict, deque, namedtuple
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import NamedTuple

import numpy as np

from soccer.learning.updates import learn
from soccer.strategies.keepers import cut_off

Vector = namedtuple("Vector", "x y")


class Candidate(NamedTuple):
    score: float
    y: float
    spread: float = 0.0


class Phase(IntEnum):
    WAIT = 0
    ADVANCE = 1
    DIVE = 2


class Side(Enum):
    LEFT = auto()
    RIGHT = auto()


@dataclass(frozen=True)
class KeeperConfig:
    depth: float = 4
    gain: float = 0.35


@dataclass
class Target:
    y: float
    clearance: float


CONFIG = KeeperConfig(depth=5)
DISTANCE_KNOTS = np.array([0, 10, 20, 40])
DEPTH_KNOTS = np.array([1.0, 6.0, 9.0, 3.0])
DEPTH_TABLE = [(10, 2), (20, 5.5), (35, 8), (100, 1)]
AIMS = (-6, -3.5, 0, 3.5, 6)
DISTANCE_EDGES = [5, 10, 15, 22, 30]
WEIGHTS = np.array([[0.4, -0.2, 0.1], [-0.3, 0.5, 0.2], [0.1, 0.1, -0.6]])
ZONE_BONUS = np.arange(12).reshape(4, 3)
OUTCOME_REWARDS = {"goal": 1, "save": -0.5, "miss": -1, "tackle": -2, "no_shot": -1}
STATE_INDICES = {}
VISIT_COUNTS = defaultdict(int)
REPLAY_BUFFER = deque(maxlen=200)


def clamp_value(value, low, high):
    return max(low, min(high, value))


def get_goal_distance(view):
    return math.dist((view.ball.x, view.ball.y), (view.pitch.half_length, 0))


# Keepers


def follow_phase(view, trigger=18):
    phase = Phase.WAIT
    if view.shot:
        phase = Phase.DIVE
    elif get_goal_distance(view) < trigger:
        phase = Phase.ADVANCE
    match phase:
        case Phase.WAIT:
            return view.pitch.half_length, 0
        case Phase.ADVANCE:
            return view.ball.x + 3, view.ball.y * 0.8, 0.1
        case _:
            return cut_off(view)


def interpolate_depth(view):
    depth = np.interp(get_goal_distance(view), DISTANCE_KNOTS, DEPTH_KNOTS)
    goal = np.array([view.pitch.half_length, 0])
    direction = np.array([view.ball.x, view.ball.y]) - goal
    direction /= np.sqrt((direction * direction).sum())
    goal += direction * depth
    return goal[0], np.clip(goal[1], -6, 6)


def predict_crossing(view):
    try:
        seconds = (view.keeper.x - view.ball.x) / view.ball_velocity.x
        slope = 1 / view.ball_velocity.y
        y = view.ball.y + seconds / slope
    except ZeroDivisionError:
        y = 0
    return view.pitch.half_length - 1, clamp_value(y, -view.pitch.post, view.pitch.post)


def look_up_depth(view):
    for limit, depth in DEPTH_TABLE:
        if get_goal_distance(view) < limit:
            target = Vector(view.pitch.half_length - depth, view.ball.y // 3)
            break
    return cut_off(view) if view.shot else target


def smooth_ball_position(view, rate=0.3, use_derivative=True):
    memory = view.memory
    memory[0] += 1
    error = view.ball.y - memory[1]
    memory[1] += rate * error
    memory[2], memory[3] = error, memory[2]
    y = memory[1] / 3 + use_derivative * (memory[2] - memory[3]) / memory[0]
    return view.pitch.half_length - CONFIG.depth, round(y) + view.normal() * CONFIG.gain


def scan_trajectory(view):
    if not view.shot:
        return 50, view.ball.y / 4
    points = [
        (view.ball.x + view.ball_velocity.x * i / 10, view.ball.y + view.ball_velocity.y * i / 10)
        for i in range(1, 15)
    ]
    margins = [i / 10 - view.time_to(x, y) for i, (x, y) in enumerate(points, 1)]
    return points[margins.index(max(margins))]


def create_keeper(depth, gain):
    def track_ball(view):
        if view.shot:
            return cut_off(view)
        return view.pitch.half_length - depth, gain * view.ball.y

    return track_ball


track_with_closure = create_keeper(7, 0.25)


@functools.cache
def compute_arc_point(angle):
    return 52.5 - 6 * math.cos(math.radians(angle)), 6 * math.sin(math.radians(angle))


def follow_cached_arc(view):
    return compute_arc_point(round(math.degrees(math.atan2(view.ball.y, 52.5 - view.ball.x))))


# Shooters


def select_widest_gap(view, distance=16):
    if get_goal_distance(view) > distance:
        return view.dribble()
    best = Candidate(-1, 0)
    for y in AIMS:
        score = abs(y - view.keeper.y) - 0.1 * abs(y - view.ball.y)
        if score > best.score:
            best = Candidate(score, y, spread=0.5)
    return view.shoot(best.y, best.spread)


def count_shot_votes(view):
    votes = (get_goal_distance(view) < 18) + (abs(view.keeper.y) > 3) + (view.time > 4)
    votes += abs(view.ball.y) < 8
    if votes >= 3 or get_goal_distance(view) < 8:
        return view.shoot((-1) ** (view.keeper.y > 0) * 5.5)
    return view.dribble(20 * (-1) ** int(view.time * 2))


def evaluate_linear_network(view):
    inputs = np.array([get_goal_distance(view) / 20, view.keeper.y / 7, 1])
    scores = np.zeros(3)
    for row in range(WEIGHTS.shape[0]):
        scores[row] = (WEIGHTS[row, :] * inputs).sum()
    scores = np.maximum(scores, 0)
    match int(scores.argmax()):
        case 0 if get_goal_distance(view) > 12:
            return view.dribble()
        case 0 | 1:
            return view.shoot(-5)
        case _:
            return view.shoot(5)


def sample_shot_probability(view, midpoint=15, steepness=20.0):
    try:
        probability = 1 / (1 + math.exp(steepness * (get_goal_distance(view) - midpoint)))
    except OverflowError:
        probability = 0
    aim = None
    if view.random() < probability:
        aim = math.copysign(view.pitch.post - 1, -view.keeper.y)
    return view.dribble() if aim is None else view.shoot(aim)


def check_open_lanes(view):
    blocked = [view.time_to(view.pitch.half_length, y) < get_goal_distance(view) / 25 for y in AIMS]
    if all(blocked) and view.ball.x < 45:
        return view.dribble()
    open_count = len(AIMS) - sum(blocked)
    return view.shoot(AIMS[blocked.index(False)] if open_count else 0)


def rank_targets(view):
    targets = [Target(y, abs(y - view.keeper.y)) for y in AIMS]
    targets.sort(key=lambda target: target.clearance, reverse=True)
    return view.shoot(targets[0].y) if get_goal_distance(view) < 14 else view.dribble()


def choose_random_side(view):
    if get_goal_distance(view) > 15:
        return view.dribble(random.uniform(-10, 10))
    match random.choice(list(Side)):
        case Side.LEFT:
            return view.shoot(5 + np.random.rand())
        case Side.RIGHT:
            return view.shoot(-5)


# States


def count_distance_edges(view):
    ring = sum(get_goal_distance(view) > edge for edge in DISTANCE_EDGES)
    return ring * 3 + (view.keeper.y > -2) + (view.keeper.y > 2)


def pack_state_bits(view):
    state = int(view.ball.y > 0) | int(view.keeper.y > 0) << 1
    state |= min(int(get_goal_distance(view) // 6), 7) << 2
    return state ^ (view.facing.y > 0)


def compute_float_cell(view, size=7.5):
    column, remainder = divmod(view.ball.x, size)
    return column * 20 + (view.ball.y + 34) // size * 2 + (remainder > size / 2)


def find_nearest_knot(view):
    index = np.argmin(np.abs(DISTANCE_KNOTS - get_goal_distance(view)))
    return index * 6 + int(np.sign(view.keeper.y) + 1) * 2 + int(view.heading % 360 > 180)


def register_state_key(view):
    key = (round(get_goal_distance(view) / 5), "left" if view.keeper.y > 0 else "right")
    return STATE_INDICES.setdefault(key, len(STATE_INDICES))


# Features


def get_polar_features(view):
    dx, dy = view.pitch.half_length - view.ball.x, -view.ball.y
    return (dx**2 + dy**2) ** 0.5, math.atan2(dy, dx), view.keeper.y > 0, int(view.time)


def get_scaled_features(view):
    values = np.array([view.ball.x, view.ball.y, view.keeper.y])
    values -= np.array([26, 0, 0])
    values /= np.array([26, 34, 7])
    values[1:] *= np.sign(values[1])
    return values[0], values[1], values[2], values.mean()


def get_motion_features(view):
    keeper_x, keeper_y = view.keeper
    change = keeper_y - view.memory[0]
    view.memory[0] = keeper_y
    return math.log1p(get_goal_distance(view)), change, keeper_x - view.ball.x, keeper_y


def get_rounded_features(view):
    return tuple(round(value, 1) for value in (*view.ball, view.keeper.y))


# Rewards


def shape_by_potential(before, after, outcome, weight=0.01):
    potential = 0 if outcome.ended else -get_goal_distance(after)
    return outcome.success - outcome.failure + weight * (potential + get_goal_distance(before))


def match_outcome(before, after, outcome):
    match (outcome.goal, outcome.ended):
        case (True, _):
            return 10
        case (False, True):
            return -2.5 - 5 * outcome.miss
        case _:
            return -0.1 * (after.time - before.time)


def add_zone_bonus(before, after, outcome):
    row = min(int(before.ball.x / 14), 3)
    column = int(before.ball.y > -10) + int(before.ball.y > 10)
    return ZONE_BONUS[row][column] / 10 * outcome.goal - (outcome.save or outcome.tackle)


def reward_goal_rate(before, after, outcome):
    if not outcome.ended:
        return False
    try:
        return outcome.goal / before.time
    except ZeroDivisionError:
        return outcome.goal * 3


def look_up_reward(before, after, outcome):
    return sum(value for name, value in OUTCOME_REWARDS.items() if getattr(outcome, name))


# Action selection


def choose_upper_bound(agent, state, scale=1.4):
    visits = agent.visits[state]
    scores = agent.q[state] + scale * np.sqrt(math.log(visits.sum() + 2) / visits)
    return np.argmax(scores)


def choose_scalar_bound(agent, state):
    best_action, best_score = 0, -math.inf
    for action in range(len(agent.q[state])):
        try:
            score = agent.q[state, action] + 1 / int(agent.visits[state, action])
        except ZeroDivisionError:
            score = float("inf")
        if score > best_score:
            best_action, best_score = action, score
    return best_action


def choose_softmax(agent, state, temperature=0.2):
    weights = [math.exp((value - agent.q[state].max()) / temperature) for value in agent.q[state]]
    threshold = agent.random() * sum(weights)
    for action, weight in enumerate(weights):
        threshold -= weight
        if threshold <= 0:
            return action
    return -1 % len(weights)


def choose_perturbed_value(agent, state):
    values = agent.q[state].copy()
    values += np.array([agent.normal() for _ in range(values.size)]) / (1 + agent.visits[state])
    if agent.random() < max(0.01, 0.995**agent.episode):
        return agent.randrange(agent.q.shape[1])
    return agent.greedy(values)


def choose_least_counted(agent, state):
    actions = range(agent.q.shape[1])
    action = max(actions, key=lambda a: agent.q[state, a] + 1 / (1 + VISIT_COUNTS[state, a]))
    VISIT_COUNTS[state, action] += 1
    return action


# Updates


def update_with_traces(agent, step, decay=0.8):
    state, action, reward, discount, next_state = step
    traces = agent.memory[:, :, 0]
    error = reward + discount * np.max(agent.q[next_state]) - agent.q[state, action]
    traces[state, action] += 1
    agent.q[:] += 0.1 * error * traces
    traces *= discount * decay


def update_sarsa_traces(agent, step, next_action):
    error = step.reward + step.discount * agent.q[step.next_state][next_action]
    error -= agent.q[step.state][step.action]
    agent.memory[step.state, step.action, 1] = 1
    for state in range(len(agent.q) - 1):
        for action in range(agent.q.shape[1]):
            if agent.memory[state, action, 1] > 1e-3:
                agent.q[state, action] += agent.alpha * error * agent.memory[state, action, 1]
            agent.memory[state, action, 1] *= 0.7 * (step.discount > 0)


def update_with_adam(agent, step, beta=0.9):
    moments = agent.memory[step.state, step.action]
    count = agent.visits[step.state, step.action]
    target = step.reward + step.discount * max(agent.q[step.next_state])
    error = target - agent.q[step.state, step.action]
    moments[0] = beta * moments[0] + (1 - beta) * error
    moments[1] = 0.999 * moments[1] + 0.001 * error**2
    denominator = math.sqrt(moments[1] / (1 - 0.999**count)) + 1e-8
    agent.q[step.state, step.action] += 0.05 * moments[0] / (1 - beta**count) / denominator


def update_weighted_mean(agent, step):
    visits = agent.visits[step.next_state]
    value = (agent.q[step.next_state] * visits).sum() / visits.sum()
    if math.isnan(value):
        value = 0
    learn(agent, step, step.reward + step.discount * value - agent.q[step.state, step.action])


def update_from_buffer(agent, step, batch_size=4):
    agent.buffer[agent.updates % 500, :5] = step
    for _ in range(batch_size):
        row = agent.buffer[agent.randrange(min(agent.updates + 1, 500))]
        state, action, next_state = int(row[0]), int(row[1]), int(row[4])
        row[5] += 1
        values = agent.q[state]
        values[action] += (row[2] + row[3] * agent.q[next_state].mean() - values[action]) / (
            row[5] + 1
        )


def update_from_deque(agent, step):
    REPLAY_BUFFER.append(step)
    for sample in [step, *random.sample(list(REPLAY_BUFFER), min(3, len(REPLAY_BUFFER)))]:
        target = sample.reward + sample.discount * agent.q[sample.next_state].max()
        agent.q[sample.state, sample.action] += 0.1 * (
            target - agent.q[sample.state, sample.action]
        )


FUNCTIONS = {
    "keeper": [
        "follow_phase",
        "interpolate_depth",
        "predict_crossing",
        "look_up_depth",
        "smooth_ball_position",
        "scan_trajectory",
        "track_with_closure",
        "follow_cached_arc",
    ],
    "shooter": [
        "select_widest_gap",
        "count_shot_votes",
        "evaluate_linear_network",
        "sample_shot_probability",
        "check_open_lanes",
        "rank_targets",
        "choose_random_side",
    ],
    "state": [
        "count_distance_edges",
        "pack_state_bits",
        "compute_float_cell",
        "find_nearest_knot",
        "register_state_key",
    ],
    "features": [
        "get_polar_features",
        "get_scaled_features",
        "get_motion_features",
        "get_rounded_features",
    ],
    "reward": [
        "shape_by_potential",
        "match_outcome",
        "add_zone_bonus",
        "reward_goal_rate",
        "look_up_reward",
    ],
    "choose": [
        "choose_upper_bound",
        "choose_scalar_bound",
        "choose_softmax",
        "choose_perturbed_value",
        "choose_least_counted",
    ],
    "update": [
        "update_with_traces",
        "update_sarsa_traces",
        "update_with_adam",
        "update_weighted_mean",
        "update_from_buffer",
        "update_from_deque",
    ],
}
