"""Figures that compare predicted goal probabilities with the outcomes of recorded shots."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D

import soccer
from soccer.figures import theme
from soccer.figures.labels import Translator
from soccer.figures.pitch import add_preset_subtitle, draw_pitch
from soccer.figures.theme import BLACK, BLUE, GRAY, SKY, Style, apply_style

# Most shots have a very low goal probability, so the lowest bins are narrower.
BIN_EDGES = (0.05, 0.15, 0.3, 0.5, 0.7, 0.9)
_COLORMAP = LinearSegmentedColormap.from_list("probability", ["0.86", SKY, BLUE, "#08214a"])
_GOAL_STYLE: Style = {"marker": "^", "edgecolors": BLACK, "linewidths": 0.3, "zorder": 4}
_OTHER_STYLE: Style = {"marker": "o", "edgecolors": "none", "zorder": 1}


@apply_style
def calibration_plot(
    prediction: soccer.Prediction, ax: Axes | None = None, language: str = "en"
) -> Axes:
    """Plot the observed goal rate against the predicted probability, with 95% Wilson intervals.

    Args:
        prediction: The return value of `soccer.predict_shots`, for shots with outcomes.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".

    Returns:
        The axes that were drawn on.
    """
    translator, ax = Translator(language), theme.ensure_axes(ax, 3.6, 4.0)
    prediction = prediction.drop_touched()
    brier_scores = prediction.scores()["brier"]
    for index, (name, probabilities) in enumerate(prediction.predictor_probabilities.items()):
        x, y, *bounds = _compute_calibration(probabilities, prediction.goals)
        errors, style = abs(np.array(bounds) - y), theme.series(index)
        label = translator(f"shots.{name}", brier=brier_scores[name])
        ax.errorbar(x, y, errors, label=label, elinewidth=0.7, clip_on=False, **style)
    ax.plot([0, 1], [0, 1], color=GRAY, linewidth=0.6, zorder=1)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    ax.set(xlabel=translator("shots.predicted"), ylabel=translator("shots.observed"))
    theme.add_legend(ax, Line2D([], [], color=GRAY, lw=0.6, label=translator("shots.perfect")))
    add_preset_subtitle(ax, prediction.parameters, translator)
    return ax


def _compute_calibration(probabilities: np.ndarray, is_goal: np.ndarray) -> np.ndarray:
    """Return four rows over the bins: mean probability, goal rate, lower and upper bound."""
    from scipy.stats import binomtest  # This import is slow, and `shot_map` does not need it.

    bins, rows = np.digitize(probabilities, BIN_EDGES), []
    for mask in (bins == index for index in np.unique(bins)):
        test = binomtest(int(is_goal[mask].sum()), int(mask.sum()))
        bounds = test.proportion_ci(method="wilson")
        rows.append((probabilities[mask].mean(), test.statistic, *bounds))
    return np.transpose(rows)


@apply_style
def shot_map(prediction: soccer.Prediction, ax: Axes | None = None, language: str = "en") -> Axes:
    """Plot the position of each shot, colored by its goal probability. Goals are triangles.

    Args:
        prediction: The return value of `soccer.predict_shots`.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".

    Returns:
        The axes that were drawn on.
    """
    translator, pitch = Translator(language), prediction.parameters.pitch
    ax = draw_pitch(pitch, theme.ensure_axes(ax, 4.6, 4.7), language)
    shots, probabilities = prediction.normalized_shots, prediction.goal_probability
    is_goal = prediction.goals if "outcome" in shots else np.zeros(len(shots), bool)
    size = np.clip(500 / len(shots) ** 0.5, 2, 30)
    for name, mask, style in (("scored", is_goal, _GOAL_STYLE), ("other", ~is_goal, _OTHER_STYLE)):
        indices = np.flatnonzero(mask)[np.argsort(probabilities[mask])]  # The highest is on top.
        x, y = shots[["ball_x", "ball_y"]].to_numpy()[indices].T
        area = size * (1.8 if name == "scored" else 1)
        points = ax.scatter(x, y, area, probabilities[indices], cmap=_COLORMAP, **style)
        points.set(clim=(0, 1), rasterized=len(shots) > 10_000)
        if "outcome" in shots:
            label = translator(f"shots.{name}", count=len(indices))
            ax.plot([], [], color=GRAY, linestyle="", marker=style["marker"], label=label)
    # The view is cropped to the shots and the penalty area.
    goal_x, margin = pitch.half_length, pitch.half_length / 40
    max_y = max(shots["ball_y"].abs().max(), pitch.area_width / 2, pitch.width / 4) + margin
    ax.set_xlim(left=min(shots["ball_x"].min(), goal_x / 2, goal_x - pitch.area_depth) - margin)
    ax.set_ylim(-max_y, max_y)
    theme.add_colorbar(ax, points, translator("shots.predicted"))
    theme.add_legend(ax)
    add_preset_subtitle(ax, prediction.parameters, translator)
    return ax
