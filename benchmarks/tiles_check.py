"""Compare `tiles` with a large Q-table and with PPO, for the figures in docs/learning.md.

    python benchmarks/tiles_check.py [table] [ppo]

The setups are held out from the tuning of its hyperparameters. PPO needs stable-baselines3.
"""

import sys
from functools import partial

import numpy as np
from timing import measure_cpu_time, print_header, print_row

import soccer

SETUP_COUNT, RUN_COUNT, EPISODE_COUNT = 12, 4, 50_000
TABLE_SETTINGS = {"zones": "polar 21x7", "sees.offset": 8, "sees.distance": 6, "sees.direction": 4}


def measure_goal_rate(
    keeper: str,
    learner: str,
    episodes: int,
    run_count: int,
    rules: dict,
    **observation_settings: object,
) -> float:
    """Return the mean goal rate in percent of `run_count` trained shooters."""
    train = partial(
        soccer.train, "shooter", keeper, learner, episodes, settings=rules | observation_settings
    )
    policies = (train(run=run).policy for run in range(run_count))
    return 100 * np.mean(
        [soccer.evaluate(policy, keeper, settings=rules).goal_rate for policy in policies]
    )


def compare_with_table() -> None:
    print_header("keeper", "table, 2,000,000 episodes", "tiles, 50,000", "tiles, 10,000")
    draw_uniform = np.random.default_rng(0).uniform
    for index in range(SETUP_COUNT):
        rules = {"keeper.speed": draw_uniform(3, 10), "keeper.reaction_time": draw_uniform(0, 0.4)}
        rules |= {
            "keeper.turn_time": draw_uniform(0, 0.8),
            "shooter.kick_noise": draw_uniform(1, 6),
        }
        keeper = ("sway", "intercept", "charge", "random")[index % 4]
        rates = [
            measure_goal_rate(keeper, "default", 40 * EPISODE_COUNT, 1, rules, **TABLE_SETTINGS)
        ]
        rates += [
            measure_goal_rate(keeper, "tiles", count, RUN_COUNT, rules)
            for count in (EPISODE_COUNT, EPISODE_COUNT // 5)
        ]
        print_row(f"`{keeper}`", *(f"{goal_rate:.1f}" for goal_rate in rates))


def compare_with_ppo() -> None:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    import soccer.envs

    torch.set_num_threads(1)
    print_header("seed", "PPO's rate", "its CPU s", "episodes for `tiles`", "their CPU s", "ratio")
    env_keywords = {"opponent": "intercept", "observation": "continuous"}
    soccer.train("shooter", "intercept", "tiles", 100)
    for seed in (10, 20, 30):
        vector_env = make_vec_env("soccer/Shooter-v0", 8, env_kwargs=env_keywords)
        model = PPO("MlpPolicy", vector_env, n_steps=256, batch_size=256, seed=seed)
        ppo_seconds = measure_cpu_time(partial(model.learn, 60_000))

        def get_trained_policy(env, episodes, seed, network=model.policy):
            return lambda observation: network.predict(observation, deterministic=True)[0]

        policy = soccer.train("shooter", "intercept", get_trained_policy, 1).policy
        ppo_goal_rate, episodes = soccer.evaluate(policy, "intercept", 4_000).goal_rate, 125
        while (
            measure_goal_rate("intercept", "tiles", episodes, RUN_COUNT, {}) < 100 * ppo_goal_rate
        ):
            episodes *= 2
        train = partial(soccer.train, "shooter", "intercept", "tiles", episodes)
        tiles_seconds = np.median([measure_cpu_time(train) for _ in range(5)])
        cells = (
            f"{ppo_goal_rate:.1%}",
            f"{ppo_seconds:.1f}",
            f"{episodes:,}",
            f"{tiles_seconds:.4f}",
        )
        print_row(str(seed), *cells, f"{ppo_seconds / tiles_seconds:,.0f}x")


if __name__ == "__main__":
    for name, run_benchmark in {"table": compare_with_table, "ppo": compare_with_ppo}.items():
        if name in sys.argv or len(sys.argv) == 1:
            run_benchmark()
