"""Train a shooter against each keeper, evaluate it against every keeper, and plot the matrix."""

import soccer

RUNS = 30

keepers = ["sway", "intercept", "charge", "random"]
experiment = soccer.Experiment(
    name="tournament", vary={"trained_against": keepers, "keeper": keepers}, runs=RUNS
)
results = soccer.run(experiment)
print(results.summary.pivot_table("success_rate", "trained_against", "keeper", sort=False))
print("Open", soccer.write_report(results))
