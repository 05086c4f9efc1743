"""Find the zones where a random policy beats `textbook`, and ablate each suspected cause."""

import numpy as np
from scipy import stats

import soccer
from soccer import figures

RUNS = 20
EPISODES = 50_000
SHORT_TEST_EPISODES, TEST_EPISODES = 49 * 20, 49 * 3_000

long_training = {"learner": "textbook", "episodes": 10 * EPISODES}
undiscounted = long_training | {"learner.gamma": 1}
arms = {
    "textbook": {"learner": "textbook"},
    "+ ten times the episodes": long_training,
    "+ no discount": undiscounted,
    "+ observing the keeper": undiscounted | {"sees.offset": 3, "sees.direction": 2},
    "default": {"learner": "default"},
}
experiment = soccer.Experiment(
    name="why_random_wins",
    keeper="sway",
    cases=[{"arm": name, **case} for name, case in arms.items()],
    episodes=EPISODES,
    runs=RUNS,
    best_found=False,
)
results = soccer.run(experiment)


def compare_with_random(cell, episodes):
    """Return, by run and zone, the gain over random, and whether it is significantly negative."""
    differences, losses = [], []
    for run in range(RUNS):
        players = results.policy(cell, run), "random"
        policy_counts, random_counts = (
            soccer.evaluate(player, "sway", episodes, seed=run + 1).counts for player in players
        )
        episode_counts = policy_counts.sum(axis=1)
        goal_counts = policy_counts[:, 0] + random_counts[:, 0]
        # This is Fisher's exact test.
        p_values = stats.hypergeom.cdf(
            policy_counts[:, 0], 2 * episode_counts, goal_counts, episode_counts
        )
        differences.append((policy_counts[:, 0] - random_counts[:, 0]) / episode_counts)
        losses.append(soccer.holm(p_values) < 0.05)
    return np.array(differences), np.array(losses)


comparisons = {name: compare_with_random(cell, TEST_EPISODES) for cell, name in enumerate(arms)}
losses_by_arm = {
    "textbook, as a short test shows it": compare_with_random(0, SHORT_TEST_EPISODES)[0] < 0
}
losses_by_arm |= {name: losses for name, (_, losses) in comparisons.items()}
print(results.summary[["arm", "success_rate", "low", "high"]].to_string())
for name, losses in losses_by_arm.items():
    print(f"{name}: random is ahead in {losses.sum(axis=1).mean():.2f} zones a run")
for name, (differences, _) in comparisons.items():
    difference = soccer.paired_difference(differences, 0)
    losing_zones = np.flatnonzero((difference.mean < 0) & (difference.p_holm < 0.05)).tolist()
    print(
        f"{name}: minimum mean difference {difference.mean.min():.1%}; "
        f"behind on average in zones {losing_zones}"
    )

zone_ax, cause_ax = figures.panels(1, 2, size=(9, 4.2), width_ratios=[1, 1])
label = "Runs of textbook that lose to random (%)"
figures.zone_values(100 * losses_by_arm["textbook"].mean(axis=0), ax=zone_ax, label=label)
loss_counts = [losses.sum(axis=1) for losses in losses_by_arm.values()]
mean, low, high = soccer.mean_interval(np.transpose(loss_counts))
label = "Zones in which random is ahead"
figures.dot_intervals(
    list(losses_by_arm), mean, low.clip(0), high, cause_ax, label=label, runs=loss_counts
)
figures.save(zone_ax, results.folder / "why_random_wins.png")
