"""Figures of Q-values: a labeled table, and an animation of their change during training."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

import soccer
from soccer.errors import SoccerError
from soccer.figures import theme
from soccer.figures.labels import Translator, format_number
from soccer.figures.rendering import add_fallback_fonts, encode_gif, get_format, measure_text
from soccer.figures.theme import Style, apply_style
from soccer.figures.zones import add_policy_subtitle, grid_world, zone_values
from soccer.files import PathLike, write_file
from soccer.rules.parameters import load_preset

MAX_STATE_COUNT = 60  # A larger table shows only the most visited states by default.
MAX_MAP_COUNT = 8
FRAME_SECONDS, LAST_FRAME_SECONDS = 0.7, 2.5
GRID_WORLD_SHAPE = (25, 4)
SLIDE_SIZE, SLIDE_FONT_SCALE, MAX_NUMBER_SCALE = (12, 6.75), 1.5, 2.6
_NOTE_STYLE: Style = {"size": "small", "ha": "right", "va": "top", "textcoords": "offset points"}


@apply_style
def q_table(
    source: soccer.Policy | soccer.Training | soccer.Solution,
    ax: Axes | None = None,
    language: str = "en",
    *,
    states: Sequence[int] | None = None,
    actions: Sequence[str] | None = None,
    limits: tuple[float, float] | None = None,
) -> Axes:
    """Draw a Q-table with a row for each state and a column for each action.

    A state's greedy value is bold. The value of an untried action is in parentheses.

    Args:
        source: A tabular policy, or the return value of `soccer.train` or `soccer.solve`.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        states: The indices of the states to show. The default is all, or the 60 most visited.
        actions: The column labels. The default is a policy's action names, or else indices.
        limits: The (minimum, maximum) of the color scale, by default symmetric around zero.

    Returns:
        The axes that were drawn on.
    """
    table = _require_table(source)
    return _draw_table(table, None, ax, Translator(language), states, actions, limits)


def _require_table(source: Any) -> Any:
    """Return the policy or solution of `source`, which must have a row for each state."""
    table = getattr(source, "policy", source)
    if not hasattr(table, "q_values"):
        raise SoccerError(f"source must be a Policy, Training or Solution, not {source!r:.60}.")
    if getattr(table, "tilings", None):
        raise SoccerError(
            f"source must have a Q-table, but {table.name!r} has the weights of tiles. "
            "Draw it with policy_map."
        )
    return table


def _draw_table(
    table: Any,
    snapshot: np.ndarray | None,
    ax: Axes | None,
    translator: Translator,
    states: Sequence[int] | None,
    actions: Sequence[str] | None,
    limits: tuple[float, float] | None,
) -> Axes:
    """Draw `table` as `q_table` does, or its earlier `snapshot`, which has no visit counts."""
    q_values = table.q_values if snapshot is None else snapshot
    (state_count, action_count), is_policy = q_values.shape, hasattr(table, "actions")
    most_visited = np.argsort(-table.visits.sum(axis=1), kind="stable")[:MAX_STATE_COUNT]
    rows = sorted(most_visited) if states is None else list(states)
    if not rows or not {*rows} <= {*range(state_count)}:
        raise SoccerError(f"states must be indices from 0 to {state_count - 1}, not {rows!r:.60}.")
    if actions is None:
        actions = [a.name for a in table.actions] if is_policy else [*map(str, range(action_count))]
    if len(actions) != action_count:
        raise SoccerError(f"actions needs {action_count} names, not {len(actions)}.")
    row_labels = [_format_state(table, state, translator) for state in rows]
    scale, label_width = theme.get_font_scale(), max(map(measure_text, row_labels))
    width = 1.4 + (0.06 * label_width + max(2.4, 0.45 * action_count)) * scale
    height = 1.6 + 0.15 * scale * len(rows)
    ax = theme.ensure_axes(ax, width, height, min_height=height)
    values, is_untried = q_values[rows], (table.visits[rows] == 0) & (snapshot is None)
    limit = abs(values).max() or 1
    mesh = ax.pcolormesh(values, cmap="RdBu", clim=limits or (-limit, limit), ec="white", lw=0.3)
    is_maximum = values == values.max(axis=1, keepdims=True)
    is_greedy = is_maximum & ~is_maximum.all(axis=1, keepdims=True)
    for (row, column), value in np.ndenumerate(values):
        options: Style = {"size": "small", "ha": "center", "va": "center_baseline"}
        options["color"] = theme.get_text_color(mesh.to_rgba(value))
        options["weight"] = "bold" if is_greedy[row, column] else "normal"
        text = ("({})" if is_untried[row, column] else "{}").format(format_number(value, ".2f"))
        ax.text(column + 0.5, row + 0.5, text, in_layout=False, **options)
    ax.set_yticks(np.arange(len(rows)) + 0.5, row_labels)
    ax.xaxis.tick_top()
    column_labels = [translator.format_label(name, 22) for name in actions]
    rotation: Style = {"rotation": 35, "ha": "left", "rotation_mode": "anchor"}
    is_long = max(map(measure_text, column_labels)) > 5
    ax.set_xticks(np.arange(action_count) + 0.5, column_labels, **rotation if is_long else {})
    ax.xaxis.set_label_position("top")
    ax.set(xlabel=translator("axis.action"), ylabel=translator("axis.state"), ylim=(len(rows), 0))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    theme.add_colorbar(ax, mesh, translator("grid.value"))
    if is_untried.any():
        ax.annotate(translator("q.untried"), (1, 0), (0, -5), xycoords=ax.transAxes, **_NOTE_STYLE)
    if states is None and len(rows) < state_count:
        ax.set_ylabel(translator("q.most_visited", len(rows), state_count))
    if is_policy:
        add_policy_subtitle(ax, table, translator)
    return ax


def _format_state(table: Any, state: int, translator: Translator) -> str:
    """Return the index of `state`, and its range on each axis if `table` is a zone policy."""
    if not hasattr(table, "zones") or table.state:
        return str(state)
    zones, ranges = table.zones, []
    indices = np.unravel_index(state, zones.shape)
    for (name, edges), index in zip(zones.axes.items(), indices, strict=True):
        if len(edges) > 2:
            key = f"polar_{name}" if zones.polar and name in ("columns", "rows") else name
            low, high = (format_number(edge, ".3g") for edge in edges[index : index + 2])
            unit = "°" if key in ("polar_rows", "direction") else " m"
            ranges.append(translator("q.range", translator(f"q.{key}"), low, high + unit))
    return translator.translate_name(("case", state, ("list", *ranges))) if ranges else str(state)


def save_q_animation(
    source: soccer.Training | soccer.Solution, path: PathLike, language: str = "en"
) -> None:
    """Write a GIF of the Q-values at each checkpoint of training, on one color scale.

    A zone policy gets a map of the pitch for each action. A solution with 25 states and 4 actions
    is drawn as by `grid_world`, and any other table as by `q_table`.

    Args:
        source: The return value of `soccer.train` or `soccer.solve`, for a tabular learner.
        path: The .gif file to write.
        language: The language of the labels, "en" or "zh".
    """
    get_format(path, ["gif"])
    table, snapshots = _require_table(source), getattr(source, "q_tables", None)
    if not snapshots:
        raise SoccerError(
            "source must be the Training or Solution of a built-in or update-function learner, "
            f"which has q_tables, not {source!r:.60}."
        )
    if not isinstance(snapshots, dict):
        episodes = [point.episodes for point in cast(Any, source).curve]
        snapshots = dict(zip(episodes, snapshots, strict=True))
    limit, frames = max(abs(q_values).max() for q_values in snapshots.values()) or 1, []
    for episode_count, q_values in snapshots.items():
        frames.append(_render_frame(table, q_values, episode_count, (-limit, limit), language))
    write_file(path, encode_gif(frames, FRAME_SECONDS, LAST_FRAME_SECONDS))


@apply_style
def _render_frame(
    table: Any, q_values: np.ndarray, episodes: int, limits: tuple[float, float], language: str
) -> Image.Image:
    """Return an image of `q_values`, which `table` had after `episodes` of training."""
    translator, is_policy = Translator(language), hasattr(table, "actions")
    is_zone_policy = is_policy and not table.state and len(q_values) == table.zones.zone_count
    if is_zone_policy and len(table.actions) <= MAX_MAP_COUNT:
        with theme.style({"font.size": SLIDE_FONT_SCALE * rcParams["font.size"]}):
            ax = _draw_action_maps(table, q_values, limits, translator)
    elif not is_policy and q_values.shape == GRID_WORLD_SHAPE:
        ax = grid_world(q_values, None, language, limits=limits)
    else:
        ax = _draw_table(table, q_values, None, translator, None, None, limits)
    figure = cast(Figure, ax.figure)
    lines = filter(None, [translator("q.episodes", episodes), figure.get_suptitle()])
    figure.suptitle("\n".join(lines), size=ax.title.get_fontsize())
    add_fallback_fonts(figure)
    figure.set_dpi(120)
    canvas = cast(FigureCanvasAgg, figure.canvas)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").quantize(256)


def _draw_action_maps(
    policy: soccer.Policy, q_values: np.ndarray, limits: tuple[float, float], translator: Translator
) -> Axes:
    """Draw each action's column of `q_values` on a pitch, and return the last axes."""
    count, preset = len(policy.actions), policy.parameters or "thesis"
    row_count = 2 if count > 3 and not (policy.zones.polar and count == 4) else 1
    column_count = math.ceil(count / row_count)
    axes = theme.panels(row_count, column_count, SLIDE_SIZE)
    form = ".2f" if limits[1] < 10 else ".0f"
    columns, pitch = q_values.T, load_preset(preset).pitch
    for index, (action, values, ax) in enumerate(zip(policy.actions, columns, axes, strict=False)):
        label = translator("grid.value") if index == column_count - 1 else None
        options: Style = {"label": label, "limits": limits, "diverging": True, "form": form}
        zone_values(values, preset, ax, translator.language, **options)
        ax.set_title(translator.format_label(action.name, 28))
        ax.label_outer()
        width, height = theme.measure_axes(ax) / (pitch.half_length, pitch.width)
        if width > height and not policy.zones.polar:  # Stretched zones fit larger numbers.
            ax.set_aspect("auto")
            for text in ax.texts:
                text.set_fontsize(
                    float(text.get_fontsize()) * min(width / height, MAX_NUMBER_SCALE)
                )
    for unused_ax in axes[count:]:
        unused_ax.remove()
    add_policy_subtitle(ax, policy, translator)
    return ax
