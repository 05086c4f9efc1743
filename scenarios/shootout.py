"""Tune a taker and a keeper for RoboCup 2D's shoot-out, and save them for `soccer server`."""

from pathlib import Path

import soccer

EPISODES = 5_000
PRESET, OUTPUT_DIRECTORY = "robocup2d-penalty", Path("results/shootout")

vary = {"timed.distance": (3, 8), "timed.tolerance": (0.1, 1), "timed.aim": (3, 6.5)}
vary |= {"timed.facing_weight": (0, 2)}
taker = soccer.tune("timed", "penalty_goalie", vary=vary, episodes=EPISODES, preset=PRESET)
vary = {"guard.depth": (3, 22)}  # `penalty_taker` was fitted against these depths.
keeper = soccer.tune("penalty_taker", "guard", vary=vary, episodes=EPISODES, preset=PRESET)
print(taker, keeper, sep="\n")

for tuning in (taker, keeper):
    soccer.save_player(tuning.player, OUTPUT_DIRECTORY / f"{tuning.player.role}.json")
replay = soccer.replay(taker.player.replace_name("timed"), "penalty_goalie", preset=PRESET)
soccer.figures.save_replay(replay, OUTPUT_DIRECTORY / "penalty.png")
