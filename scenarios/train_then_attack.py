"""Train a keeper against `near`, then train a new shooter against that keeper."""

import soccer

RUNS = 10
EPISODES = 50_000

cases = [{"arm": name, "keeper": name} for name in ("charge", "sweeper")]
cases.append({"arm": "learned: three actions", "keeper": "learned"})
cases.append({"arm": "learned: six depths", "keeper": "learned", "keeper.actions": "depths"})
sizes = {"runs": RUNS, "episodes": EPISODES}
experiment = soccer.Experiment(
    name="train_then_attack", shooter="near", attacker="tiles", cases=cases, **sizes
)
results = soccer.run(experiment)
print(results.ranking)
soccer.figures.save(soccer.figures.ranking(results), results.folder / "ranking.png")
