"""Measure the environments' steps per CPU second under random actions.

Autoreset steps count, in both the native and the synchronous vector environment. As a script,
it compares the vector environments' continuous actions with their discrete ones.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import product

import gymnasium
import numpy as np

import soccer.envs

SHOOTER_ID = "soccer/Shooter-v0"


def _measure_step_rate(
    step: Callable[[np.ndarray], object], space: gymnasium.Space, env_count: int, seconds: float
) -> float:
    batch_space = gymnasium.vector.utils.batch_space(space, env_count)
    batch_space.seed(0)
    action_batches = np.array([batch_space.sample() for _ in range(max(20, 2_000 // env_count))])
    step_count, start_time = 0, time.process_time()
    while (elapsed := time.process_time() - start_time) < seconds:
        for actions in action_batches:
            step(actions)
        step_count += len(action_batches) * env_count
    return step_count / elapsed


def measure_single_env(env_id: str = SHOOTER_ID, seconds: float = 0.5, **keywords: object) -> float:
    """Return steps per second, including resets and the wrappers that `gymnasium.make` adds."""
    env = gymnasium.make(env_id, **keywords)
    env.reset(seed=0)
    return _measure_step_rate(
        lambda actions: env.step(actions[0])[2] and env.reset(), env.action_space, 1, seconds
    )


def measure_vector_env(
    env_count: int,
    is_native: bool = True,
    env_id: str = SHOOTER_ID,
    seconds: float = 0.5,
    **keywords: object,
) -> float:
    """Return steps per second of the native vector environment, or of `SyncVectorEnv`."""
    mode = "vector_entry_point" if is_native else "sync"
    env = gymnasium.make_vec(env_id, env_count, vectorization_mode=mode, **keywords)
    env.reset(seed=0)
    env.step(env.action_space.sample())  # Gymnasium checks each single environment's first step.
    return _measure_step_rate(env.step, env.single_action_space, env_count, seconds)


def measure_parallel_env(seconds: float = 0.5) -> float:
    """Return steps per second of the PettingZoo environment, including resets."""
    env = soccer.envs.parallel_env()
    env.reset(seed=0)

    def step_env(actions: np.ndarray) -> None:
        env.step({"shooter": actions[0] % 4, "keeper": actions[0] % 3})
        if not env.agents:
            env.reset()

    return _measure_step_rate(step_env, gymnasium.spaces.Discrete(12), 1, seconds)


def compare_action_types(env_id: str, env_count: int, observation: str) -> np.ndarray:
    """Return the median steps per second with discrete and with continuous actions, interleaved."""
    measure = partial(measure_vector_env, env_count, True, env_id, 0.05, observation=observation)
    rates = [[measure(action="discrete"), measure(action="continuous")] for _ in range(15)]
    return np.median(rates, axis=0)


if __name__ == "__main__":
    print("| id | sub-environments | observation | discrete | continuous | ratio |")
    print("| --- " * 6 + "|")
    for case in product((SHOOTER_ID, "soccer/Keeper-v0"), (16, 1_024), ("zone", "continuous")):
        discrete, continuous = compare_action_types(*case)
        rates = f"{discrete:,.0f}", f"{continuous:,.0f}", f"{continuous / discrete:.2f}"
        print("|", " | ".join(map(str, (*case, *rates))), "|")
