"""Compare the built-in tabular learners with random play, as the shooter and as the keeper."""

import soccer
from soccer import figures

RUNS = 30

learners = ["default", "textbook", "sarsa", "expected_sarsa", "double_q", "softmax"]
cases = []
for role, opponent in {"shooter": {"keeper": "sway"}, "keeper": {"shooter": "near"}}.items():
    matchup = {"group": role, "score": role, **opponent}
    cases += [{"arm": name, role: "learned", "learner": name, **matchup} for name in learners]
    cases.append({"arm": "random", role: "random", **matchup})
results = soccer.run(soccer.Experiment(name="learners", cases=cases, runs=RUNS))
print(results.summary[["group", "arm", "success_rate", "low", "high", "best_found"]].to_string())

shooter_ax, keeper_ax = figures.panels(1, 2, size=(8.5, 4.4))
figures.learning_curves(results, "shooter", shooter_ax)
figures.learning_curves(results, "keeper", keeper_ax)
figures.save(shooter_ax, results.folder / "learners.png")
