"""Sweep the exploration rate and the discount of textbook Q-learning."""

import soccer

RUNS = 30

vary = {"learner.epsilon": [0, 0.05, 0.1, 0.3, 0.6, 1], "learner.gamma": [0.5, 0.9, 1]}
experiment = soccer.Experiment(
    name="epsilon_and_discount", keeper="intercept", learner="textbook", vary=vary, runs=RUNS
)
results = soccer.run(experiment)
print(results.summary[[*vary, "success_rate", "low", "high"]].to_string())
ax = soccer.figures.sweep_lines(results, x="learner.epsilon", by="learner.gamma")
soccer.figures.save(ax, results.folder / "epsilon_and_discount.png")
