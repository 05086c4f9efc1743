"""Regenerate every image in this directory, and print the numbers that the docs quote.

Usage: python figures/remake.py [NAME ...], where a NAME is `thesis` or a scenario. Default: all.
"""

import contextlib
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image

import soccer

OUTPUT_DIRECTORY = Path(__file__).resolve().parent
THUMBNAIL_SIZE = (420, 260)
# For each scenario, the output file that its thumbnail shows.
THUMBNAILS = {
    "custom_keeper": "keepers.png",
    "sweep": "figures/heat-map.png",
    "sensor_noise": "sensor_noise.png",
    "train_then_attack": "ranking.png",
    "tournament": "figures/tournament.png",
    "hardest_keeper": "ladder.png",
    "grid_world": "q_values.png",
    "epsilon_and_discount": "epsilon_and_discount.png",
    "learners": "learners.png",
    "what_the_learner_sees": "gains.png",
    "why_random_wins": "why_random_wins.png",
    "warm_start": "figures/learning-curves.png",
    "own_ideas": "maps.png",
    "outside_learner": "figures/comparison.png",
    "shootout": "penalty.png",
    "real_shots": "shot-map.png",
}
# The output files that the docs show at full size, and the names of their copies.
FULL_SIZE_IMAGES = {
    "grid_world": {"q_values.png": "grid_world.png"},
    "hardest_keeper": {"ladder.png": "ladder.png", "learned.png": "learned.png"},
    "sensor_noise": {"sensor_noise.png": "sensor_noise.png"},
    "custom_keeper": {"keepers.png": "keepers.png"},
}


def remake_thesis_images():
    study = soccer.run(soccer.thesis())
    print(study.summary[["group", "arm", "success_rate", "low", "high", "best_found"]].to_string())
    soccer.write_report(study, formats=["png"])
    for name in ("1-zones-and-shot-geometry.png", "2-learning-curves.png"):
        shutil.copy(study.folder / "figures" / name, OUTPUT_DIRECTORY)
    replay = soccer.replay("near", "charge", outcome="save")
    soccer.figures.save_replay(replay, OUTPUT_DIRECTORY / "save.gif")


def remake_scenario_images(name):
    runpy.run_path(str(OUTPUT_DIRECTORY.parent / "scenarios" / f"{name}.py"), run_name="__main__")
    for source_name, target_name in FULL_SIZE_IMAGES.get(name, {}).items():
        shutil.copy(Path("results", name, source_name), OUTPUT_DIRECTORY / target_name)
    with Image.open(Path("results", name, THUMBNAILS[name])) as image:
        image.thumbnail(THUMBNAIL_SIZE)
        image.convert("RGB").quantize().save(OUTPUT_DIRECTORY / "scenarios" / f"{name}.png")


with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
    for name in sys.argv[1:] or ["thesis", *THUMBNAILS]:
        if name == "thesis":
            remake_thesis_images()
        else:
            remake_scenario_images(name)
