"""The built-in action selection rules, which have the same signature as a user's `choose`."""

import math

from soccer.engine.actions import draw_softmax_action, find_max
from soccer.jit.decorators import compilable
from soccer.learning.agent import Agent


@compilable
def epsilon_greedy(agent: Agent, state: int) -> int:
    """Return a uniformly random action with probability epsilon, and otherwise argmax Q(s, a).

    Args:
        agent: The learner, which holds `q` and `epsilon`.
        state: The index of the state s.
    """
    if agent.random() < agent.epsilon:
        return agent.randrange(agent.q.shape[1])
    return agent.best(state)


@compilable
def softmax(agent: Agent, state: int) -> int:
    """Return a uniformly random action with probability epsilon, and otherwise a Boltzmann sample.

    Args:
        agent: The learner. An action's weight is exp(Q(s, a) / `agent.temperature`).
        state: The index of the state s.
    """
    if agent.random() < agent.epsilon:
        return agent.randrange(agent.q.shape[1])
    return draw_softmax_action(agent.q[state], agent.temperature, agent.stream)


@compilable
def upper_confidence(agent: Agent, state: int) -> int:
    """Return a uniformly random action with probability epsilon, and otherwise the UCB action.

    Args:
        agent: The learner. An action's upper bound is Q(s, a) + `agent.bonus` / √(N(s, a) + 1).
        state: The index of the state s.
    """
    if agent.random() < agent.epsilon:
        return agent.randrange(agent.q.shape[1])
    selected, max_bound, tie_count = 0, -math.inf, 1
    for action in range(agent.q.shape[1]):
        bound = agent.q[state, action] + agent.bonus / math.sqrt(agent.visits[state, action] + 1)
        if bound > max_bound:
            selected, max_bound, tie_count = action, bound, 1
        elif bound == max_bound:
            tie_count += 1
            selected = selected if agent.randrange(tie_count) else action
    return selected


@compilable
def in_turn(agent: Agent, state: int) -> int:
    """Return the actions in round-robin order, one per episode, as in a keeper's warm-up.

    Args:
        agent: The learner, whose `episode` selects the action.
        state: The index of the state, which is ignored.
    """
    return agent.episode % agent.q.shape[1]


@compilable
def expected_value(agent: Agent, state: int) -> float:
    """Return Σ π(a|s) Q(s, a), the value of a state under the behaviour policy π.

    Args:
        agent: The learner. π is `softmax` if its `temperature` is positive, or `epsilon_greedy`.
        state: The index of the state s.
    """
    values, temperature = agent.q[state], agent.temperature
    max_value, mean, weighted_sum, total_weight = find_max(values), 0.0, 0.0, 0.0
    for value in values:
        weight = math.exp((value - max_value) / temperature) if temperature else value == max_value
        mean += value / len(values)
        weighted_sum += weight * value
        total_weight += weight
    return agent.epsilon * mean + (1 - agent.epsilon) * weighted_sum / total_weight
