"""Fit a preset to game logs, and train a shooter against the fitted goalie."""

from pathlib import Path

import soccer
from soccer import figures

EPISODES = 200_000
# Duels of `near` against the helios-base goalie in rcssserver 19. Replace them with your logs.
LOG_DIRECTORY = Path(__file__).parent / "logs"
OUTPUT_DIRECTORY = Path("results/real_shots")

shots = soccer.extract_shots(LOG_DIRECTORY)
# A small resample count is fast, but widens the confidence intervals.
fit = soccer.fit_shots(shots, preset="robocup2d", resamples=6)
fit.save(OUTPUT_DIRECTORY / "goalie.toml")
print(fit, fit.held_out.scores().round(4), sep="\n\n", end="\n\n")
figures.save(figures.calibration_plot(fit.held_out), OUTPUT_DIRECTORY / "calibration.png")
figures.save(figures.shot_map(fit.held_out), OUTPUT_DIRECTORY / "shot-map.png")

rules = fit.parameters.changed({"shooter.aims": 9, "shooter.dribble_angles": [-30, 0, 30]})
shooter = soccer.train("shooter", "goalie", "tiles", EPISODES, preset=rules).policy
for name, player in {"near(distance=12)": "near(distance=12)", "learned": shooter}.items():
    print(f"{name} scores {soccer.evaluate(player, 'goalie', preset=rules).goal_rate:.1%}")
goal_replay = soccer.replay(shooter, "goalie", outcome="goal", preset=rules)
figures.save_replay(goal_replay, OUTPUT_DIRECTORY / "goal.png")

# `soccer server --shooter results/real_shots/shooter.json --goalie ...` tests it in rcssserver.
soccer.save_player(shooter, OUTPUT_DIRECTORY / "shooter.json")
