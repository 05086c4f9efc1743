"""Q-tables as labelled DataFrames."""

import pytest
from learning_helpers import CHAIN, build_fixed_start, compute_grid_state

import soccer


@pytest.mark.parametrize(
    ("settings", "expected_label"),
    [
        ({}, "x 15 to 22.5, y 4.9 to 14.6"),
        ({"zones": "1x1"}, "x 0 to 52.5, y -34 to 34"),
        ({"zones": "polar 2x3"}, "distance 31.3 to 62.5, angle -30 to 30"),
        ({"zones": "2x2", "sees.direction": 2}, "x 0 to 26.2, y 0 to 34, keeper heading 0 to 180"),
        ({"zones.columns": [19.999, 20.001], "zones.rows": 1}, "x 19.999 to 20.001, y -34 to 34"),
    ],
)
def test_zone_label_contains_start_position(settings, expected_label):
    settings = build_fixed_start((20, 10), time_limit=0.5, **settings)
    policy = soccer.train("shooter", "sway", "textbook", 20, settings=settings).policy
    visits = policy.to_dataframe(policy.visits)
    assert visits.index.is_unique and visits.loc[expected_label].sum() == 20
    assert list(visits) == ["dribble", "shoot left", "shoot centre", "shoot right"]


@pytest.mark.parametrize(
    ("learner", "settings", "row_name"),
    [("tiles", {}, "tile"), ("textbook", {"state": compute_grid_state}, "state")],
)
def test_rows_without_zones_are_numbered(learner, settings, row_name):
    policy = soccer.train("shooter", "sway", learner, 20, settings=settings).policy
    table = policy.to_dataframe()
    assert (table.index.name, list(table.index)) == (row_name, [*range(len(policy.q_values))])
    assert (table.to_numpy() == policy.q_values).all()


def test_grid_world_table_names_cells_and_moves():
    settings = {"learner.alpha": 1, "learner.epsilon": 1}
    table = soccer.solve(soccer.grid_world(), episodes=5_000, settings=settings).to_dataframe()
    assert table.loc["(2, 0)", "down"] == table.loc["(3, 1)", "left"] == -100
    assert table.loc["(2, 3)", "up"] == 100
    assert table.loc["(0, 0)", "right"] == pytest.approx(100 * 0.9**5)


def test_task_labels_are_used_and_validated():
    solution = soccer.solve(soccer.Task(CHAIN, state_names=["a", "b"], action_names=["go"]))
    assert solution.to_dataframe(solution.visits).to_dict() == {"go": {"a": 1_000, "b": 1_000}}
    with pytest.raises(soccer.SoccerError, match=r"shape \(2, 1\), not \(20,\)"):
        solution.to_dataframe(solution.returns)
    for labels in (["a"], ["a", "a"], 2):
        with pytest.raises(soccer.SoccerError, match="state_names must be 2 distinct labels"):
            soccer.Task(CHAIN, state_names=labels)
