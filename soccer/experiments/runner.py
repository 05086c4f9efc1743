"""Running an experiment: checking trust, executing its jobs, and tabulating their outputs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pandas import concat

from soccer import trust_store
from soccer.errors import SoccerError, StrategyError, print_message, warn_once
from soccer.experiments.config import EXPERIMENT_FILE, Experiment, load_experiment
from soccer.experiments.directory import ResultDirectory, lock_result_directory
from soccer.experiments.jobs import Failure, Job, build_search_jobs, generate_run_jobs
from soccer.experiments.plan import Plan, format_failures
from soccer.experiments.reproduction import format_reproduction_hint
from soccer.experiments.results import Results
from soccer.experiments.tables import (
    build_comparisons,
    build_curve_table,
    build_run_table,
    build_summary,
    build_zone_table,
)
from soccer.files import PathLike, read_toml
from soccer.players.models import get_other_role
from soccer.players.serialization import load_player
from soccer.progress import show_progress, update_progress
from soccer.rules import MODEL_VERSION
from soccer.rules.parameters import load_preset
from soccer.simulation.workers import Workers, run_interruptibly
from soccer.user_code import copies


def run(
    experiment: Experiment,
    out: PathLike | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Results:
    """Run or resume an experiment, and write its result directory.

    Args:
        experiment: The experiment to run.
        out: The result directory. By default it is results/NAME, with a number appended if that
            holds a different experiment.
        workers: The number of threads, by default one per core. Results do not depend on it.
        scheduler: The address of a Dask scheduler that runs the jobs instead of local threads.

    Returns:
        The tables and policies in the result directory.

    Raises:
        StrategyError: A user's function failed. The other cells are finished and saved first.
    """
    with run_in_directory(experiment, out, Workers(workers, scheduler)) as results:
        pass
    require_no_failures(results)
    return results


@contextmanager
def run_in_directory(
    experiment: Experiment, out: PathLike | None, workers: Workers
) -> Iterator[Results]:
    """Run `experiment` and yield its results. If the block raises, the jobs remain resumable."""
    if not isinstance(experiment, Experiment):
        raise SoccerError(
            f"experiment must be an Experiment (see load_experiment), not {experiment!r:.60}."
        )
    _require_trusted_files(experiment.received_files, experiment.folder)
    plan = run_interruptibly(partial(Plan, experiment))
    varied_names = {*plan.axes}.union(*plan.grid.cases)
    for cell in plan.cells if "preset" not in varied_names else ():
        for setup in cell.setups:
            setup.warn_of_rule_changes(varied_names)
    _warn_of_bonus(plan, varied_names)
    with lock_result_directory(plan, out) as directory:
        _run_plan(directory, plan, workers)
        results = Results(directory.display_path)
        if (version := experiment.model_version) < MODEL_VERSION:
            text = f"This experiment is from model version {version}, and ran on {MODEL_VERSION}."
            print_message(f"{text} {_describe_changes(plan, results)}")
        yield results


def require_no_failures(results: Results) -> None:
    """Raise `StrategyError` with the first distinct error messages, if any cell failed."""
    if failures := results.failures.values():
        lines = (f"{f['arm']}: {f['message']} {f.get('hint', '')}".rstrip() for f in failures)
        raise StrategyError(f"{format_failures(lines)}\n{format_failure_count(results)}")


def format_failure_count(results: Results) -> str:
    """Return the number of failed cells in `results`, and which cells a second run executes."""
    failure_count = len(results.failures)
    return (
        f"{failure_count:,} of {failure_count + len(results.summary):,} cells failed, and the rest "
        f"are in {results.folder}. Correct the code and run again: only the failed cells, and "
        "those whose code has changed, will run."
    )


def trust(path: PathLike) -> None:
    """Allow the code that a received file names to run, in this and all later processes.

    This function runs none of that code. Review the code before you call it.

    Args:
        path: A policy file, a preset file, a result directory or its experiment.toml.
    """
    path = Path(path).parent if Path(path).name == EXPERIMENT_FILE else Path(path)
    with trust_store.approve_code():
        if path.is_dir():
            _require_trusted_files(load_experiment(path).received_files, path)
            for file in [*path.glob("policies/*/*.json"), *path.glob("players/*.json")]:
                trust(file)
        elif path.suffix.lower() == ".json":
            for node in load_player(path).walk_tree():
                for function in (node, getattr(node, "state", None), getattr(node, "reward", None)):
                    if source := getattr(function, "source", None):
                        source.verify_trust()
        elif "shots" in (table := read_toml(path)):
            trust_store.require_trusted_keeper(load_preset(path).shots.keeper)
        else:
            _require_trusted_files(table, path.parent)


def _warn_of_bonus(plan: Plan, varied_names: set[str]) -> None:
    """Warn if epsilon is varied for a learner that has an exploration bonus."""
    for name in sorted(varied_names & {"learner.epsilon", "learner.final_epsilon"}):
        for cell in plan.cells if "learner.bonus" not in varied_names else ():
            if name in cell.specs and cell.learner and cell.learner.bonus:
                warn_once(
                    f"{name} is varied, but the learner '{cell.labels['learner']}' also explores "
                    f"by its bonus (learner.bonus={cell.learner.bonus:g}), so epsilon may have "
                    "little effect. The learner 'textbook' (--learner textbook) explores only "
                    "by epsilon."
                )


def _require_trusted_files(specs: Any, directory: Path) -> None:
    """Raise `SoccerError` unless each existing code file that `specs` name is trusted."""
    for path in filter(Path.is_file, trust_store.find_code_paths(specs, directory)):
        files = copies.find_copy(path.resolve())
        trust_store.require_trust(copies.serialize_files(files) if files else path, path)


def _describe_changes(plan: Plan, results: Results) -> str:
    """Return how `results` differ from the results in the experiment file's directory."""
    directory = plan.experiment.folder
    try:
        old = Results(directory)
        _ = old.experiment  # This raises if experiment.toml was edited after the run.
        if Plan(load_experiment(directory)).table != plan.table:
            return f"It differs from the one in {directory}, so no numbers were compared."
        tables = [name for name in old.manifest["tables"] if old.rows(name) != results.rows(name)]
    except SoccerError as error:
        return f"Its numbers may differ, and could not be compared: {error}"
    if not tables:
        return f"Its numbers are the same as in {directory}."
    suffix = f"Changed: {', '.join(f'{name}.csv' for name in tables)}."
    if not {"summary", "runs"} & {*tables}:
        return f"Its success rates are the same as in {directory}. {suffix}"
    old_roles, roles = old.summary["role"].align(results.summary["role"], join="inner")
    for role in roles[roles != old_roles]:
        return (
            f"Its numbers changed: it scores the {role}, and {directory} scored the "
            f"{get_other_role(role)}. Set score to choose the side. {suffix}"
        )
    points = 100 * (old.summary["success_rate"] - results.summary["success_rate"]).abs().max()
    return f"Its success rates differ from {directory} by up to {points:.2f} points. {suffix}"


def _run_plan(directory: ResultDirectory, plan: Plan, workers: Workers) -> None:
    """Run the jobs of `plan`, and write the tables to `directory`."""
    runs, failures = range(plan.experiment.runs), dict(plan.failures)
    searches, jobs = build_search_jobs(plan, runs), [*generate_run_jobs(plan, plan.cells, runs)]
    _run_jobs(directory, searches + jobs, workers, failures)
    while True:
        results, replays = directory.load_parts(jobs, failures)
        if not results:
            raise StrategyError(format_failures(failures[index] for index in sorted(failures)))
        # The maximum of many noisy means is biased, so that cell is retrained and retested.
        best = max(results, key=lambda result: result.compute_rates().mean()).cell
        reruns = [*generate_run_jobs(plan, [best] * plan.is_sweep, range(len(runs), 2 * len(runs)))]
        if reruns:
            _run_jobs(directory, reruns, workers, failures)
        if best.index not in failures:
            break
    summary = build_summary(results, directory.load_parts(searches, failures)[0])
    tables = {
        "runs": build_run_table(results),
        "curves": build_curve_table(results),
        "zones": concat(map(build_zone_table, results)),
        "comparisons": build_comparisons(results, plan),
        "best": build_summary(directory.load_parts(reruns, {})[0], []) if reruns else summary[:0],
        "summary": summary,
    }
    directory.write_results(tables, replays, failures)


def _run_jobs(directory: ResultDirectory, jobs: list, workers: Workers, failures: dict) -> None:
    """Run the parts of `jobs` that are not stored yet, skipping and updating `failures`."""
    pending, stored_count = [], 0
    # The slowest jobs start first, so that no core is idle at the end.
    for job in sorted(jobs, key=Job.estimate_cost, reverse=True):
        cells = [cell for cell in job.cells if not directory.has_part(job, cell)]
        stored_count += not cells
        if cells := [cell for cell in cells if cell.index not in failures]:
            pending.append(replace(job, cells=cells))
    failed_runs: dict[int, int] = {}
    first_failures: dict[int, Failure] = {}
    calls = [partial(job, failed_runs) for job in pending]
    with closing(workers.run_as_completed(calls)) as outputs, show_progress("Running", len(jobs)):
        if stored_count:
            print_message(f"Resuming: {stored_count:,} of {len(jobs):,} jobs were done already.")
        update_progress("Running", skipped_count := len(jobs) - len(pending))
        for done_count, (index, output) in enumerate(outputs, skipped_count + 1):
            directory.save_output(pending[index], output)
            for cell_index, failure in output.failures.items():
                first_failures[cell_index] = min(failure, first_failures.get(cell_index, failure))
            update_progress("Running", done_count)
    plan = directory.plan
    for index, (failed_run, message, is_in_test) in first_failures.items():
        if is_in_test:
            message += " " + format_reproduction_hint(
                plan.cells[index], plan.experiment, failed_run
            )
        failures[index] = message
