"""Transient progress bars for a notebook or a terminal, disabled if stderr is a pipe."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

# Takes the completed amount and a status text.
type Draw = Callable[[int, str], None]
REDRAW_SECONDS = 0.1
_bar: ContextVar[tuple[str, Draw] | None] = ContextVar("bar", default=None)


def get_notebook_shell() -> Any:
    """Return IPython's shell in a Jupyter kernel, or else None, without importing IPython."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


@contextmanager
def show_progress(title: str, total: int, delay: float = 0.0) -> Iterator[None]:
    """Show a bar for `update_progress` to advance, once the block has run for `delay` seconds."""
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    open_bar = _open_notebook_bar if get_notebook_shell() else is_terminal and _open_terminal_bar
    next_time, draw = time.monotonic() + delay, None
    with ExitStack() as stack:

        def update_bar(completed: int, status: str) -> None:
            nonlocal draw
            if open_bar and time.monotonic() >= next_time:
                draw = draw or stack.enter_context(open_bar(title, total))
                draw(completed, status)

        stack.callback(_bar.reset, _bar.set((title, update_bar)))
        update_bar(0, "")
        yield


def update_progress(title: str, completed: int, status: str = "") -> None:
    """Advance this thread's bar if it has this `title`, so that subtasks leave it unchanged."""
    if (bar := _bar.get()) and bar[0] == title:
        bar[1](completed, status)


@contextmanager
def _open_terminal_bar(title: str, total: int) -> Iterator[Draw]:
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = *Progress.get_default_columns(), TextColumn("{task.fields[status]}", markup=False)
    console = Console(stderr=True, markup=False, emoji=False)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(title, total=total, status="")
        yield lambda completed, status: progress.update(task, completed=completed, status=status)


@contextmanager
def _open_notebook_bar(title: str, total: int) -> Iterator[Draw]:
    """Show a bar as plain HTML, because those of rich and tqdm need ipywidgets in a notebook."""
    from IPython.display import display

    handle, next_time, last_status = display({"text/plain": ""}, raw=True, display_id=True), 0.0, ""

    def draw_bar(completed: int, status: str) -> None:
        nonlocal next_time, last_status
        # Jupyter drops the output of a kernel that sends too much.
        if time.monotonic() >= next_time or status != last_status:
            next_time, last_status = time.monotonic() + REDRAW_SECONDS * (completed > 0), status
            fraction = min(completed / max(total, 1), 1)
            text = f"{fraction:.0%} {status}"
            bar = f'{title} <progress value="{fraction:.3f}"></progress> {html.escape(text)}'
            handle.update({"text/html": bar, "text/plain": f"{title} {text}"}, raw=True)

    try:
        yield draw_bar
    finally:
        handle.update({"text/plain": ""}, raw=True)
