"""The `soccer` command. Each subcommand imports what it needs only when it runs.

This module also defers its imports, so that `main` installs the SIGINT handler early.
"""

import gc
import os
import signal
import sys
from collections.abc import Callable

BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 2, 130, 141
PLOT_COMMANDS = {"plot", "plots", "draw", "graph", "figure", "figures", "show"}
interrupt_hint = "Repeat the command to resume."


def run(arguments: list[str]) -> int:
    """Run the command line `arguments`, and return the exit status."""
    from typing import Annotated

    from cyclopts import App, CycloptsError, Parameter, UnknownCommandError

    from soccer.cli import analysis, experiments, export, matches, shots
    from soccer.cli.options import Flag, join_split_lists
    from soccer.errors import SoccerError
    from soccer.trust_store import approve_code

    commands: dict[str, Callable[..., None]] = {
        "thesis": experiments.run_thesis,
        "evaluate": matches.evaluate_players,
        "replay": matches.replay_episode,
        "train": experiments.train_player,
        "run": experiments.run_experiment,
        "report": experiments.redraw_report,
        "exploit": analysis.exploit_keeper,
        "tune": analysis.tune_strategy,
        "server": matches.play_in_server,
        "export": export.export_policy,
        "settings": matches.list_settings,
        "players": matches.list_players,
    }
    app = App(
        name="soccer",
        help="A robot-soccer shooter against a goalkeeper: simulate, learn and compare.",
        version=_get_version,
        help_format="plaintext",
        result_action="return_value",
    )
    for index, (name, function) in enumerate(commands.items()):
        app.command(function, name=name, sort_key=index)
    app.command(shots.app)

    @app.meta.default
    def run_subcommand(
        *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
        trust: Flag = False,
    ) -> None:
        """Run a command.

        Args:
            trust: Permanently trust the code that a received policy, preset or result names.
        """
        with approve_code(trust):
            app(tokens, exit_on_error=False, print_error=False)

    try:
        app.meta(join_split_lists(arguments), exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`. Buffered output must not fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (SoccerError, CycloptsError, OSError) as error:
        # The closest spelling misleads: "plot" is closest to "exploit".
        is_plot = isinstance(error, UnknownCommandError) and PLOT_COMMANDS & {*arguments[:1]}
        hint = "`soccer run` plots an experiment, and `soccer report DIRECTORY` plots it again."
        print(f"Error: {f'Unknown command. {hint}' if is_plot else error}", file=sys.stderr)
        return BAD_INPUT
    return 0


def _get_version() -> str:
    from importlib.metadata import version

    return version("soccer-strategy")


def _exit_on_interrupt(*_: object) -> None:
    """Exit immediately, without a KeyboardInterrupt that an import could catch or print."""
    show_cursor = "\x1b[?25h" if os.isatty(2) else ""
    os.write(2, f"{show_cursor}\nInterrupted. {interrupt_hint}\n".encode())
    os._exit(INTERRUPTED)  # All writes are atomic, so there is nothing to wait for.


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # As it is for a job in the background.
        signal.signal(signal.SIGINT, _exit_on_interrupt)
    from soccer.simulation.workers import run_interruptibly

    for stream in (sys.stdout, sys.stderr):  # A console's code page may lack a name's letters.
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Searching the libraries' objects for garbage, as they load and at exit, slows a short command.
    gc.set_threshold(100_000, 50)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin, and none is needed.
    status = run_interruptibly(lambda: run(sys.argv[1:]))
    gc.freeze()
    sys.exit(status)
