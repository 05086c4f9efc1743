"""The commands that write a result directory: `thesis`, `train`, `run` and `report`."""

import gc
import glob
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import soccer
from soccer.cli.options import (
    Flag,
    Integer,
    Repeated,
    RuleOptions,
    expand_range,
    parse_assignments,
    print_json,
    print_summary,
    redirect_user_output,
)
from soccer.report import summaries
from soccer.trust_store import parse_file_spec

if TYPE_CHECKING:
    from soccer.experiments.config import Experiment
    from soccer.experiments.results import Results

Language = Literal["en", "zh"]


@Parameter(name="*")
@dataclass
class RunOptions(RuleOptions):
    """The options of the commands that run an experiment."""

    runs: Integer | None = None
    "Runs per cell (default 30, or 10 with a file pattern: about ±0.4 points for fixed players)."
    episodes: Integer | None = None
    "Training episodes of one run (default 50,000)."
    test_episodes: Integer | None = None
    "Held-out episodes that each run is scored on (default 10,000)."
    seed: Integer | None = None
    "The seed of all random streams (default 0)."
    out: Path | None = None
    "The result directory (default: results/NAME)."
    workers: Integer | None = None
    "Cores to use (default: all). Results do not depend on it."
    scheduler: str | None = None
    "The address of a Dask scheduler to send the runs to."
    language: Language | None = None
    "The language of the figures and the report (default: the last one, or en)."
    style: str | None = None
    "A matplotlib style file or style name, for the report's figures."


def run_thesis(*, report: bool = True, options: RunOptions | None = None) -> None:
    """Run the whole study: both roles, three learners, the table, the figures and a report.

    Without --runs, the learner tiles has 10 runs and every other arm 30.

    Args:
        report: Draw the figures and the report.
    """
    from soccer.learning.trainer import precompile_learners

    options = options or RunOptions()
    _print_and_verify(
        *_run_with_options(
            soccer.thesis(**_drop_none(runs=options.runs)), options, report, precompile_learners
        )
    )


def train_player(
    role: Literal["shooter", "keeper"],
    /,
    *,
    against: str,
    learner: str = "default",
    report: Flag = False,
    json: Flag = False,
    options: RunOptions | None = None,
) -> None:
    """Train one side against a fixed opponent, and save each run's policy.

    Args:
        role: The side that learns.
        against: A built-in's name, a saved policy, or file.py:function. With `learned`, both
            sides learn at once.
        learner: default, textbook, tiles, sarsa, expected_sarsa, double_q, softmax, or
            file.py:function.
        report: Also search for the best policy, and draw the figures and the report.
        json: Print one JSON object.
    """
    players = {"shooter": against, "keeper": against, role: "learned"}
    experiment = soccer.Experiment(
        name=role, learner=learner, score=role, best_found=None if report else False, **players
    )
    results, page = _run_with_options(experiment, options or RunOptions(), report)
    summary = results.summary.loc[0]
    policy = results.folder / summary["policies"] / "run-0.json"
    if json:
        rates = {"success_rate": float(summary["success_rate"])}
        rates |= {"runs": results.runs["success_rate"].astype(float).tolist()}
        print_json(rates | {"folder": str(results.folder), "policy": str(policy)})
    else:
        _print_results(results, page)
        print(f"The first run's policy is {policy}")


def run_experiment(
    file: Path | None = None,
    /,
    *extra_arguments: Annotated[str, Parameter(show=False)],
    shooter: str | None = None,
    keeper: str | None = None,
    learner: str | None = None,
    attacker: str | None = None,
    vary: Repeated | None = None,
    score: Literal["shooter", "keeper"] | None = None,
    name: str | None = None,
    report: bool = True,
    options: RunOptions | None = None,
) -> None:
    """Run a comparison, a sweep or a tournament, from a file or from --vary, or resume one.

    Args:
        file: An experiment.toml, or a result directory. Other options override its values.
        shooter: A player, or `learned` (the default).
        keeper: A player (default sway), or `learned`.
        learner: The learner of the side that is `learned`.
        attacker: A learner. Each run trains a new shooter with it against the fixed or trained
            keeper, and tests these two.
        vary: NAME=A,B,C or NAME=LOW:HIGH:COUNT, where NAME is keeper, shooter, learner, attacker,
            trained_against, episodes, preset or any setting. Repeat it to cross them.
            "keeper=homework/*.py" ranks the files, and keeper=Bold=a.py,Safe=b.py names the arms.
        score: The side whose success is reported (default: the one varied, or that learns).
        name: The name of the experiment, and of its directory under results.
        report: Draw the figures and the report.
    """
    from soccer.rules.validation import flatten_settings

    if not (file or vary or shooter or keeper or attacker):
        raise soccer.SoccerError("No experiment is specified. Pass a TOML file or --vary.")
    players = _drop_none(shooter=shooter, keeper=keeper, learner=learner, attacker=attacker)
    _require_unsplit_arguments(file, extra_arguments, [*players.values(), *(vary or [])])
    experiment = soccer.load_experiment(file) if file else soccer.Experiment()
    axes = {
        key: [_parse_named_value(key, item) for item in expand_range(value)]
        for key, value in parse_assignments("--vary", vary or []).items()
    }
    fields = _make_paths_absolute(players)
    fields |= _drop_none(score=score, name=name)
    fields["vary"] = flatten_settings(experiment.vary) | _make_paths_absolute(axes)
    _print_and_verify(
        *_run_with_options(experiment.replaced(**fields), options or RunOptions(), report)
    )


def redraw_report(
    folder: Path, /, *, language: Language | None = None, style: str | None = None
) -> None:
    """Redraw a result directory's figures, tables and report, without training again.

    Args:
        folder: A result directory.
        language: The language of the figures and the report (default: the last one, or en).
        style: A matplotlib style file or style name, for the figures.
    """
    from joblib import cpu_count

    from soccer.report.workers import start_workers

    with start_workers(cpu_count()) as processes:
        from soccer.report.writing import write_report_files

        results = soccer.Results(folder)
        page = write_report_files(results, language, workers=processes, style=style)
        _print_results(results, page)


def _require_unsplit_arguments(
    file: Path | None, extra: tuple[str, ...], values: list[str]
) -> None:
    """Raise `SoccerError` if the shell has split or expanded one of the option `values`."""
    if file and (lists := [value for value in values if value.endswith(",")]):
        raise soccer.SoccerError(
            f"'{lists[0]}' ends with a comma, and '{file}' is a separate argument. "
            "Remove the space after the comma, or quote the list."
        )
    suffix = file.suffix.lower() if file else ""
    if file and suffix in (".py", ".json") and (extra or any(suffix in text for text in values)):
        pattern = file.with_name(f"*{suffix}").as_posix()
        raise soccer.SoccerError(
            f"Unexpected argument '{file}'. If the shell expanded a pattern, quote it, "
            f'as in --vary "keeper={pattern}".'
        )
    if extra:
        raise soccer.SoccerError(f"Expected one experiment file, but also got '{extra[0]}'.")


def _parse_named_value(key: str, value: Any) -> Any:
    """Return LABEL=SPEC, a value of the varied player or file `key`, as a named spec."""
    from soccer.experiments.config import PLAYER_KEYS

    match = isinstance(value, str) and re.fullmatch(r"([^=(/\\]+)=(.+)", value)
    file = parse_file_spec(value)
    is_path = file and any(Path(path).is_file() for path in file.find_paths(Path()))
    if not match or is_path or not (file or key in PLAYER_KEYS):
        return value
    return {"use": match[2].strip(), "name": match[1].strip()}


def _run_with_options(
    experiment: Experiment,
    options: RunOptions,
    report: bool,
    precompile: Callable[[], None] | None = None,
) -> tuple[Results, Path | None]:
    """Return the results and any report page. On a cold cache, a subprocess runs `precompile`."""
    from soccer.jit.decorators import notify_first_compile
    from soccer.jit.pipeline import pause_garbage_collector
    from soccer.report.workers import start_workers
    from soccer.simulation.workers import Workers

    experiment = _apply_options(experiment, options)
    if options.language and options.language != "en":
        if not report:
            raise soccer.SoccerError(
                f"--language {options.language} has no effect with --no-report."
            )
        _require_font(options.language)
    if options.style and not report:
        raise soccer.SoccerError(f"--style {options.style} has no effect with --no-report.")
    workers = Workers(options.workers, options.scheduler)
    with (
        start_workers(workers.count if report else 1) as processes,
        redirect_user_output(),
        ExitStack() as stack,
    ):
        if precompile and processes:
            stack.enter_context(
                notify_first_compile(
                    lambda: processes[0].submit_job(precompile), include_inlined=True
                )
            )
        with pause_garbage_collector():  # These imports allocate only long-lived objects.
            from soccer.experiments.runner import run_in_directory

            if report:  # Now, while the subprocesses load too.
                from soccer.report.writing import validate_style, write_report_files
            gc.freeze()
        if options.style:  # An invalid style must fail before any training.
            validate_style(options.style)
        with run_in_directory(experiment, options.out, workers) as results:
            page = (
                write_report_files(
                    results, options.language, workers=processes, style=options.style
                )
                if report
                else None
            )
    return results, page


def _print_and_verify(results: Results, page: Path | None) -> None:
    """Print `results`, then raise `StrategyError` if any cell failed."""
    from soccer.experiments.runner import format_failure_count

    _print_results(results, page)
    hints: dict[str, str] = {}
    for failure in (failure for failure in results.failures.values() if "hint" in failure):
        hints.setdefault(failure["arm"], f"{failure['arm']}: {failure['hint']}")
    if results.failures:  # The summary has listed their messages.
        lines = [*hints.values()][: summaries.MAX_ROW_COUNT]
        raise soccer.StrategyError("\n".join([format_failure_count(results), *lines]))


def _print_results(results: Results, page: Path | None) -> None:
    print_summary(summaries.summarize_results(results))
    page = page or results.folder / "report.html"
    print(f"Results are in {results.folder}" + (f"; open {page}" if page.exists() else ""))


def _apply_options(experiment: Experiment, options: RunOptions) -> Experiment:
    from soccer.rules.validation import flatten_settings
    from soccer.rules.zones import expand_shorthand

    names = ("runs", "episodes", "test_episodes", "seed")
    fields = _drop_none(**{name: getattr(options, name) for name in names})
    fields |= _make_paths_absolute(_drop_none(preset=options.preset))
    settings = expand_shorthand(flatten_settings(experiment.settings)) | expand_shorthand(
        _make_paths_absolute(options.settings)
    )
    return experiment.replaced(settings=settings, **fields)


def _require_font(language: str) -> None:
    """Raise `SoccerError` before any training if no installed font covers `language`."""
    from matplotlib.text import Text

    from soccer.figures.labels import Translator
    from soccer.figures.rendering import add_fallback_fonts

    add_fallback_fonts(Text(text=Translator(language).translate_name("keeper")))


def _drop_none(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _make_paths_absolute(value: Any) -> Any:
    """Return `value` with absolute paths, because an experiment has its own base directory."""
    if isinstance(value, dict):
        return {k: item if k == "name" else _make_paths_absolute(item) for k, item in value.items()}
    if isinstance(value, list):
        return [_make_paths_absolute(item) for item in value]
    if not (file := parse_file_spec(value)):
        return value
    if file.is_pattern(Path()):
        return str(Path(glob.escape(str(Path.cwd())), value))
    return str(Path.cwd() / value)
