"""Table sizing and tile coding."""

import json
import math

import numpy as np
from learning_helpers import compute_features

import soccer
from soccer import figures
from soccer.learning import tables
from soccer.simulation.policy_map import map_policy


def test_table_grows_for_state_that_survey_missed():
    def compute_rare_state(view):
        return 500 if view.ball.x < 0.005 else 0

    policy = soccer.train(
        "shooter", "sway", "textbook", 100_000, settings={"state": compute_rare_state}
    ).policy
    assert policy.visits[500].sum() > 0 and policy.visits[1:500].sum() == 0


def test_tilings_are_offset_and_cover_range():
    first, second = tables._build_tilings(np.array([0.0]), np.array([16.0]), 2)
    assert (first.low, first.width, first.bins) == ((-0.25,), (1,), (17,))
    assert (second.low, second.width, second.bins) == ((-0.75,), (1,), (17,))


def test_saved_tiled_policy_can_be_reimplemented_from_json(tmp_path):
    settings = {"learner.features": compute_features}
    policy = soccer.train("shooter", "sway", "tiles", 20_000, settings=settings).policy
    soccer.save_player(policy, tmp_path / "tiles.json")
    data = json.loads((tmp_path / "tiles.json").read_text())

    def follow_json(view):
        q, offset = 0, 0
        for tiling in data["tilings"]:
            bins = (np.array(compute_features(view)) - tiling["low"]) // tiling["width"]
            tile = np.ravel_multi_index(bins.astype(int), tiling["bins"], mode="clip")
            q = q + np.array(data["q_values"][offset + tile])
            offset += math.prod(tiling["bins"])
        action = data["actions"][q.argmax()]
        return view.shoot(action["aim"], action["spread"]) if action["shoots"] else view.dribble()

    saved = soccer.evaluate(tmp_path / "tiles.json", "sway", 400)
    assert saved.outcomes == soccer.evaluate(follow_json, "sway", 400).outcomes
    assert saved.interval()[0] > 0.78  # The best zone policy.


def test_maps_use_state_function_and_keeper_position():
    def compute_ring(view):
        return int(math.hypot(52.5 - view.ball.x, view.ball.y) < 20)

    (inside,) = [
        text for text in figures.zone_numbers(state=compute_ring).texts if text.get_text() == "1"
    ]
    assert math.dist(inside.get_position(), (52.5, 0)) < 20

    policy = soccer.train("shooter", "sway", "tiles").policy
    left, right = (map_policy(policy, (52.5, y, 90 * y))[1] for y in (1, -1))
    assert (left != right).any() and (left[:60] == 0).all()  # It dribbles far from the goal.
    assert figures.policy_map(policy, keeper=(52.5, 5)).get_legend().get_texts()
