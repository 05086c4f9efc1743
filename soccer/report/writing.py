"""Output of a result directory's figures/, tables/ and report.html."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from queue import PriorityQueue
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import RcParams
from matplotlib.text import Text

from soccer.errors import SoccerError, build_name_error, print_message
from soccer.experiments.results import TABLES, Results
from soccer.figures import rendering
from soccer.figures.rendering import FORMATS, MissingGlyphError, render_figure
from soccer.files import PathLike, read_text, sanitize_file_name
from soccer.output_directory import OutputDirectory
from soccer.report.charts import Chart, ChartBuilder
from soccer.report.tables import build_tables, escape_latex
from soccer.report.text import ReportTranslator, build_sections
from soccer.report.workers import MAX_WORKER_COUNT, WorkerProcess

PAGE_NAME = "report.html"
MAX_FLOAT_ROW_COUNT = 40  # A longer table is a LaTeX longtable, and is collapsed on the page.
_MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png", "pdf": "application/pdf"}
_STOP = (0, 0)  # This sentinel sorts after every job, because job priorities are negative.


class PageFigure(NamedTuple):
    """The template data of one figure in report.html."""

    number: int
    caption: str
    data_urls: dict[str, str]  # Of the displayed image first, and of any PDF file.
    width: float  # In inches.
    links: dict[str, str]  # The relative URL of each format.
    error: str  # The reason that the figure could not be drawn, or "".


class RenderedChart(NamedTuple):
    """A chart with its file contents by format, which are empty if there is an `error`."""

    chart: Chart
    width: float  # In inches.
    contents: dict[str, bytes]
    error: str = ""


def write_report(
    results: Results | PathLike,
    language: str | None = None,
    formats: Iterable[str] = tuple(FORMATS),
    *,
    style: PathLike | None = None,
) -> Path:
    """Write the figures, the tables and report.html of an experiment into its result directory.

    A file that the user edited is preserved, and the new one is written as NAME.new.EXT.
    A figure with a name that no installed font can draw is replaced by a note, with a warning.

    Args:
        results: The results, or the path of their directory.
        language: "en" or "zh". The default is that of the previous report, or else "en".
        formats: The figure formats, from "png", "pdf" and "svg". The page embeds the SVG files,
            or else the PNG files. If neither is requested, "svg" is added.
        style: A matplotlib style file or style name, applied on top of the package's style.

    Returns:
        The path of the page.
    """
    results = results if isinstance(results, Results) else Results(results)
    return write_report_files(results, language, formats, style=style)


def write_report_files(
    results: Results,
    language: str | None,
    formats: Iterable[str] = tuple(FORMATS),
    workers: Sequence[WorkerProcess] = (),
    *,
    style: PathLike | None = None,
) -> Path:
    """Implement `write_report`, with `workers` rendering some of the figures."""
    directory, formats = results.folder, _resolve_formats(formats)
    translator = ReportTranslator(language or _detect_language(directory), results)
    styles = [] if style is None else [validate_style(style)]
    # Everything is built before any write, so an error leaves the previous report intact.
    charts = ChartBuilder(results, translator).build_charts()
    with rendering.style(*styles), render_charts(charts, formats, workers) as rendered_charts:
        tables, context = build_tables(results, translator), build_sections(results, translator)
        context["source"] = read_text(directory / "experiment.toml")
    if errors := [rendered.error for rendered in rendered_charts if rendered.error]:
        # If the language itself has no font, no figure can be drawn, and this raises the error.
        rendering.add_fallback_fonts(Text(text=translator.translate_name("keeper")))
        print_message(f"The report omits {len(errors)} of its figures. {errors[0]}")
    context |= {"data": [f"{name}.csv" for name in TABLES], "figures": [], "tables": []}
    loader = PackageLoader("soccer.report")
    html = Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    html.globals["translator"] = translator
    latex = html.overlay("<%", "%>", "<<", ">>", "<#", "#>", autoescape=False)
    latex.filters["latex"], latex.tests["ascii"] = escape_latex, str.isascii
    with OutputDirectory(directory, diverts=True) as output:

        def write_asset(name: str, content: bytes) -> str:
            """Write a file and return its link, which is not `name` if that file was edited."""
            return output.write_file(directory / name, content).relative_to(directory).as_posix()

        for table in tables:
            label = f"{sanitize_file_name(directory.resolve().name)}-{table.name}"
            is_long, links = table.line_count > MAX_FLOAT_ROW_COUNT, {}
            for target, suffix, environment in (("LaTeX", "tex", latex), ("Word", "html", html)):
                template = environment.get_template(f"table.{suffix}")
                text = template.render(table=table, label=label, is_long=is_long)
                links[target] = write_asset(f"tables/{table.name}.{suffix}", text.encode())
            context["tables"].append((table, is_long, links))
        for index, (chart, width, contents, error) in enumerate(rendered_charts):
            links = {
                suffix: write_asset(f"figures/{chart.name}.{suffix}", content)
                for suffix, content in contents.items()
            }
            number, data_urls = chart.number or index + 1, _build_data_urls(contents)
            figure = PageFigure(number, chart.caption, data_urls, width, links, error)
            context["figures"].append(figure)
        page = html.get_template(PAGE_NAME).render(context)
        return output.write_file(directory / PAGE_NAME, page)


@contextmanager
def render_charts(
    charts: list[Chart], formats: list[str], workers: Sequence[WorkerProcess]
) -> Iterator[list[RenderedChart]]:
    """Draw `charts`, and yield a list that is filled on exit with the non-empty ones.

    `workers` render during the `with` block. On exit, this process renders the remaining charts.
    """
    figures, contents, errors = dict[int, Any](), dict[int, Any](), dict[int, str]()
    rendered_charts: list[RenderedChart] = []
    # The figures with the most artists go first, so that all processes finish at similar times.
    queue: PriorityQueue[tuple[int, int]] = PriorityQueue()

    @contextmanager
    def record_glyph_error(index: int) -> Iterator[None]:
        try:
            yield
        except MissingGlyphError as error:
            errors[index] = str(error)

    def consume_queue(run_job: Callable[[Any], Any]) -> None:
        for _, index in iter(queue.get, _STOP):
            with record_glyph_error(index):
                contents[index] = run_job(partial(render_figure, figures[index], formats))

    with ThreadPoolExecutor(MAX_WORKER_COUNT) as threads:
        threads.map(consume_queue, [worker.run_job for worker in workers])
        try:
            for index, chart in enumerate(charts):
                with record_glyph_error(index):
                    if (artist := chart.draw()) is not None:
                        figures[index] = artist.figure
                        queue.put((-len(artist.figure.findobj()), index))
            yield rendered_charts
        finally:
            for _ in range(len(workers) + 1):
                queue.put(_STOP)
        consume_queue(lambda job: job())
    for index, chart in enumerate(charts):
        if index in figures and not contents.get(index):  # Its worker failed.
            with record_glyph_error(index):
                contents[index] = render_figure(figures[index], formats)
        if index in errors:
            rendered_charts.append(RenderedChart(chart, 0, {}, errors[index]))
        elif index in figures:
            width = figures[index].get_figwidth()
            rendered_charts.append(RenderedChart(chart, width, contents[index]))


def validate_style(style: PathLike) -> PathLike:
    """Return `style`, or raise `SoccerError` unless it is a valid style name or style file."""
    is_file = isinstance(style, str | Path) and Path(style).is_file()
    # matplotlib only logs an invalid line of a style file, and continues without it.
    for number, line in enumerate(read_text(style).splitlines() if is_file else (), 1):
        code = re.sub(r'("[^"]*")|#.*', r"\1", line)  # A quoted "#" does not start a comment.
        key, _, value = map(str.strip, code.partition(":"))
        try:
            RcParams({key: value.strip('"')} if key else {})
        except (KeyError, ValueError) as error:
            raise SoccerError(
                f"style file {style}, line {number}: expected 'rcParam: value', "
                f"not {line.strip()!r:.80}. {error.args[0]}"
            ) from None
    with rendering.style(style):
        return style


def _detect_language(directory: Path) -> str:
    """Return the language of the newest report in `directory`, or "en" if there is none."""
    pages = filter(Path.is_file, (directory / PAGE_NAME, *directory.glob("report.new*.html")))
    newest = max(pages, key=lambda page: page.stat().st_mtime, default=None)
    return "zh" if newest and b'<html lang="zh">' in newest.read_bytes()[:100] else "en"


def _resolve_formats(requested: Iterable[str]) -> list[str]:
    """Validate the `requested` formats, and add "svg" if the page can embed none of them."""
    formats = list(dict.fromkeys([requested] if isinstance(requested, str) else requested))
    for file_format in formats:
        if file_format not in FORMATS:
            raise build_name_error("figure format", file_format, FORMATS)
    return formats if {"svg", "png"} & {*formats} else [*formats, "svg"]


def _build_data_urls(contents: dict[str, bytes]) -> dict[str, str]:
    """Return the data URLs of `contents`, except for a PNG that the page can derive from SVG."""
    return {
        suffix: f"data:{media_type};base64,{base64.b64encode(contents[suffix]).decode()}"
        for suffix, media_type in _MEDIA_TYPES.items()
        if suffix in contents and not (suffix == "png" and "svg" in contents)
    }
