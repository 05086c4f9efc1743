"""Baseline implementations for the benchmarks: C, JAX, and a Python loop over Gymnasium."""

import json
import random
import shutil
import subprocess
import time
from pathlib import Path

import gymnasium
import numpy as np

# Every baseline uses the hyperparameters of `textbook`.
ALPHA, GAMMA, EPSILON = 0.01, 0.9, 0.1
FROZEN_LAKE_ID = "FrozenLake8x8-v1"


def compile_c_baseline(directory: Path) -> Path:
    compiler = shutil.which("cc") or shutil.which("gcc") or "clang"
    source, program = Path(__file__).with_name("duel.c"), directory / "duel"
    subprocess.run([compiler, "-O3", "-march=native", source, "-lm", "-o", program], check=True)
    return program


def measure_c_episode_rate(program: Path, keeper: str, episode_count: int) -> float:
    output = subprocess.check_output([program, keeper, str(episode_count)])
    return json.loads(output)["episodes_per_s"]


def measure_python_update_rate(update_count: int = 100_000) -> float:
    env, rng = gymnasium.make(FROZEN_LAKE_ID), random.Random(0)
    q = np.zeros((64, 4))
    state, _ = env.reset(seed=0)
    start_time = time.process_time()
    for _ in range(update_count):
        greedy_actions = np.flatnonzero(q[state] == q[state].max())
        action = rng.randrange(4) if rng.random() < EPSILON else rng.choice(greedy_actions)
        next_state, reward, terminated, truncated, _ = env.step(action)
        next_value = 0 if terminated else q[next_state].max()
        q[state, action] += ALPHA * (reward + GAMMA * next_value - q[state, action])
        state = env.reset()[0] if terminated or truncated else next_state
    return update_count / (time.process_time() - start_time)


def measure_jax_update_rate(seed_count: int = 1_024, update_count: int = 10_000) -> float:
    """Return updates per CPU second, summed over threads and excluding compilation."""
    import jax
    import jax.numpy as jnp

    env = gymnasium.make(FROZEN_LAKE_ID)
    table, max_steps = env.unwrapped.P, env.spec.max_episode_steps
    # Every action has three equally likely outcomes, or one that is repeated here.
    outcomes = np.array([[(table[s][a] * 3)[:3] for a in range(4)] for s in range(64)], float)
    dtypes = (int, float, bool)
    next_states, rewards, is_terminal = (
        jnp.array(outcomes[..., index + 1], dtype) for index, dtype in enumerate(dtypes)
    )

    def update_q(carry, key):
        q, state, step_count = carry
        uniforms = jax.random.uniform(key, (7,))
        greedy = jnp.argmax(jnp.where(q[state] == q[state].max(), uniforms[:4], -1))
        action = jnp.where(uniforms[4] < EPSILON, (4 * uniforms[5]).astype(int), greedy)
        transition = state, action, (3 * uniforms[6]).astype(int)
        target = rewards[transition] + GAMMA * jnp.where(
            is_terminal[transition], 0, q[next_states[transition]].max()
        )
        q = q.at[state, action].add(ALPHA * (target - q[state, action]))
        is_done = is_terminal[transition] | (step_count + 1 >= max_steps)
        return (
            q,
            jnp.where(is_done, 0, next_states[transition]),
            jnp.where(is_done, 0, step_count + 1),
        ), None

    def train_seed(key):
        return jax.lax.scan(
            update_q, (jnp.zeros((64, 4)), 0, 0), jax.random.split(key, update_count)
        )[0][0]

    keys = jax.random.split(jax.random.key(0), seed_count)
    compiled = jax.jit(jax.vmap(train_seed)).lower(keys).compile()
    start_time = time.process_time()
    compiled(keys).block_until_ready()
    return seed_count * update_count / (time.process_time() - start_time)
