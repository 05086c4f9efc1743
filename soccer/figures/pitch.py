"""Scale drawings of the half pitch: empty, at one moment, and as explanatory diagrams."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.patches import Circle, Polygon, Rectangle
from matplotlib.ticker import MaxNLocator

from soccer.figures import theme
from soccer.figures.labels import Translator, build_preset_label
from soccer.figures.rendering import add_fallback_fonts, style
from soccer.figures.theme import BLACK, BLUE, GRAY, VERMILION, Style, apply_style
from soccer.rules.parameters import Parameters, Pitch, Preset, load_preset

# ball_x, ball_y, keeper_x, keeper_y and the keeper's heading, as `Replay.at` returns them.
type Moment = Mapping[str, float]
BALL_STYLE: Style = {"marker": "o", "ms": 4.5, "color": BLACK, "mfc": "white", "zorder": 7}
_RING_STYLE: Style = {"facecolor": (BLUE, 0.15), "edgecolor": BLUE, "linewidth": 0.9, "zorder": 5}
_GOAL_STYLE: Style = {"facecolor": "0.85", "edgecolor": BLACK, "linewidth": 1.1, "zorder": 2}
_FAN_STYLE: Style = {"color": VERMILION, "alpha": 0.18, "linewidth": 0}
# The vertices of the keeper's arrowhead for a heading of 0, in capture radii.
_ARROW = np.array([0.8, -0.5 + 0.45j, -0.2, -0.5 - 0.45j])


def get_goal_depth(pitch: Pitch) -> float:
    """Return the drawn depth of the goal in meters. The simulation ends at the goal line."""
    return 0.04 * pitch.half_length


def add_preset_subtitle(ax: Axes, parameters: Parameters, translator: Translator) -> None:
    """Name the preset of `parameters` in the subtitle of the figure."""
    theme.add_subtitle(ax, translator, {"preset": [build_preset_label(parameters)]})


@apply_style
def draw_pitch(
    pitch: Pitch | None = None, ax: Axes | None = None, language: str = "en", *, min_x: float = 0
) -> Axes:
    """Draw the empty half pitch in meters, with the goal on the right.

    Args:
        pitch: The dimensions, by default those of the "thesis" preset.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        min_x: The smallest x to show, in meters. A penalty may start behind the halfway line.

    Returns:
        The axes that were drawn on.
    """
    translator, pitch, ax = Translator(language), pitch or Pitch(), theme.ensure_axes(ax, 3.9, 4.4)
    goal_x, max_y, depth = pitch.half_length, pitch.width / 2, get_goal_depth(pitch)
    area_x, area_y = goal_x - pitch.area_depth, pitch.area_width / 2
    outline = [(min_x, -max_y), (goal_x, -max_y), (goal_x, max_y), (min_x, max_y)]
    outline += [(0, max_y), (0, -max_y)]
    area = [(goal_x, -area_y), (area_x, -area_y), (area_x, area_y), (goal_x, area_y)]
    lines = LineCollection([outline, area], colors=[BLACK, GRAY], linewidths=[0.8, 0.5], zorder=2)
    ax.add_collection(lines)
    ax.add_patch(Rectangle((goal_x, -pitch.post), depth, pitch.goal_width, **_GOAL_STYLE))
    ax.set(
        xlim=(min_x - depth / 3, goal_x + 1.3 * depth), ylim=(-max_y - depth / 3, max_y + depth / 3)
    )
    ax.set(aspect="equal", xlabel=translator("axis.x"), ylabel=translator("axis.y"))
    ax.spines[:].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return ax


def draw_moment(ax: Axes, moment: Moment, capture_radius: float) -> list[Artist]:
    """Draw the ball, and the keeper with its heading and capture ring.

    Args:
        ax: The axes of a pitch, as `draw_pitch` returns them.
        moment: `ball_x`, `ball_y`, `keeper_x` and `keeper_y` in meters, and the keeper's
            `heading` in degrees, as `Replay.at` returns them.
        capture_radius: The radius of the ring in meters.

    Returns:
        The artists of the ring, the keeper and the ball.
    """
    center = complex(moment["keeper_x"], moment["keeper_y"])
    arrow = center + capture_radius * np.exp(1j * math.radians(moment["heading"])) * _ARROW
    ring = ax.add_patch(Circle((center.real, center.imag), capture_radius, **_RING_STYLE))
    keeper = ax.add_patch(Polygon(np.c_[arrow.real, arrow.imag], color=BLUE, lw=0, zorder=6))
    artists = [ring, keeper, *ax.plot(moment["ball_x"], moment["ball_y"], **BALL_STYLE)]
    for artist in artists:
        artist.set_label(theme.NO_LEGEND)
    return artists


class Camera:
    """A renderer of episode states as RGB images, which caches the drawn pitch.

    Args:
        pitch: The dimensions of the pitch.
        language: The language of the labels, "en" or "zh".
        title: The title of every image.
        dpi: The resolution in pixels per inch. An image is 4.0 x 4.8 inches.
        legend: The labeled artists that a legend below the pitch shows.
        min_x: The smallest x to show, in meters.
    """

    def __init__(
        self,
        pitch: Pitch,
        language: str = "en",
        title: str = " ",
        dpi: int = 120,
        *,
        legend: Sequence[Artist] = (),
        min_x: float = 0,
    ):
        with style(theme.TEXT_SETTINGS):
            ax = theme.panels(size=(4.0, 4.8))[0]
            self._ax = draw_pitch(pitch, ax, language, min_x=min_x)
            ax.set_title(title, pad=30 * theme.get_font_scale())  # The caption has up to 2 lines.
            self._caption = ax.text(0.5, 1.01, "", ha="center", va="bottom")
            self._caption.set_transform(ax.transAxes)
            theme.add_legend(ax, *legend)
            add_fallback_fonts(ax)
            ax.figure.set_dpi(dpi)
            self._canvas = cast(FigureCanvasAgg, ax.figure.canvas)
            self._canvas.draw()
        self._background = self._canvas.copy_from_bbox(ax.figure.bbox)

    @apply_style
    def picture(
        self,
        moment: Moment,
        capture_radius: float,
        caption: str = "",
        overlay: Callable[[Axes], list[Artist]] | None = None,
    ) -> np.ndarray:
        """Render the ball and the keeper on the pitch.

        Args:
            moment: The positions and the heading, as for `draw_moment`.
            capture_radius: The radius of the keeper's ring in meters.
            caption: The text above the pitch.
            overlay: A function that adds artists to the axes for this image, and returns them.

        Returns:
            A uint8 array of shape (height, width, 3).
        """
        self._canvas.restore_region(self._background)
        self._caption.set_text(caption)
        add_fallback_fonts(self._caption)
        self._ax.draw_artist(self._caption)
        artists = overlay(self._ax) if overlay else []
        for artist in (*artists, *draw_moment(self._ax, moment, capture_radius)):
            self._ax.draw_artist(artist)
            artist.remove()
        return np.array(self._canvas.buffer_rgba())[..., :3].copy()


@apply_style
def shot_geometry(preset: Preset = "thesis", ax: Axes | None = None, language: str = "en") -> Axes:
    """Draw to scale a shot at the leftmost aim, and the keeper's run to intercept it.

    Args:
        preset: A preset name, a preset file or a `Parameters`.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".

    Returns:
        The axes that were drawn on.
    """
    translator, parameters = Translator(language), load_preset(preset)
    pitch, keeper, shooter = parameters.pitch, parameters.keeper, parameters.shooter
    ax = draw_pitch(pitch, theme.ensure_axes(ax, 4.2, 4.4), language)
    goal_x, post, goal_depth = pitch.half_length, pitch.post, get_goal_depth(pitch)
    distance = min(2.05 * post, 0.9 * goal_x)
    x, y = goal_x - distance, -min(1.1 * post, 0.45 * pitch.width)
    edges = np.linspace(post, -post, shooter.aims + 1)
    ax.hlines(edges, goal_x, goal_x + goal_depth, BLACK, linewidth=0.6, zorder=3)
    for edge in edges:
        ax.plot([x, goal_x], [y, edge], color=GRAY, linewidth=0.5, linestyle=(0, (1, 2)))
    label_x = goal_x + 1.25 * max(goal_depth, keeper.capture_radius)
    for name, offset in (("left", 2), ("centre", 0), ("right", -2)) if shooter.aims == 3 else ():
        ax.text(label_x, offset * post / 3, translator(f"geometry.{name}"), va="center")
    aim_y = post * (1 - 1 / shooter.aims) if shooter.aims > 1 else post / 2
    label = translator("geometry.flight", parameters.ball.speed)
    ax.plot([x, goal_x], [y, aim_y], "--", color=VERMILION, label=label)
    angle, noise = math.atan2(aim_y - y, distance), math.radians(shooter.kick_noise)
    fan = [(goal_x, y + distance * math.tan(min(angle + error, 1.5))) for error in (-noise, noise)]
    label = translator("geometry.noise", shooter.kick_noise)
    ax.add_patch(Polygon([(x, y), *fan], label=label, **_FAN_STYLE))
    label = translator("geometry.run", keeper.speed)
    ax.plot([goal_x] * 2, [-post / 3, aim_y], "^-", c=BLUE, lw=2, markevery=[1], ms=6, label=label)
    moment = {"ball_x": x, "ball_y": y, "keeper_x": goal_x, "keeper_y": -post / 3, "heading": 90}
    ax.set_xlim(x - 0.12 * distance, goal_x + goal_depth + 0.35 * distance)
    ax.set_ylim(-1.9 * post, 1.8 * post)
    return _annotate_diagram(ax, moment, parameters, translator)


@apply_style
def zig_zag(
    preset: Preset = "thesis", ax: Axes | None = None, language: str = "en", **charge: float
) -> Axes:
    """Draw the path of the keeper `charge` toward a stationary ball.

    Args:
        preset: A preset name, a preset file or a `Parameters`.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        **charge: The keeper's parameters: `half_angle` in degrees, and `gain` in meters per leg.

    Returns:
        The axes that were drawn on.
    """
    from soccer.players.registry import resolve_player  # This import loads the engine.

    translator, parameters = Translator(language), load_preset(preset)
    keeper: Any = resolve_player({"use": "charge", **charge}, "keeper")
    pitch, half_angle = parameters.pitch, keeper.parameters["half_angle"]
    ax = draw_pitch(pitch, theme.ensure_axes(ax, 5.4, 3.9), language)
    goal_x, gain = pitch.half_length, keeper.parameters["gain"] * pitch.scale
    distance, slope = 0.45 * goal_x, math.tan(math.radians(half_angle))
    # Each leg ends on the opposite edge of the fan, `gain` closer, and within the penalty area.
    advances = np.arange(0, min(pitch.area_depth, distance) + 1e-9, max(gain, distance / 100))
    ball_x, x = goal_x - distance, goal_x - advances
    y = np.sign(advances) * (distance - advances) * slope * (-1) ** np.arange(len(advances))
    fan = [(ball_x, 0), (goal_x, distance * slope), (goal_x, -distance * slope)]
    ax.add_patch(Polygon(fan, label=translator("geometry.fan", half_angle), **_FAN_STYLE))
    ax.plot(x, y, "o-", c=BLUE, lw=1.6, ms=3, label=translator("geometry.legs", round(gain, 2)))
    moment = {"ball_x": ball_x, "ball_y": 0, "keeper_x": x[-1], "keeper_y": y[-1], "heading": 180}
    max_y = 1.15 * max(pitch.post, min(distance * slope, pitch.width / 2))
    ax.set_xlim(goal_x - 1.08 * distance, goal_x + 1.3 * get_goal_depth(pitch))
    ax.set_ylim(-max_y, max_y)
    return _annotate_diagram(ax, moment, parameters, translator)


def _annotate_diagram(
    ax: Axes, moment: Moment, parameters: Parameters, translator: Translator
) -> Axes:
    """Draw `moment` with labels for the ball and the capture ring, and add the legend."""
    radius = parameters.keeper.capture_radius
    ring, *_ = draw_moment(ax, moment, radius)
    ring.set_label(translator("geometry.ring", radius))
    label, ball = translator("geometry.ball"), (moment["ball_x"], moment["ball_y"])
    ax.annotate(label, ball, (0, -5), va="top", textcoords="offset points", ha="center")
    theme.add_legend(ax)
    add_preset_subtitle(ax, parameters, translator)
    return ax
