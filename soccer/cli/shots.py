"""The commands `soccer shots extract`, `soccer shots predict` and `soccer shots fit`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cyclopts import App

import soccer
from soccer.cli.options import (
    Flag,
    Integer,
    RuleOptions,
    print_json,
    print_table,
    redirect_user_output,
)
from soccer.errors import SoccerError, print_message
from soccer.files import generate_numbered_paths, require_writable, sanitize_file_name
from soccer.output_directory import OutputDirectory, has_content

if TYPE_CHECKING:
    import pandas as pd

app = App(name="shots", help="Find shots in game logs, predict shots, or fit a preset to them.")
TABLE_FILE = "predictions.csv"
PLOT_FUNCTIONS = {"calibration.png": "calibration_plot", "shot-map.png": "shot_map"}
MAX_PRINTED_ROWS = 10
PREDICTOR_LABELS = {"model": "model", "baseline": "logistic regression"}


@app.command(name="extract")
def extract_shots(
    *logs: Path, out: Path, json: Flag = False, rules: RuleOptions | None = None
) -> None:
    """Find the shots in game logs of rcssserver, and write them as a table.

    The rules, by default robocup2d, only supply the goal width for a log that does not state it.

    Args:
        logs: .rcg files of version 4 to 6 or JSON, optionally gzipped, or directories of them.
        out: The .csv file to write.
        json: Print one JSON object.
    """
    from soccer.experiments.results import format_csv

    _require_output_file(out, ".csv", *logs)
    shots = soccer.extract_shots(logs, **(rules or RuleOptions()).keywords)
    OutputDirectory(out.parent).write_file(out, format_csv(shots))
    outcomes = {name: int((shots["outcome"] == name).sum()) for name in ("goal", "save", "miss")}
    summary = {"logs": shots.attrs["logs"], "shots": len(shots), "outcomes": outcomes}
    summary |= {"touched": int(shots["touched"].sum()), "notes": shots.attrs["notes"]}
    if json:
        print_json(summary)
    else:
        outcome_counts = ", ".join(f"{name} {count:,}" for name, count in outcomes.items())
        print(f"Logs: {summary['logs']:,}. Shots: {len(shots):,} ({outcome_counts}).")
        print(f"Touched by another player, and so left out of a fit: {summary['touched']:,}.")
    _print_notes(summary["notes"])
    print_message(f"Wrote {out}.")


@app.command(name="predict")
def predict_shots(
    file: Path,
    *logs: Path,
    keeper: str | None = None,
    out: Path | None = None,
    language: Literal["en", "zh"] = "en",
    json: Flag = False,
    rules: RuleOptions | None = None,
) -> None:
    """Compute the goal probability of each shot, and score it against any recorded outcomes.

    The default preset is robocup2d, for any --keeper. Its keeper is the recorded goalie.

    Args:
        file: A CSV file, a game log, or a directory of logs. A CSV file needs ball_x, ball_y,
            keeper_x, keeper_y, and aim_y or ball_direction. keeper_heading, ball_speed,
            goal_width and outcome are optional.
        logs: Additional logs.
        keeper: A built-in name, a saved policy, or file.py:function. Default: the preset's.
        out: The output directory for the table and figures. Default: results/shots-FILE.
        language: The language of the figures.
        json: Print one JSON object.
    """
    from soccer.shots.prediction import drop_invalid_outcomes

    keywords = (rules or RuleOptions()).keywords
    shots = _read_inputs(file, logs, keywords)
    directory = out or Path("results", f"shots-{sanitize_file_name(file.stem)}")
    if writes_files := out or not json or "outcome" in shots:
        require_writable(directory / TABLE_FILE, file)
    if out:
        OutputDirectory(out).require_replaceable(out / TABLE_FILE)
    with _redirect_diagnostics():
        prediction = drop_invalid_outcomes(soccer.predict_shots(shots, keeper, **keywords))
        paths = _write_results(prediction, directory, not out, language) if writes_files else []
    inputs = ", ".join(shots.columns.drop(["outcome", "touched"], errors="ignore"))
    print_message(f"Keeper {prediction.keeper} on the preset {prediction.preset}, using {inputs}.")
    print_message(_describe_goal(prediction))
    if json:
        _print_as_json(prediction, goal_probability=prediction.goal_probability.tolist())
    else:
        _print_prediction(prediction)
    _print_notes(prediction.notes)
    if paths:
        print_message(f"Wrote {', '.join(path.name for path in paths)} in {paths[0].parent}.")


@app.command(name="fit")
def fit_shots(
    file: Path,
    *logs: Path,
    out: Path,
    keeper: str | None = None,
    resamples: Integer = 30,
    seed: Integer = 0,
    workers: Integer | None = None,
    json: Flag = False,
    rules: RuleOptions | None = None,
) -> None:
    """Estimate the keeper and kick parameters from shots with outcomes, and write a preset.

    Without --preset, the fit starts from robocup2d, or from thesis if that fits significantly
    better. Values given with --set are not fitted.

    Args:
        file: A CSV file as for `soccer shots predict` with the column outcome, a game log, or a
            directory of logs. Shots that another player touched are excluded.
        logs: Additional logs.
        out: The .toml file to write.
        keeper: A built-in name, a saved policy, or file.py:function. Default: the preset's.
        resamples: The number of refits for the bootstrap intervals.
        seed: The seed of the bootstrap.
        workers: The number of cores to use. Default: all.
        json: Print one JSON object.
    """
    keywords = (rules or RuleOptions()).keywords
    _require_output_file(out, ".toml", file, Path(keywords.get("preset", file)))
    shots = _read_inputs(file, logs, keywords)
    keywords |= {"resamples": resamples, "seed": seed, "workers": workers}
    with _redirect_diagnostics():
        result = soccer.fit_shots(shots, keeper, **keywords)
    if json:
        _print_as_json(result.held_out, estimates=result.estimates.to_dict("index"))
    else:
        _print_fit(result)
    _print_notes(result.held_out.notes)
    OutputDirectory(out.parent).require_replaceable(out)  # It may have been edited during the fit.
    result.save(out)
    print_message(f"Wrote {out}. Pass it to any command as --preset.")


def _read_inputs(file: Path, logs: tuple[Path, ...], keywords: dict[str, Any]) -> pd.DataFrame:
    """Return the shots in `file` and `logs`."""
    from soccer.shots.reader import DEFAULT_PRESET, load_parameters

    parameters = load_parameters(keywords.get("preset", DEFAULT_PRESET), keywords["settings"])
    shots = soccer.extract_shots([file, *logs], preset=parameters) if logs else file
    return soccer.read_shots(shots, preset=parameters)


def _require_output_file(out: Path, suffix: str, *inputs: Path) -> None:
    """Raise `SoccerError` unless `out` has `suffix`, is writable, and is none of `inputs`."""
    if out.suffix.lower() != suffix:
        raise SoccerError(f"--out must name a {suffix} file, not {out}.")
    require_writable(out, *inputs)
    OutputDirectory(out.parent).require_replaceable(out)


@contextmanager
def _redirect_diagnostics() -> Iterator[None]:
    """Redirect user output, and suppress `ShotWarning`, whose notes are printed last instead."""
    from soccer.shots.validation import ShotWarning

    with redirect_user_output(), warnings.catch_warnings(action="ignore", category=ShotWarning):
        yield


def _write_results(
    prediction: soccer.Prediction, directory: Path, is_default: bool, language: str
) -> list[Path]:
    """Write the table and figures, and return their paths. A default `directory` is numbered."""
    table = prediction.shots.assign(goal_probability=prediction.goal_probability)
    content = table.to_csv(lineterminator="\n").encode()
    if is_default:
        tables = (candidate / TABLE_FILE for candidate in generate_numbered_paths(directory))
        directory = next(p for p in tables if not p.exists() or has_content(p, content)).parent
    with OutputDirectory(directory, diverts=True) as output:
        output.remove_files(*(directory / name for name in PLOT_FUNCTIONS))  # They are outdated.
        paths = [output.write_file(directory / TABLE_FILE, content)]
        for name in PLOT_FUNCTIONS if "outcome" in table else ():
            from soccer.figures.rendering import render_figure

            figure = getattr(soccer.figures, PLOT_FUNCTIONS[name])(prediction, language=language)
            paths.append(output.write_file(directory / name, render_figure(figure, ["png"])["png"]))
    return paths


def _get_goal_widths(prediction: soccer.Prediction) -> list[float]:
    return sorted({*prediction.shots.get("goal_width", [prediction.parameters.pitch.goal_width])})


def _describe_goal(prediction: soccer.Prediction) -> str:
    widths, goal_x = _get_goal_widths(prediction), prediction.parameters.pitch.half_length
    width = f"{widths[0]:g}" + (f" to {widths[-1]:g}" if len(widths) > 1 else "")
    source = "column goal_width" if "goal_width" in prediction.shots else "pitch.goal_width"
    return f"The goal is {width} m wide ({source}), at x = ±{goal_x:g} m (pitch.half_length)."


def _print_as_json(prediction: soccer.Prediction, **fields: Any) -> None:
    """Print `fields`, followed by the metadata and any scores of `prediction`."""
    widths = _get_goal_widths(prediction)
    fields |= {"preset": prediction.preset, "keeper": prediction.keeper}
    fields |= {"goal_width": widths if len(widths) > 1 else widths[0], "notes": prediction.notes}
    if "outcome" in prediction.shots:
        fields["scores"] = prediction.scores().to_dict("index")
    print_json(fields)


def _print_notes(notes: tuple[str, ...]) -> None:
    sys.stdout.flush()  # The notes must also come last when both streams go to one file.
    for note in notes:
        print_message(f"Warning: {note}")


def _print_prediction(prediction: soccer.Prediction) -> None:
    probabilities, index = prediction.goal_probability, prediction.shots.index
    first_rows = zip(index, probabilities[:MAX_PRINTED_ROWS], strict=False)
    rows = [(str(label), f"{probability:.3f}") for label, probability in first_rows]
    rows += [("...", "")] if len(index) > MAX_PRINTED_ROWS else []
    print_table((str(index.name), "goal probability"), rows)
    print(f"\nShots: {len(index):,}. Expected goals: {probabilities.sum():,.1f}.")
    if "outcome" in prediction.shots:
        has_baseline = "baseline" in prediction.predictor_probabilities
        status = "is cross-validated on them" if has_baseline else "needs 5 goals and 5 others"
        _print_scores(prediction, f"The baseline {status}.")


def _print_fit(result: soccer.Fit) -> None:
    print(f"Keeper {result.held_out.keeper}, starting from the preset {result.held_out.preset}.")
    print(_describe_goal(result.held_out))
    print(f"ball.decay is not fitted, and is {result.parameters.ball.decay:g}.\n")
    estimates = result.estimates.map("{:.3f}".format).itertuples()
    rows = [(name, estimate, f"{low} to {high}") for name, estimate, low, high in estimates]
    print_table(("parameter", "estimate", "95% bootstrap interval"), rows)
    _print_scores(result.held_out, "Both are cross-validated.")


def _print_scores(prediction: soccer.Prediction, footnote: str) -> None:
    rows = [
        (PREDICTOR_LABELS[name], f"{brier:.4f} ± {error:.4f}", f"{accuracy:.1%}", f"{rate:.1%}")
        for name, brier, error, accuracy, rate in prediction.scores().itertuples()
    ]
    print()
    print_table(("predictor", "Brier score ± s.e.", "accuracy", "goal rate"), rows)
    goals = prediction.drop_touched().goals
    print(f"Of the {len(goals):,} shots compared, {goals.mean():.1%} really scored. {footnote}")
