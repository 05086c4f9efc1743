"""Measure the exploitability of each keeper, and compare learned keepers with fixed ones."""

import numpy as np

import soccer
from soccer import figures

EPISODES = 100_000
RUNS = 30
FIXED_KEEPERS = ["charge", "sweeper", *(f"guard(depth={depth})" for depth in (0, 3, 6, 9, 12, 16))]

keepers = ["still", "sway", "intercept", "goalie", "random", "charge", "guard(depth=12)", "sweeper"]
ladders = {keeper: soccer.exploit(keeper, EPISODES) for keeper in keepers}
print(*ladders.values(), sep="\n")
figures.save(figures.ladder(ladders["sweeper"]), "results/hardest_keeper/ladder.png")

# `sweeper` was tuned against tile coding. A table of 28,224 states has other approximation errors.
table_settings = {"zones": "polar 21x7", "sees.offset": 4, "sees.distance": 12, "sees.direction": 4}
for keeper in ("charge", "sweeper"):
    policy = soccer.train("shooter", keeper, episodes=50 * EPISODES, settings=table_settings).policy
    print(f"A large table against {keeper}: {soccer.evaluate(policy, keeper).goal_rate:.1%}")

for preset in ("robocup2d", "ssl-a", "ssl-b", "vsss"):
    goal_rates = [
        soccer.exploitability(keeper, EPISODES, preset=preset).goal_rate
        for keeper in ("charge", "sweeper")
    ]
    print(f"On {preset}, charge and sweeper concede {np.round(100 * np.array(goal_rates), 1)}")

cases = [{"arm": name, "keeper": name} for name in FIXED_KEEPERS]
for actions in ("sway,intercept,charge", "depths"):
    for learner in ("default", "tiles"):
        learner_settings = {
            "keeper": "learned",
            "learner": learner,
            "keeper.actions": actions.split(","),
        }
        cases.append({"arm": f"{learner}: {actions}"} | learner_settings)
fields = {"shooter": "near", "score": "keeper", "runs": RUNS, "best_found": False}
results = soccer.run(soccer.Experiment(name="what_a_keeper_learns", cases=cases, **fields))
print(results.summary[["arm", "success_rate", "low", "high"]].to_string())
panels = figures.panels(1, 2, (6.3, 4.6))
for ax, cell in zip(panels, (len(FIXED_KEEPERS), len(FIXED_KEEPERS) + 2), strict=True):
    with figures.style():
        figures.policy_map(results.policy(cell), ax).set_title(results.summary["arm"][cell])
figures.save(ax, "results/hardest_keeper/learned.png")
