"""Display of results and figures in Jupyter.

The formatters are registered with IPython by class name, so no lower layer imports this module
and registration does not load the engine. Each figure that a cell draws on is displayed once, at
the end of the cell. pyplot alone would display a figure twice if it is the cell's value, and not at
all if a later cell draws on it.
"""

import base64
from functools import cache, partial
from typing import Any

from soccer import figures
from soccer.progress import get_notebook_shell

# The display data and its metadata, both keyed by MIME type.
type MimeBundle = tuple[dict[str, str], dict[str, Any]]
PIXELS_PER_INCH = 120
# The classes that display as tables, and the function in `report.summaries` for each.
SUMMARY_FUNCTIONS = {
    "analysis.equilibrium.Equilibrium": "summarize_equilibrium",
    "analysis.exploitability.Ladder": "summarize_ladder",
    "analysis.parameter_search.Tuning": "summarize_tuning",
    "experiments.results.Results": "summarize_results",
    "server.match.ServerMatch": "summarize_server_match",
    "simulation.evaluation.Evaluation": "summarize_evaluation",
}
# The CSS classes stop MathJax from parsing a name with dollar signs as a formula.
_TEMPLATE = """<div class="tex2jax_ignore mathjax_ignore">
{% if rows %}<table>
<thead><tr>{% for name in header %}<th>{{ name }}</th>{% endfor %}</tr></thead>
<tbody>{% for row in rows %}
<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>{% endfor %}
</tbody></table>
<p>{{ notes | join("<br>" | safe) }}</p>{% endif %}
{% if image %}<img src="data:{{ image }}" alt="{{ alt }}" width="{{ width }}">{% endif %}
</div>"""
# The figures to display, and whether each was open in pyplot when it was queued.
_pending_figures: dict[Any, bool] = {}


def register_formatters() -> None:
    """Register the formatters and the figure hooks, if a notebook shell is running."""
    if not (shell := get_notebook_shell()):
        return
    from soccer.figures import theme

    theme.draw_listeners.append(_queue_figure)
    shell.events.register("post_execute", _display_pending_figures)
    formatters: dict[str, Any] = {
        "learning.trainer.Training": lambda value: _format_figure(figures.training_curve(value)),
        "players.models.Policy": lambda value: _format_figure(figures.policy_map(value)),
        "simulation.replay.Replay": _format_replay,
    }
    formatters |= {path: partial(format_summary, name) for path, name in SUMMARY_FUNCTIONS.items()}
    registry = shell.display_formatter.mimebundle_formatter
    for path, formatter in formatters.items():
        registry.for_type_by_name(*f"soccer.{path}".rsplit(".", 1), formatter)


def format_summary(function_name: str, result: Any) -> MimeBundle:
    """Return the HTML table of `result`, as `function_name` in `report.summaries` builds it."""
    from soccer.report import summaries

    summary = getattr(summaries, function_name)(result)
    return {"text/html": _compile_template().render(summary._asdict())}, {}


def _format_replay(replay: Any) -> MimeBundle:
    """Return `replay` as a GIF, which also plays where a notebook's scripts are disabled."""
    from soccer.figures.replays import render_replay

    data = base64.b64encode(render_replay(replay, "replay.gif", "en")).decode()
    alt = f"{replay.shooter} against {replay.keeper}, episode {replay.episode}: {replay.outcome}"
    html = _compile_template().render(image=f"image/gif;base64,{data}", alt=alt, width=480)
    return {"text/html": html, "text/plain": alt}, {}


def _format_figure(artist: Any) -> MimeBundle:
    """Return the figure of `artist` as the PNG image that `figures.save` would write."""
    from soccer.figures.rendering import render_figure

    data = base64.b64encode(render_figure(artist, ["png"])["png"]).decode()
    width = round(PIXELS_PER_INCH * artist.figure.figure.get_figwidth())
    return {"image/png": data}, {"image/png": {"width": width}}


@cache
def _compile_template() -> Any:
    from jinja2 import Template

    return Template(_TEMPLATE, autoescape=True)


def _queue_figure(artist: Any) -> None:
    """Queue the figure of `artist` for display, unless only pyplot manages that figure."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    figure = artist.figure.figure
    has_display_hook = artist is figure or hasattr(figure, "_ipython_display_")
    # An interactive backend, such as ipympl, has another canvas and displays its figures itself.
    if not _is_open(figure) or (has_display_hook and type(figure.canvas) is FigureCanvasAgg):
        _pending_figures[figure] = _is_open(figure)
        # As a cell's value, the image replaces the text "<Axes>".
        artist._ipython_display_ = figure._ipython_display_ = partial(_display_figure, figure)


def _is_open(figure: Any) -> bool:
    """Return whether pyplot manages `figure`."""
    from matplotlib._pylab_helpers import Gcf

    return figure.canvas.manager in Gcf.get_all_fig_managers()


def _display_figure(figure: Any) -> None:
    """Display `figure`. If it is a cell's value, queue it after the figures drawn before it."""
    from IPython.display import display

    from soccer.figures.theme import list_caller_modules

    callers = list_caller_modules()
    if "IPython.core.displayhook" in callers:
        _pending_figures[figure] = _is_open(figure)
        return
    if "matplotlib_inline.backend_inline" in callers and figure not in _pending_figures:
        return  # pyplot displays every open figure, but this one has been displayed.
    _pending_figures.pop(figure, None)
    data, metadata = _format_figure(figure)
    display(data | {"text/plain": repr(figure)}, metadata=metadata, raw=True)


def _display_pending_figures() -> None:
    pending = dict(_pending_figures)
    _pending_figures.clear()  # A figure that fails to render must not fail again in later cells.
    for figure, was_open in pending.items():
        if _is_open(figure) or not was_open:  # `pyplot.close` suppresses the display.
            _display_figure(figure)
