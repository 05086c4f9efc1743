"""Compare a cold start against `charge`, a warm start from training on `sway`, and self-play."""

import soccer

RUNS = 30
EPISODES = 2_000

initial_policy = soccer.train("shooter", "sway", "tiles").policy
cases = [
    {"arm": "cold start"},
    {"arm": "warm start", "initial_policy": initial_policy},
    {"arm": "self-play", "keeper": "learned", "keeper.actions": "depths"},
]
experiment = soccer.Experiment(
    name="warm_start", keeper="charge", learner="tiles", cases=cases, runs=RUNS, episodes=EPISODES
)
results = soccer.run(experiment)
print(results.summary[["arm", "success_rate", "low", "high"]].to_string())
print("Open", soccer.write_report(results))
