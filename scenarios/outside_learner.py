"""Compare PPO with continuous actions against `tiles`, on the same training and test episodes.

It requires `pip install stable-baselines3`.
"""

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes

import soccer

RUNS = 3
EPISODES = 10_000

torch.set_num_threads(1)  # The network is too small to gain from more.


def train_ppo(env, episodes, seed):
    """Train PPO on `env` for `episodes` episodes, and return its deterministic policy."""
    # With the default standard deviation of 1, exploration would dribble in all directions.
    options = {"policy_kwargs": {"log_std_init": -1}, "n_steps": 512, "batch_size": 256}
    model = PPO("MlpPolicy", env, learning_rate=3e-3, seed=seed, device="cpu", **options)
    network = model.learn(10**9, StopTrainingOnMaxEpisodes(episodes)).policy
    return lambda observation: network.predict(observation, deterministic=True)[0]


more_actions = {"shooter.aims": 9, "shooter.dribble_angles": [-60, -30, 0, 30, 60]}
cases = [
    {"arm": "PPO, continuous", "learner": train_ppo, "learner.action": "continuous"},
    {"arm": "tiles, 4 actions", "learner": "tiles"},
    {"arm": "tiles, 14 actions", "learner": "tiles", **more_actions},
]
sizes = {"runs": RUNS, "episodes": EPISODES, "test_episodes": 2_000}
results = soccer.run(
    soccer.Experiment(name="outside_learner", keeper="intercept", cases=cases, **sizes)
)
print(results.summary[["arm", "success_rate", "low", "high"]].to_string())
print("Open", soccer.write_report(results))
