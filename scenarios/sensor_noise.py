"""Plot goals conceded against sensor noise, for four fixed keepers and one trained under it."""

import soccer

RUNS = 10

cases = [{"arm": name, "keeper": name} for name in ("sway", "intercept", "charge", "sweeper")]
learner = {"learner": "tiles", "keeper.actions": ["depths", "sweeper"]}
cases.append({"arm": "trained under the noise", "keeper": "learned"} | learner)
vary = {"keeper.sensor_noise": [0, 0.5, 1, 2, 4]}
fields = {"shooter": "near", "score": "shooter", "runs": RUNS, "best_found": False}
results = soccer.run(soccer.Experiment(name="sensor_noise", cases=cases, vary=vary, **fields))
print(results.summary.pivot_table("success_rate", "keeper.sensor_noise", "arm").to_string())
ax = soccer.figures.sweep_lines(results)
ax.set_ylabel("Goals conceded (%)")
soccer.figures.save(ax, results.folder / "sensor_noise.png")
