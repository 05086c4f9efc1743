"""Compare a custom state, reward, action selection and update with the built-in learners."""

import math

import soccer
from soccer import figures
from soccer.learning.updates import q_learning

RUNS = 30
EPISODES = 20_000


def get_polar_state(view):
    """Encode 4 distance bands by 3 sectors, with the keeper's heading at close range."""
    depth = view.pitch.half_length - view.ball.x
    distance = math.hypot(depth, view.ball.y)
    band = 0 if distance < 7 else 1 if distance < 13 else 2 if distance < 22 else 3
    sector = 1 if abs(view.ball.y) < depth / 2 else 0 if view.ball.y < 0 else 2
    return 3 * band + sector + 12 * (band < 2 and view.facing.y > 0)


def compute_shaped_reward(before, after, outcome, weight=0.02):
    """Return a shaped reward. The potential is minus the goal distance, or 0 if terminal."""
    potential_before = -math.hypot(before.pitch.half_length - before.ball.x, before.ball.y)
    potential_after = (
        0.0 if outcome.ended else -math.hypot(after.pitch.half_length - after.ball.x, after.ball.y)
    )
    return outcome.success - outcome.failure + weight * (0.9 * potential_after - potential_before)


def choose_with_decay(agent, state, half_life=0.2):
    """Return an epsilon-greedy action. Epsilon halves in each fraction `half_life` of the run."""
    if agent.random() < 0.5 ** (agent.progress / half_life):
        return agent.randrange(agent.q.shape[1])
    return agent.greedy(agent.q[state])


def update_dyna_q(agent, step, planning_steps=10):
    """Apply Q-learning to `step`, and then to `planning_steps` sampled past transitions."""
    q_learning(agent, step)
    model = agent.buffer
    model[agent.updates % len(model), :5] = step
    for _ in range(planning_steps):
        row = agent.randrange(min(agent.updates + 1, len(model)))
        state, action, reward, discount, next_state = model[row, :5]
        q_learning(agent, soccer.Step(int(state), int(action), reward, discount, int(next_state)))


cases = [{"arm": name, "learner": name} for name in ("textbook", "default", "tiles")] + [
    {"arm": "custom zones", "learner": "textbook", "state": get_polar_state},
    {"arm": "custom reward", "learner": "textbook", "reward": compute_shaped_reward},
    {"arm": "custom exploration", "learner": "textbook", "learner.choose": choose_with_decay},
    {"arm": "Dyna-Q", "learner": update_dyna_q},
]
results = soccer.run(soccer.Experiment(name="own_ideas", cases=cases, runs=RUNS, episodes=EPISODES))
print(results.summary[["arm", "success_rate", "low", "high"]].to_string())
print("Open", soccer.write_report(results))

zones_ax, table_ax, tiles_ax = figures.panels(1, 3, (6.3, 3.6))
figures.zone_numbers(ax=zones_ax, state=get_polar_state).set_title("custom zones")
figures.policy_map(results.policy(cell=3), table_ax, keeper=(52.5, 1, 90)).set_title("Q-table")
figures.policy_map(results.policy(cell=2), tiles_ax, keeper=(52.5, 1, 90)).set_title("tiles")
figures.save(zones_ax, "results/own_ideas/maps.png")
