"""Sweep the keeper's speed and reaction time, and plot the success rate as a heat map."""

import soccer

RUNS = 10

experiment = soccer.Experiment(
    name="sweep",
    shooter="learned",
    keeper="charge",
    episodes=20_000,
    vary={"keeper.speed": [4, 6, 8, 10], "keeper.reaction_time": [0.1, 0.2, 0.3, 0.4]},
    score="keeper",
    runs=RUNS,
)
results = soccer.run(experiment)
print(results.summary.pivot_table("success_rate", "keeper.speed", "keeper.reaction_time"))
print("The best cell, re-evaluated on held-out seeds:")
print(
    results.best[
        ["keeper.speed", "keeper.reaction_time", "success_rate", "low", "high"]
    ].to_string()
)
print("Open", soccer.write_report(results))
