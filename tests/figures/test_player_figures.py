"""Figures of rankings, learning, Q-values, replays and a keeper's targets."""

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from PIL import Image, ImageSequence

import soccer
from soccer import figures
from soccer.figures import replays
from soccer.figures.theme import VERMILION
from soccer.figures.zones import assign_action_colors


@pytest.fixture(scope="module")
def training():
    return soccer.train("shooter", "sway", "textbook", 400, settings={"zones": "2x2"})


def get_texts(texts):
    return [text.get_text() for text in texts]


def test_ranking_sorts_arms_and_reports_failures(tmp_path):
    (tmp_path / "bad.py").write_text("def broken(view):\n    return view.bal\n")
    vary = {"keeper": [f"{tmp_path}/bad.py:broken", "absent", "charge"]}
    with pytest.raises(soccer.SoccerError):
        experiment = soccer.Experiment(shooter="near", runs=2, test_episodes=200, vary=vary)
        soccer.run(experiment, tmp_path / "results", workers=1)
    results = soccer.Results(tmp_path / "results")
    ax = figures.ranking(results)
    assert get_texts(ax.get_yticklabels()) == ["1. charge", "2. absent", results.failures[0]["arm"]]
    bounds = [segment[:, 0] for segment in ax.collections[0].get_segments()[:2]]
    assert bounds == pytest.approx(100 * results.summary.loc[[2, 1], ["low", "high"]].to_numpy())
    assert ax.texts[-1].get_text() == "failed: Unknown field 'bal'. Did you mean 'ball'?"
    assert ax.texts[-1].get_position()[1] == 2


def test_ranking_rejects_a_numeric_sweep(run_experiment):
    with pytest.raises(soccer.SoccerError, match="has no ranking"):
        figures.ranking(run_experiment(shooter="near", vary={"keeper.speed": [2, 4]}))


def test_outcomes_label_tackles(run_experiment):
    results = run_experiment(shooter="dribble", keeper="charge")
    expected = f"{100 * results.summary['tackle'][0]:.0f}"
    assert expected in get_texts(figures.outcomes(results).texts)


def test_training_curve_shows_band_and_exploring_rate(training):
    ax = figures.training_curve(training)
    band = ax.collections[0].get_paths()[0].vertices
    assert [*np.unique(band[band[:, 0] == 400, 1])] == pytest.approx(
        100 * np.array(training.intervals[-1])
    )
    assert ax.lines[1].get_ydata()[-1] == 100 * training.curve[-1].training_rate
    assert len(figures.training_curve(training, exploring=False).lines) == 1


def test_learning_curves_show_exploring_rate(run_experiment):
    results = run_experiment()
    greedy, exploring = figures.learning_curves(results, exploring=True).lines
    expected = 100 * results.curves.query("episodes == 400")["training_rate"].mean()
    assert exploring.get_ydata()[-1] == pytest.approx(expected)
    assert exploring.get_color() == greedy.get_color()


def test_q_table_labels_states_actions_and_values(training):
    q_values = np.arange(16).reshape(4, 4) / 10
    policy = training.policy.replace_tables(q_values, (q_values != 0.9).astype(int))
    ax = figures.q_table(policy, states=[2])
    assert get_texts(ax.get_yticklabels()) == ["2: x 26.2 to 52.5 m, y −34 to 0 m"]
    assert get_texts(ax.get_xticklabels()) == [action.name for action in policy.actions]
    note = "In parentheses: never tried, so the initial value"
    assert get_texts(ax.texts) == ["0.80", "(0.90)", "1.00", "1.10", note]
    assert [text.get_fontweight() == "bold" for text in ax.texts[:4]] == [False] * 3 + [True]
    with pytest.raises(soccer.SoccerError, match="states must be indices from 0 to 3"):
        figures.q_table(policy, states=[4])
    with pytest.raises(soccer.SoccerError, match="weights of tiles"):
        figures.q_table(soccer.train("shooter", "sway", "tiles", 10))


def test_q_animation_has_one_color_scale(training, tmp_path, monkeypatch):
    scales = []
    monkeypatch.setattr(figures.theme, "add_colorbar", lambda _, m, __: scales.append(m.get_clim()))
    solution = soccer.solve(soccer.grid_world(), episodes=3)
    for source, tables in (training, training.q_tables), (solution, [*solution.q_tables.values()]):
        scales.clear()
        figures.save_q_animation(source, tmp_path / "q.gif")
        limit = np.abs(tables).max()
        assert scales == [(-limit, limit)] * Image.open(tmp_path / "q.gif").n_frames
        assert len(scales) == len(tables)
    with pytest.raises(soccer.SoccerError, match="q_tables"):
        figures.save_q_animation(training.policy, tmp_path / "q.gif")


@pytest.mark.parametrize(
    ("role", "settings"),
    [("keeper", {"keeper.actions": "depths"}), ("shooter", {"shooter.aims": 12})],
)
def test_ordered_actions_have_monotonic_lightness(role, settings):
    opponent = "near" if role == "keeper" else "sway"
    actions = soccer.train(role, opponent, episodes=1, settings=settings).policy.actions
    colors = np.array(assign_action_colors(actions))
    assert len(np.unique(colors, axis=0)) == len(actions)
    assert (np.diff(colors[role == "shooter" :] @ [0.3, 0.59, 0.11]) < 0).all()


def test_target_field_shows_the_strategy_targets():
    def track_ball(view):
        return view.keeper.x - 1, view.ball.y

    ax = figures.target_field(track_ball, position=(50, 3))
    balls, targets = (np.asarray(points.get_offsets()) for points in ax.collections[-2:])
    assert targets[:, 0] == pytest.approx(49)
    assert targets[:, 1] == pytest.approx(balls[:, 1].clip(-20.16, 20.16))
    with pytest.raises(soccer.SoccerError, match="position must be"):
        figures.target_field("sway", position="ab")


def test_target_field_names_the_strategies_of_a_mixture():
    ax = figures.target_field(soccer.mix({"sway": 1, "charge": 1}))
    assert get_texts(ax.get_legend().texts)[:2] == ["sway", "charge"]


def test_replay_shows_shooter_and_actions(tmp_path, monkeypatch):
    replay = soccer.replay("near", "sway", settings={"start.ball_x": 27, "start.ball_y": 0})
    ax = figures.replay_still(replay)
    assert "Shooter: dribble ×2 → shoot\nKeeper: sway ×3" in get_texts(ax.texts)
    captions = [replays._format_caption(replay, t, replays.Translator()) for t in (0.9, 1.1)]
    assert [caption.split()[3] for caption in captions] == ["dribble", "shoot"]
    monkeypatch.setattr(replays, "MAX_FRAME_COUNT", 2)
    figures.save_replay(replay, tmp_path / "a.gif")
    frames = ImageSequence.Iterator(Image.open(tmp_path / "a.gif"))
    # The shooter and the trail of its shot are vermilion.
    differences = [np.array(frame.convert("RGB")) / 255 - to_rgb(VERMILION) for frame in frames]
    first_count, last_count = ((abs(d).max(axis=2) < 0.1).sum() for d in differences)
    assert 0 < first_count < last_count


def test_replay_draws_observations_beside_the_truth():
    replay = soccer.replay("dribble", "guard", settings={"keeper.sensor_noise": 2})
    assert {observation.role for observation in replay.observations} == {"keeper"}
    seen = [[observation.ball_x, observation.ball_y] for observation in replay.observations]
    ax = figures.replay_still(replay)
    assert seen in [line.get_xydata().tolist() for line in ax.lines]
    assert "ball as the keeper saw it" in [line.get_label() for line in ax.lines]
    assert soccer.replay("dribble", "guard").observations == ()
