"""The elements that all figures share: colors, panels, legends and the `apply_style` decorator."""

import colorsys
import math
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import wraps
from itertools import count
from typing import Any, cast

import numpy as np
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from soccer.figures import rendering
from soccer.figures.labels import Translator
from soccer.figures.rendering import add_fallback_fonts, is_rc_default, measure_text, style

PAGE_WIDTH = 6.3  # In inches: the text block of an A4 thesis.
CHARACTERS_PER_INCH = 16  # Of Latin text at the style's font size.
MAX_SUBTITLE_NAME_COUNT = 4
# The Okabe-Ito palette, which is color-blind safe.
BLUE, VERMILION, GREEN, PINK = "#0072b2", "#d55e00", "#009e73", "#cc79a7"
ORANGE, SKY, YELLOW, BLACK, GRAY = "#e69f00", "#56b4e9", "#f0e442", "#1a1a1a", "#777777"
COLORS = (BLUE, VERMILION, GREEN, PINK, ORANGE, SKY, BLACK, GRAY)
_PALETTE = (*COLORS, "#332288", "#999933", "#882255", "#117733", "#aa4499", "#44aa99", "#8c510a")
MARKERS = "os^DvP<X>"
DASHES = ("-", (0, (4, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (1, 1)), (0, (8, 2)), (0, (2, 1)))
# The built-in learners and players in the order of their series indices, the most used first.
BUILTIN_SERIES = (
    *("default", "textbook", "tiles", "charge", "sway", "intercept", "near", "random"),
    *("goalie", "guard", "sweeper", "block", "sarsa", "expected_sarsa", "double_q", "softmax"),
    *("still", "absent", "left", "centre", "right", "dribble"),
)
# The only label that `Axes.legend(labels)` skips.
NO_LEGEND = "_nolegend_"
# The label of a row's handle, which `Axes.legend(labels)` uses and the default legend omits.
ROW_HANDLE = "_row"
# `escape_label` escapes text for these settings.
TEXT_SETTINGS = {"text.usetex": False, "text.parse_math": True}

# Keyword arguments of a matplotlib artist.
type Style = dict[str, Any]
# Each is called with the axes or figure that a user's call drew on. `soccer.notebook` adds one.
draw_listeners: list[Callable[[Any], None]] = []
_is_plotting = ContextVar("is_plotting", default=False)


def apply_style[**Parameters, Result](
    plot: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Decorate `plot` to run in `style()`, and to finalize the artist that it returns.

    That adds fallback fonts, and excludes the new unlabeled artists from `Axes.legend(labels)`.
    """

    @wraps(plot)
    def plot_with_style(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if _is_plotting.get():  # The outermost plotting function does the rest.
            return plot(*args, **kwargs)
        axes = [value for value in (*args, *kwargs.values()) if isinstance(value, Axes)]
        existing = {child for ax in axes for child in ax.get_children()}
        with style(TEXT_SETTINGS), _is_plotting.set(True):
            result = plot(*args, **kwargs)
            if isinstance(result, Axes | Figure):
                for ax in result.axes if isinstance(result, Figure) else [result]:
                    for child in {*ax.lines, *ax.patches, *ax.collections} - existing:
                        label = str(child.get_label())
                        if label[:1] in ("", "_") and label != ROW_HANDLE:
                            child.set_label(NO_LEGEND)
                add_fallback_fonts(result)
                rendering.record_style(result.figure.figure)
                if plot.__module__.startswith("soccer.figures."):
                    _notify_listeners(result)
        return result

    return plot_with_style


def list_caller_modules() -> list[str]:
    """Return the module name of each frame on the call stack, innermost first."""
    return [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None)]


def _is_user_call() -> bool:
    """Return whether a user called a plotting function, as opposed to a report or a command."""
    modules = [name for name in list_caller_modules() if name.startswith("soccer.")]
    # A user's call enters the package through `apply_style` or `panels`.
    is_direct = modules[-1] == __name__ and all(".figures." in name for name in modules)
    return is_direct and threading.current_thread() is threading.main_thread()


def _notify_listeners(artist: Artist) -> None:
    for listener in draw_listeners if _is_user_call() else ():
        listener(artist)


def series(index: int) -> Style:
    """Return the style of a data series, which is distinct in grayscale too.

    Args:
        index: The zero-based index of the series. Markers and dashes repeat cyclically. Colors
            do not repeat, unless `axes.prop_cycle` is set and supplies them.

    Returns:
        The `color`, `marker` and `linestyle` keyword arguments of `Axes.plot`.
    """
    if colors := _get_user_colors():
        color = colors[index % len(colors)]
    elif index < len(_PALETTE):
        color = _PALETTE[index]
    else:  # Multiples of the golden ratio give well separated hues.
        color = to_hex(colorsys.hls_to_rgb(index * 0.618034 % 1, 0.3 + 0.1 * (index % 3), 0.6))
    marker, dashes = MARKERS[index % len(MARKERS)], DASHES[index % len(DASHES)]
    return {"color": color, "marker": marker, "linestyle": dashes}


def _get_user_colors() -> list[Any]:
    key: Any = "axes.prop_cycle"
    return [] if is_rc_default(key) else rcParams[key].by_key().get("color", [])


def assign_series(names: Iterable[Any]) -> dict[Any, Style]:
    """Return a distinct style for each of `names`. A built-in name has a fixed style."""
    names, builtins = list(dict.fromkeys(names)), () if _get_user_colors() else BUILTIN_SERIES
    fixed = {name: builtins.index(name) for name in names if name in builtins}
    free = (index for index in count() if index not in fixed.values())
    return {name: series(fixed[name] if name in fixed else next(free)) for name in names}


def panels(
    rows: int = 1, columns: int = 1, size: tuple[float, float] | None = None, **options: Any
) -> list[Axes]:
    """Create a figure with a grid of axes in the package's style, as pyplot's current figure.

    Args:
        rows: The number of rows.
        columns: The number of columns.
        size: The figure's (width, height) in inches. The default is `figure.figsize` if set, or
            else 6.3 wide.
        **options: Keyword arguments of `Figure.subplots`.

    Returns:
        The axes, in row-major order.
    """
    with style():
        size = size or _select_size(PAGE_WIDTH, min(3.2 * rows, 9.0))
        if _is_user_call():
            from matplotlib import pyplot  # Reports avoid this import, which selects a backend.

            figure = pyplot.figure(figsize=size, layout=rendering.AspectFreeLayout())
        else:
            figure = FigureCanvasAgg(Figure(size, layout=rendering.AspectFreeLayout())).figure
        rendering.record_style(figure)
        _notify_listeners(figure)
        return list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def _select_size(width: float, height: float) -> tuple[float, float]:
    return (width, height) if is_rc_default("figure.figsize") else tuple(rcParams["figure.figsize"])


def ensure_axes(ax: Axes | None, width: float, height: float, min_height: float = 0) -> Axes:
    """Return `ax`, or if it is None, new axes. `figure.figsize` overrides the size, in inches."""
    if ax is not None:
        return ax
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and _is_user_call() and pyplot.get_fignums() and not pyplot.gcf().axes:
        pyplot.gcf().set_layout_engine(rendering.AspectFreeLayout())
        return pyplot.gca()  # The user has just called `pyplot.figure`.
    width, height = _select_size(width, height + 1.5 * (get_font_scale() - 1))
    return panels(size=(width, max(height, min_height)))[0]


def measure_axes(ax: Axes) -> np.ndarray:
    """Return the approximate printed width and height of `ax`, in inches."""
    figure: Any = ax.figure
    return np.multiply(ax.get_position(original=True).size, figure.bbox.size) / figure.dpi


def get_font_scale(key: Any = "font.size") -> float:
    """Return the font size in the rcParam `key`, relative to the style's font size."""
    return FontProperties(size=rcParams[key]).get_size() / rendering.BASE_FONT_SIZE


def count_characters(inches: float, key: str = "font.size") -> int:
    """Return how many Latin characters fit in `inches`, at the font size in the rcParam `key`."""
    return max(8, int(inches * CHARACTERS_PER_INCH / get_font_scale(key)))


def add_subtitle(ax: Axes, translator: Translator, fields: Mapping[str, Iterable[Any]]) -> None:
    """Add `fields`, the names by key of a [subtitle] message, to the subtitle of the figure.

    All panels share one subtitle, which is the `suptitle`. A user's `suptitle` is preserved.
    """
    figure: Any = ax.figure
    previous_text, merged = getattr(figure, "soccer_subtitle", ("", dict[str, list[Any]]()))
    if figure.get_suptitle() != previous_text:
        return
    for key, names in fields.items():
        merged[key] = list(dict.fromkeys([*merged.get(key, []), *names]))
    parts = []
    for key, names in sorted(merged.items(), key=lambda item: item[0] == "preset"):
        labels = [translator.format_label(n, 56 if isinstance(n, tuple) else 28) for n in names]
        if len(labels) > MAX_SUBTITLE_NAME_COUNT:
            labels[2:] = [translator("subtitle.more", len(labels) - 2)]
        parts += [
            translator(f"subtitle.{key}", translator.translate_name(("list", *labels)))
        ] * bool(labels)
    text = " · ".join(parts)
    if measure_text(text) > count_characters(1.1 * figure.bbox.width / figure.dpi):
        text = "\n".join(parts)
    add_fallback_fonts(figure.suptitle(text, size="small", weight="normal"))
    figure.soccer_subtitle = text, merged


def add_note(ax: Axes, text: str) -> None:
    """Add `text` below the label of the x axis."""
    options: Style = {"size": "small", "ha": "center", "va": "top", "textcoords": "offset points"}
    ax.annotate(text, (0.5, 0), (0, -5), xycoords=ax.xaxis.label, **options)


def build_legend_note(text: str) -> Artist:
    """Return a legend handle that shows `text` without a symbol."""
    return Line2D([], [], linestyle="", label=text)


def add_legend(ax: Axes, *extra_handles: Artist, offset: float = 0.42) -> None:
    """Add a legend of the labeled artists and `extra_handles`, where it covers no data.

    It is `offset` inches below `ax` at the style's font size.
    """
    labeled = ax.get_legend_handles_labels()[0]
    handles = [*{str(handle.get_label()): handle for handle in labeled}.values(), *extra_handles]
    if not handles:
        return
    if not ax.figure.figure.get_layout_engine():  # The figure has no margin for a legend.
        ax.legend(handles=handles, loc="best", frameon=True)
        return
    labels = [str(handle.get_label()) for handle in handles]
    column_count = _count_legend_columns(labels, measure_axes(ax)[0] + 0.5)
    legend = ax.legend(handles=handles, loc="upper center", ncols=column_count, borderaxespad=0)
    scale = (get_font_scale("xtick.labelsize") + get_font_scale("axes.labelsize")) / 2
    shift = ScaledTranslation(0, -offset * scale, ax.figure.dpi_scale_trans)
    legend.set_bbox_to_anchor((0.5, 0), ax.transAxes + shift)


def _count_legend_columns(labels: Sequence[str], width: float) -> int:
    """Return the column count that gives a legend the fewest rows within `width` inches."""
    widths = [0.49 + 0.062 * measure_text(label) for label in labels]
    for row_count in range(1, len(labels)):
        columns = np.array_split(widths, math.ceil(len(labels) / row_count))
        if sum(map(max, columns)) * get_font_scale("legend.fontsize") <= width:
            return len(columns)
    return 1


def merge_legends(axes: Sequence[Axes], legend_ax: Axes | None = None) -> Figure:
    """Replace the legends of `axes` with one, in `legend_ax` or below them. Return the figure."""
    entries: dict[tuple[str, str], Any] = {}
    for legend in filter(None, (ax.get_legend() for ax in axes)):
        for handle, text in zip(legend.legend_handles, legend.texts, strict=True):
            last_label = text.get_text()
            entries[last_label, str(getattr(handle, "get_marker", str)())] = handle
        legend.remove()
    # Numbered actions are sorted. The final entry, such as the confidence band, stays last.
    ranks = {label: int(match[1]) for label, _ in entries if (match := re.match(r"(\d+): ", label))}
    keys = sorted(entries, key=lambda key: ranks.get(key[0], 1_000 + (key[0] == last_label)))
    handles, labels = [entries[key] for key in keys], [label for label, _ in keys]
    figure = cast(Figure, axes[0].figure)
    if entries and legend_ax:
        legend_ax.set_axis_off()
        legend_ax.legend(handles, labels, loc="center", labelspacing=1)
    elif entries:
        column_count = _count_legend_columns(labels, figure.get_figwidth() - 0.2)
        row_count = math.ceil(len(labels) / column_count)
        figure.set_figheight(figure.get_figheight() + 0.16 * max(0, row_count - 2))
        figure.legend(handles, labels, loc="outside lower center", ncols=column_count)
    return figure


def add_colorbar(ax: Axes, mappable: ScalarMappable, label: str) -> None:
    colorbar = ax.figure.colorbar(mappable, cax=ax.inset_axes((1.04, 0.1, 0.04, 0.8)), label=label)
    colorbar.ax.spines[:].set_visible(False)


def get_text_color(background: Any) -> str:
    """Return black or white, whichever contrasts with the color `background`."""
    red, green, blue = to_rgb(background)
    return BLACK if 0.3 * red + 0.59 * green + 0.11 * blue > 0.48 else "white"
