"""A keeper's strategy as a vector field: the target for each position of the ball."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize

from soccer.figures import theme
from soccer.figures.labels import Translator
from soccer.figures.pitch import add_preset_subtitle, draw_pitch
from soccer.figures.theme import BLACK, GRAY, apply_style
from soccer.figures.zones import assign_action_colors, draw_keeper_pose
from soccer.rules.parameters import Preset
from soccer.rules.validation import Settings

if TYPE_CHECKING:
    from soccer.players.registry import PlayerSpec

GRID_SHAPE = (7, 9)  # The number of ball positions along x and along y.


@apply_style
def target_field(
    keeper: PlayerSpec,
    ax: Axes | None = None,
    language: str = "en",
    *,
    position: tuple[float, ...] | None = None,
    preset: Preset | None = None,
    settings: Settings | None = None,
) -> Axes:
    """Draw a line from each ball position on a grid to the keeper's target, before any shot.

    Colors show the action of a policy or mixture, and otherwise the ball's y. A target outside
    the penalty area is moved to the nearest point in it, as in play.

    Args:
        keeper: A built-in's name, "FILE.py:FUNCTION", a function, or a policy or its file.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        position: The keeper's (x, y) or (x, y, heading), in meters and degrees. The default is
            the center of the goal, facing the field.
        preset: A preset's name, file or `Parameters`. By default a policy's rules, or "thesis".
        settings: Values by dotted name, such as {"guard.depth": 6}.

    Returns:
        The axes that were drawn on.
    """
    # These imports load the engine.
    from soccer.simulation.evaluation import resolve_fixed_setup
    from soccer.simulation.keeper_targets import compute_targets

    translator, setup = (
        Translator(language),
        resolve_fixed_setup("dribble", keeper, preset, settings),
    )
    parameters, pitch = setup.parameters, setup.parameters.pitch
    x, y = ((np.arange(count) + 0.5) / count for count in GRID_SHAPE)
    balls = np.stack(np.meshgrid(x * pitch.half_length, (y - 0.5) * pitch.width), -1).reshape(-1, 2)
    targets, strategies, pose = compute_targets(setup, balls, position)
    ax = draw_pitch(pitch, theme.ensure_axes(ax, 4.6, 5.2), language)
    if setup.keeper.children:
        leaves = [player for player in setup.keeper.walk_tree() if not player.children]
        # The colors of filled zones are too light for lines. The exponent preserves their order.
        palette = dict(zip(leaves, np.power(assign_action_colors(leaves), 3), strict=True))
        colors: Any = [palette[strategy] for strategy in strategies]
        for leaf in (leaf for leaf in palette if leaf in strategies):
            ax.fill([], [], color=palette[leaf], label=translator.format_label(leaf.name, 28))
    else:
        scale = ScalarMappable(Normalize(-pitch.width / 2, pitch.width / 2), "viridis")
        colors = scale.to_rgba(balls[:, 1])
        theme.add_colorbar(ax, scale, translator("field.ball_y"))
    segments = list(np.stack([balls, targets], axis=1))
    ax.add_collection(LineCollection(segments, colors=colors, linewidths=0.5, alpha=0.6))
    ax.scatter(
        balls[:, 0],
        balls[:, 1],
        s=16,
        facecolors="white",
        edgecolors=colors,
        linewidths=1.2,
        zorder=3,
    )
    ax.scatter(
        targets[:, 0],
        targets[:, 1],
        s=12,
        c=colors,
        marker="D",
        edgecolors=BLACK,
        linewidths=0.3,
        zorder=8,
    )
    ax.plot([], [], "o", color=GRAY, mfc="white", label=translator("field.ball"))
    ax.plot([], [], "D", color=GRAY, markersize=3.5, label=translator("field.target"))
    draw_keeper_pose(ax, pose, parameters.keeper.capture_radius, translator)
    theme.add_legend(ax)
    theme.add_subtitle(ax, translator, {"keeper": [setup.keeper.name]})
    add_preset_subtitle(ax, parameters, translator)
    return ax
