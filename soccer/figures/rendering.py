"""Rendering of figures to files, with the style sheet and a font for every character.

Nothing here needs a display, and changes to the global rcParams last only for a `with` block.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from io import BytesIO
from numbers import Real
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from PIL import Image

from soccer.errors import SoccerError
from soccer.files import PathLike, write_file

# The savefig options of a report's formats. Dates are omitted, so that the output is reproducible.
FORMATS: dict[str, dict[str, Any]] = {
    # An explicit backend gets a temporary canvas, whose large buffer the next figure can reuse.
    "png": {"backend": "agg", "pil_kwargs": {"compress_level": 2}},
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
}
_SAVE_OPTIONS = FORMATS | {
    name: {"pil_kwargs": {"compression": "tiff_lzw"}} for name in ("tif", "tiff")
}
BASE_FONT = "DejaVu Sans"  # Bundled with matplotlib.
CHINESE_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans SC", "Source Han Sans SC", "Microsoft YaHei", "PingFang SC"),
    *("Hiragino Sans GB", "Heiti SC", "SimHei", "WenQuanYi Micro Hei", "Noto Sans CJK JP"),
)
_STYLE_PATH = Path(__file__).with_name("thesis.mplstyle")
_STYLE: Any = matplotlib.rc_params_from_file(_STYLE_PATH, use_default_template=False)
BASE_FONT_SIZE: float = _STYLE["font.size"]
_is_style_active = ContextVar("is_style_active", default=False)
# The name of a matplotlib style, the path of a style file, or rcParams by name.
type StyleSpec = PathLike | Mapping[str, Any]


class MissingGlyphError(SoccerError):
    """No installed font has a glyph for a character of a figure's text."""


@contextmanager
def style(*styles: StyleSpec) -> Iterator[None]:
    """Apply the package's style to all plotting and saving within a `with` block.

    The package's style sets only the rcParams that have matplotlib's default. Changes to
    rcParams within the block override it, and are reverted at the end of the block.

    Args:
        *styles: Styles to apply on top, in order. Each is the name of a matplotlib style, the
            path of a style file, or a dictionary of rcParams.

    Returns:
        A context manager, whose value is None.
    """
    rc: Any = matplotlib.rcParams
    previous = _read_rc()
    try:
        if not _is_style_active.get():
            rc.update({key: value for key, value in _STYLE.items() if is_rc_default(key)})
        for spec in styles:
            try:
                matplotlib.style.use(spec)  # type: ignore[arg-type]
            except (OSError, KeyError, ValueError, TypeError) as error:
                raise SoccerError(
                    "style must be a name in matplotlib.style.available, a style file or a "
                    f"dictionary of rcParams, not {spec!r}: {error}"
                ) from None
        with _is_style_active.set(True):
            yield
    finally:
        rc.update({key: value for key, value in previous.items() if rc[key] is not value})


def _read_rc() -> dict[str, Any]:
    """Return the rcParams, except for those that pyplot sets once, when it loads a backend."""
    rc: Any = matplotlib.rcParams
    return {key: rc[key] for key in rc if key not in ("backend", "interactive")}


def is_rc_default(key: Any) -> bool:
    """Return whether the rcParam `key` has matplotlib's default."""
    value, default = matplotlib.rcParams[key], matplotlib.rcParamsDefault[key]
    # Identity distinguishes an explicit font.size of 10 from the default, which is also 10.
    return value is default if isinstance(value, float) else value == default


def _find_rc_changes() -> dict[str, Any]:
    """Return the rcParams that have changed since matplotlib read its matplotlibrc."""
    initial: Any = matplotlib.rcParamsOrig
    return {key: value for key, value in _read_rc().items() if value != initial[key]}


def record_style(figure: Any) -> None:
    """Store the current style in `figure`, for `render_figure` in this or another process."""
    figure.soccer_style = _find_rc_changes()


class AspectFreeLayout(ConstrainedLayoutEngine):
    """A constrained layout that ignores fixed aspect ratios, for which margins are too small."""

    def execute(self, fig: Figure) -> None:
        aspects = {ax: ax.get_aspect() for ax in fig.axes}
        for ax in aspects:
            ax.set_aspect("auto")
        try:
            super().execute(fig)
        finally:
            for ax, aspect in aspects.items():
                ax.set_aspect(aspect)


def save(
    axes_or_figure: Figure | Axes,
    path: PathLike,
    *more_paths: PathLike,
    dpi: float | None = None,
    **options: Any,
) -> None:
    """Write a figure to one or more files. If rendering fails, no file is changed.

    Args:
        axes_or_figure: The figure, or any of its axes.
        path: The output file. Its suffix selects any format of matplotlib, such as .pdf or .png.
        *more_paths: Additional output files.
        dpi: The resolution in pixels per inch. The default is `savefig.dpi` if set, or else 300.
        **options: Keyword arguments of `Figure.savefig`, such as `transparent=True`.
    """
    if not isinstance(axes_or_figure, Artist):
        raise SoccerError(
            f"axes_or_figure must be a figure or its axes, not {axes_or_figure!r:.60}. "
            'The figure comes first, as in save(ax, "plot.png").'
        )
    if dpi is not None:
        if not isinstance(dpi, Real) or not 0 < dpi < math.inf:
            raise SoccerError(f"dpi must be a positive number, not {dpi!r}.")
        options["dpi"] = dpi
    formats = {output_path: get_format(output_path) for output_path in (path, *more_paths)}
    contents = render_figure(axes_or_figure, formats.values(), **options)
    for output_path, file_format in formats.items():
        write_file(output_path, contents[file_format])


def get_format(path: PathLike, valid_formats: Sequence[str] = ()) -> str:
    """Return the suffix of `path`, which must be in `valid_formats`, by default matplotlib's."""
    formats = valid_formats or {**FORMATS, **FigureCanvasBase.get_supported_filetypes()}
    suffix = Path(str(path)).suffix.lower().removeprefix(".")
    if suffix not in formats:
        raise SoccerError(f"path '{path}' must end in one of: .{', .'.join(formats)}.")
    return suffix


def render_figure(
    axes_or_figure: Figure | Axes, formats: Iterable[str], **options: Any
) -> dict[str, bytes]:
    """Return the file content of a figure in each of `formats`, with `options` for `savefig`.

    The style is the one that the figure was drawn in, updated with the caller's rcParams.
    """
    figure: Any = axes_or_figure.figure.figure
    engine, buffers = figure.get_layout_engine(), {name: BytesIO() for name in formats}
    # Either of these would make `set_layout_engine(None)` select an engine.
    no_layout = {"figure.autolayout": False, "figure.constrained_layout.use": False}
    with style(getattr(figure, "soccer_style", {}) | _find_rc_changes() | no_layout):
        add_fallback_fonts(figure)
        if engine:  # With the layout computed here, savefig need not draw every file twice.
            engine.execute(figure)
        figure.set_layout_engine(None)
        try:
            for file_format, buffer in buffers.items():
                defaults = _SAVE_OPTIONS.get(file_format, {})
                figure.savefig(buffer, format=file_format, **defaults | options)
        finally:
            figure.set_layout_engine(engine)
    return {file_format: buffer.getvalue() for file_format, buffer in buffers.items()}


def encode_gif(frames: Iterable[Image.Image], seconds: float, last_seconds: float) -> bytes:
    """Return a looping GIF of `frames`. Each lasts `seconds`, except for the last one."""
    (first, *others), buffer = frames, BytesIO()
    delays = [1000 * seconds] * len(others) + [1000 * last_seconds]
    first.save(buffer, "GIF", save_all=True, append_images=others, duration=delays, loop=0)
    return buffer.getvalue()


def measure_text(text: str) -> int:
    """Return the width of `text` in Latin characters. A CJK character counts as two."""
    return sum(1 + (character >= "\u2e80") for character in text)


def add_fallback_fonts(artist: Artist) -> None:
    """Extend the font list of each text in `artist` until every character has a glyph."""
    for text in artist.findobj(Text):
        if not text.get_text().isascii():
            families = [*text.get_fontfamily(), BASE_FONT, *_find_fallback_fonts(text.get_text())]
            text.set_fontfamily(list(dict.fromkeys(families)))


def _find_fallback_fonts(text: str, *, retry: bool = True) -> list[str]:
    """Return the font families that have the glyphs of `text` that `BASE_FONT` lacks."""
    base_path = font_manager.findfont(font_manager.FontProperties(family=[BASE_FONT]))
    missing, families = {*map(ord, text.replace("\n", ""))} - _read_code_points(base_path), []
    for font in _list_fonts() if missing else ():
        if missing and missing & _read_code_points(font.fname):
            families.append(font.name)
            _register_weights(font)
            missing -= _read_code_points(font.fname)
    if not missing:
        return families
    if retry:
        _register_new_fonts()
        return _find_fallback_fonts(text, retry=False)
    raise MissingGlyphError(
        f"No installed font has a glyph for '{chr(min(missing))}' in '{text}'. For Chinese, "
        "install Noto Sans CJK SC (on Debian or Ubuntu: apt install fonts-noto-cjk)."
    )


def _list_fonts() -> list[font_manager.FontEntry]:
    """Return the most regular face of each installed family, `CHINESE_FONTS` first."""
    manager = font_manager.fontManager
    fonts = sorted(manager.ttflist, key=lambda font: manager.score_weight(400, font.weight))
    faces: dict[str, font_manager.FontEntry] = {}
    for font in sorted(fonts, key=lambda font: font.style != "normal"):
        # Last Resort has only placeholder glyphs, and emoji fonts have no outlines.
        if "Last" not in font.name and "Color Emoji" not in font.name:
            faces.setdefault(font.name, font)
    return [faces[name] for name in (*CHINESE_FONTS, *sorted(faces)) if name in faces]


def _register_weights(font: font_manager.FontEntry) -> None:
    """Register a single-weight font as regular and bold, to avoid a matplotlib warning."""
    fonts = font_manager.fontManager.ttflist
    weights = {other.weight for other in fonts if other.name == font.name}
    if len(weights) == 1:
        fonts += [replace(font, weight=weight) for weight in {400, 700} - weights]


def _register_new_fonts() -> None:
    """Register the fonts installed since matplotlib built its cache, which it never refreshes."""
    registered_paths = {font.fname for font in font_manager.fontManager.ttflist}
    for path in sorted({*font_manager.findSystemFonts()} - registered_paths):
        with suppress(Exception):  # As in matplotlib: a corrupt font raises many exception types.
            font_manager.fontManager.addfont(path)


@cache
def _read_code_points(path: str) -> frozenset[int]:
    """Return a font's code points. A lookup by family would warn if it has no regular weight."""
    try:
        return frozenset(font_manager.get_font(path).get_charmap())
    except OSError, RuntimeError:  # The file was removed after it was registered.
        return frozenset()
