"""Tasks, settings and user-defined functions that the learning tests share."""

import numpy as np

import soccer
from soccer.jit.intrinsics import copy_fields
from soccer.learning.agent import CompileFlags, build_agent, create_run_state
from soccer.learning.updates import q_learning
from soccer.players.learners import Learner

CHAIN = [[[(1.0, 1, 2.0, False)]], [[(1.0, 0, 10.0, True)]]]


def build_fixed_start(ball, **settings):
    """Return `settings` with a deterministic start at the position `ball`, and no kick noise."""
    keeper = {"keeper_x": 52.5, "keeper_y": 0, "keeper_heading": 90}
    start = {"ball_x": ball[0], "ball_y": ball[1], **keeper}
    return {"start": start, "shooter.kick_noise": 0, **settings}


def build_learner_settings(**hyperparameters):
    return {"learner": hyperparameters}


def build_bandit(*rewards):
    return soccer.Task([[[(1.0, 0, reward, True)] for reward in rewards]])


def build_two_step_task(final_rewards):
    """Return a task whose state 0 leads to state 1, which terminates with `final_rewards`."""
    return soccer.Task([[[(1.0, 1, 0, False)]] * 2, [[(1.0, 0, r, True)] for r in final_rewards]])


def train_q_values(learner="textbook", against="sway", role="shooter", episodes=3_000, **settings):
    return soccer.train(role, against, learner, episodes, settings=settings).policy.q_values


def create_agent(q, key=0, **hyperparameters):
    q = np.array(q, float)
    run = create_run_state(
        Learner(**hyperparameters), 1, np.uint64(key), q, np.zeros(q.shape, np.int64)
    )
    run.loop_state["epsilon"] = run.loop_state["hyperparameters"]["epsilon"]
    return build_agent(
        run._replace(loop_state=copy_fields(run.loop_state)), CompileFlags(True, True, True)
    )


def train_textbook(role, against, episodes, settings, run=0, **hyperparameters):
    settings = settings | build_learner_settings(**hyperparameters)
    return soccer.train(role, against, "textbook", episodes, run=run, settings=settings)


def choose_first_action(agent, state):
    return 0


def compute_grid_state(view):
    return min(int(view.ball.x / 7.5), 6) * 7 + min(int((view.ball.y + 34) / (68 / 7)), 6)


def update_q_learning(agent, step):
    s, a, r, discount, s2 = step
    agent.q[s, a] += agent.alpha * (r + discount * agent.q[s2].max() - agent.q[s, a])


def choose_epsilon_greedy(agent, state):
    if agent.random() < agent.epsilon:
        return agent.randrange(agent.q.shape[1])
    return agent.greedy(agent.q[state])


def dyna_q(agent, step, planning=5):
    q_learning(agent, step)
    agent.buffer[agent.updates % 1_000, :5] = step
    for _ in range(planning):
        s, a, r, discount, s2 = agent.buffer[agent.randrange(min(agent.updates + 1, 1_000)), :5]
        q_learning(agent, soccer.Step(int(s), int(a), r, discount, int(s2)))


def compute_reward(before, after, outcome, miss=-1.0):
    return miss if outcome.miss else outcome.success - outcome.failure


def compute_features(view):
    return view.ball.x, view.ball.y, view.keeper.y, int(view.facing.y > 0)


def train_threshold(env, episodes, seed, extra=0):
    """Yield policies that shoot beyond an x threshold, which increases during training."""
    for episode in range(episodes + extra):
        threshold, (observation, _), is_done = episode / episodes / 2, env.reset(seed=0), False
        while not is_done:
            observation, _, is_done, _, _ = env.step(2 * (observation[0] > threshold))
        if episode % 50 == 49:
            yield lambda observation, threshold=threshold: 2 * (observation[0] > threshold)
