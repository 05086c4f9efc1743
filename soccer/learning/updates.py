"""The built-in update rules, in the notation of Sutton and Barto.

They have the same signatures as a user's update. A user's function that calls one gets a translated
copy, whose writes can be rolled back.
"""

from soccer.engine.actions import find_max
from soccer.jit.decorators import inline, inline_with_checks
from soccer.learning.agent import MAX_TRACE_LENGTH, Agent, Step
from soccer.learning.choices import expected_value


@inline_with_checks
def q_learning(agent: Agent, step: Step) -> None:
    """Apply Q(S, A) ← Q(S, A) + alpha [R + gamma max Q(S', a) - Q(S, A)].

    Args:
        agent: The learner, whose `q` is updated in place.
        step: The transition (S, A, R, gamma, S').
    """
    q, (state, action, reward, discount, next_state) = agent.q, step
    # Watkins' Q(λ) clears the trace: the return after an exploratory action is off-policy.
    if agent.trace and q[state, action] < find_max(q[state]):
        agent.trace_length[0] = 0
    td_error = reward + discount * find_max(q[next_state]) - q[state, action]
    learn(agent, step, td_error)


@inline_with_checks
def sarsa(agent: Agent, step: Step, next_action: int) -> None:
    """Apply Q(S, A) ← Q(S, A) + alpha [R + gamma Q(S', A') - Q(S, A)].

    Args:
        agent: The learner, whose `q` is updated in place.
        step: The transition (S, A, R, gamma, S').
        next_action: The index of A', the action that is taken in S'.
    """
    q, (state, action, reward, discount, next_state) = agent.q, step
    learn(agent, step, reward + discount * q[next_state, next_action] - q[state, action])


@inline_with_checks
def expected_sarsa(agent: Agent, step: Step) -> None:
    """Apply Q(S, A) ← Q(S, A) + alpha [R + gamma Σ π(a|S') Q(S', a) - Q(S, A)].

    Args:
        agent: The learner, whose `q` is updated in place.
        step: The transition (S, A, R, gamma, S').
    """
    q, (state, action, reward, discount, next_state) = agent.q, step
    learn(agent, step, reward + discount * expected_value(agent, next_state) - q[state, action])


@inline_with_checks
def double_q(agent: Agent, step: Step) -> None:
    """Apply Q₁(S, A) ← Q₁(S, A) + alpha [R + gamma Q₂(S', argmax Q₁(S', a)) - Q₁(S, A)].

    The two tables swap roles with probability 1/2.

    Args:
        agent: The learner. Its `q` is the mean of the tables. In its `memory`, slots 0 and 1 hold
            their offsets from the mean, slots 2 and 3 their visit counts, and slot 4 is temporary.
        step: The transition (S, A, R, gamma, S').
    """
    q, memory, (state, action, reward, discount, next_state) = agent.q, agent.memory, step
    table, target = agent.randrange(2), reward
    if discount:
        next_values = memory[next_state, :, 4]
        for index in range(len(next_values)):
            next_values[index] = q[next_state, index] + memory[next_state, index, table]
        argmax = agent.greedy(next_values)
        target += discount * (q[next_state, argmax] + memory[next_state, argmax, 1 - table])
    slots = memory[state, action]
    slots[2 + table] += 1
    change = step_size(agent, slots[2 + table]) * (target - q[state, action] - slots[table])
    q[state, action] += change / 2
    slots[table] += change / 2
    slots[1 - table] -= change / 2


@inline_with_checks
def step_size(agent: Agent, visits: float) -> float:
    """Return alpha / (1 + (visits - 1) / alpha_patience) ** alpha_decay.

    Args:
        agent: The learner, which holds the three hyperparameters.
        visits: The visit count of the Q-value, including the current step.
    """
    return decay_alpha(agent, agent.alpha_decay, max(visits - 1, 0))


@inline
def decay_alpha(agent: Agent, decay: float, earlier_visits: float) -> float:
    """Return the step size with the exponent `decay`, after `earlier_visits` of at least 0."""
    if decay == 0:
        return agent.alpha
    ratio = agent.alpha_patience / (agent.alpha_patience + earlier_visits)
    return agent.alpha * (ratio if decay == 1 else ratio**decay)


@inline_with_checks
def learn(agent: Agent, step: Step, td_error: float) -> None:
    """Apply Q(s, a) ← Q(s, a) + alpha δ z(s, a), with replacing traces z that decay by gamma λ.

    Args:
        agent: The learner, whose `q` and eligibility trace are updated in place.
        step: The transition whose state and action get z = 1.
        td_error: The temporal-difference error δ, in units of reward.
    """
    state, action = step.state, step.action
    alpha = step_size(agent, agent.visits[state, action])
    agent.q[state, action] += alpha * td_error
    if not agent.trace:
        return
    length, decay = agent.trace_length[0], step.discount * agent.trace
    for index in range(min(length, MAX_TRACE_LENGTH)):
        earlier_state, earlier_action = agent.trace_pairs[index, 0], agent.trace_pairs[index, 1]
        if earlier_state == state and earlier_action == action:
            agent.eligibility[index] = 0.0  # An accumulating trace could diverge.
        agent.q[earlier_state, earlier_action] += agent.eligibility[index] * td_error
        agent.eligibility[index] *= decay
    newest = length % MAX_TRACE_LENGTH
    agent.trace_pairs[newest, 0], agent.trace_pairs[newest, 1] = state, action
    agent.eligibility[newest], agent.trace_length[0] = alpha * decay, length + 1


# The keys are the values of `Learner.rule`.
RULES = {"q": q_learning, "sarsa": sarsa, "expected_sarsa": expected_sarsa, "double_q": double_q}
