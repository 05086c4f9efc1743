"""Solve the introductory grid world with the duel's training loop, and plot its Q-values."""

import soccer
from soccer import figures

task = soccer.grid_world()
for ax, episodes in zip(figures.panels(1, 2, size=(11, 4.8)), (1_000, 100_000), strict=True):
    solution = soccer.solve(task, "textbook", episodes)
    print(
        f"After {episodes:,} episodes the start state has value {solution.q_values[0].max():.3f}."
    )
    figures.grid_world(solution.q_values, ax).set_title(f"After {episodes:,} episodes")
print(f"Its exact value is 100 * 0.9 ** 5 = {100 * 0.9**5:.3f}.")
figures.save(ax, "results/grid_world/q_values.png")
