"""`soccer exploit` and `soccer tune`."""

import re
import shlex
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import soccer
from soccer import cli
from soccer.cli.options import (
    Flag,
    Integer,
    Repeated,
    RuleOptions,
    parse_assignments,
    parse_value,
    print_json,
    print_summary,
    redirect_user_output,
)
from soccer.errors import SoccerError, print_message, warn_once
from soccer.files import generate_numbered_paths, require_writable, sanitize_file_name
from soccer.output_directory import OutputDirectory, has_content
from soccer.report import summaries

if TYPE_CHECKING:
    from soccer.analysis.exploitability import Ladder

# Identifies the exploit result that a directory holds.
INPUTS_FILE = "exploit.json"


def exploit_keeper(
    *,
    keeper: str | None = None,
    shooter: str | None = None,
    episodes: Integer = 100_000,
    seed: Integer = 0,
    out: Path | None = None,
    workers: Integer | None = None,
    language: Literal["en", "zh"] = "en",
    json: Flag = False,
    rules: RuleOptions | None = None,
) -> None:
    """Find the best shooters against a keeper, and plot their typical goals.

    Args:
        keeper: A name from `soccer players`, a saved policy, or FILE.py[:FUNCTION].
        shooter: A shooter, in place of --keeper: print its outcomes against the best keeper found.
        episodes: The size of the zone policy search. Other rungs train four times as long.
        seed: The seed of all random streams.
        out: The directory for the figures and the shooters. Default: results/exploit-KEEPER,
            with a number appended if that holds a different result.
        workers: Cores to use. Default: all.
        language: The language of the figures.
        json: Print one JSON object, and write no files unless --out is given.
    """
    keywords = (rules or RuleOptions()).keywords
    if keeper is None or shooter is not None:
        if out and shooter:
            raise SoccerError(f"--out {out} has no effect with --shooter, which writes no files.")
        with redirect_user_output():
            test = soccer.exploitability(
                keeper, episodes, shooter=shooter, seed=seed, workers=workers, **keywords
            )
        if json:
            print_json({"goal_rate": test.goal_rate, "interval": test.interval()})
        else:
            print_summary(summaries.summarize_evaluation(test))
        return
    with redirect_user_output():
        inputs = _serialize_inputs(keeper, episodes, seed, **keywords)
        if out:
            _select_directory(out, keeper, inputs)
            require_writable(out / INPUTS_FILE)
        ladder = soccer.exploit(keeper, episodes, seed=seed, workers=workers, **keywords)
    if json:
        intervals = {name: rung.evaluation.interval() for name, rung in ladder.rungs.items()}
        print_json({"goal_rates": ladder.goal_rates, "intervals": intervals})
    else:
        print_summary(summaries.summarize_ladder(ladder))
    if out or not json:
        # Only now, because another command may have written there during the search.
        output_directory = _select_directory(out, ladder.keeper, inputs)
        _write_exploit_result(ladder, inputs, output_directory, language)
        print_message(f"The map, the typical goals and the shooters are in {output_directory}.")


def _serialize_inputs(
    keeper: str, episodes: int, seed: int, settings: dict[str, Any], preset: str = "thesis"
) -> str:
    """Return the content of INPUTS_FILE: the inputs of the ladder, with players by digest."""
    from soccer.learning.trainer import resolve_learning_setup
    from soccer.rules import MODEL_VERSION

    setup = resolve_learning_setup("shooter", keeper, preset, settings)
    inputs = {
        "model_version": MODEL_VERSION,
        "keeper": setup.keeper.name,
        "episodes": episodes,
        "seed": seed,
        # The untrained shooter's digest covers the parameters, its actions and its state function.
        "digests": [part and part.digest for part in (setup.keeper, setup.shooter, setup.reward)],
    }
    return dumps(inputs, indent=2) + "\n"


def _select_directory(out: Path | None, keeper_name: str, inputs: str) -> Path:
    """Return `out` or the first default directory, provided it is unused or matches `inputs`."""
    default = Path("results", f"exploit-{sanitize_file_name(keeper_name)}")
    for directory in [out] if out else generate_numbered_paths(default):
        # A result without INPUTS_FILE counts as different.
        written_files = OutputDirectory(directory).list_files().values()
        has_result = (directory / INPUTS_FILE).exists() or directory / "zones.json" in written_files
        if not has_result or has_content(directory / INPUTS_FILE, inputs.encode()):
            return directory
    raise SoccerError(
        f"--out {out} holds the exploit result of a different keeper, preset, settings, seed or "
        "episode count. Choose another directory, or omit --out to get a new one."
    )


def _write_exploit_result(ladder: Ladder, inputs: str, directory: Path, language: str) -> None:
    """Write the figures and shooters of `ladder` into `directory`, preserving edited files."""
    from soccer.figures.rendering import render_figure
    from soccer.figures.replays import render_replay
    from soccer.players.serialization import write_player

    with OutputDirectory(directory, diverts=True) as output:
        output.write_file(directory / INPUTS_FILE, inputs)
        figure = soccer.figures.ladder(ladder, language)
        output.write_file(directory / "ladder.png", render_figure(figure, ["png"])["png"])
        for name, rung in ladder.rungs.items():
            write_player(rung.shooter, directory / f"{name}.json", output.write_file)
        if goal := ladder.rungs["sighted"].typical_goal:
            path = directory / "typical-goal.gif"
            output.write_file(path, render_replay(goal, path, language))


def tune_strategy(
    *,
    vary: Repeated,
    keeper: str = "learned",
    shooter: str = "learned",
    episodes: Integer = 20_000,
    candidates: Integer | None = None,
    seed: Integer = 0,
    workers: Integer | None = None,
    json: Flag = False,
    rules: RuleOptions | None = None,
) -> None:
    """Find a strategy's best parameters, and score them on held-out episodes.

    Args:
        vary: FUNCTION.PARAMETER=LOW:HIGH. Repeat it for each parameter.
        keeper: The strategy to tune, or a fixed opponent. By default, a keeper that observes the
            shooter is trained against each candidate.
        shooter: The strategy to tune, or a fixed opponent. By default, a shooter is trained.
        episodes: The number of training episodes, and of test episodes, for each candidate.
        candidates: The approximate number of candidates. Default: 100 for each parameter.
        seed: The seed of all random streams.
        workers: Cores to use. Default: all.
        json: Print one JSON object.
    """
    ranges = {
        name: _parse_range(name, text) for name, text in parse_assignments("--vary", vary).items()
    }

    def format_spec(player: Any) -> str:
        text = keeper if player.role == "keeper" else shooter
        return re.sub(r"\s*\([^/\\:]*\)$", "", text.strip()) + player.parameter_suffix

    def report_progress(count: int, total: int, best: Any, rate: float) -> None:
        spec = format_spec(best)
        warn_once(f"{count:,} of about {total:,} candidates. Best so far: {spec}, {rate:.1%}")
        cli.interrupt_hint = f"The best so far, without a held-out score: {shlex.quote(spec)}"

    with redirect_user_output():
        tuning = soccer.tune(
            shooter,
            keeper,
            vary=ranges,
            episodes=episodes,
            candidates=candidates,
            seed=seed,
            workers=workers,
            progress=report_progress,
            **(rules or RuleOptions()).keywords,
        )
    role, player = tuning.player.role, format_spec(tuning.player)
    if json:
        fields = {"parameters": tuning.parameters, "success_rate": tuning.success_rate}
        fields |= {"player": player, "at_an_end": tuning.at_an_end}
        print_json(fields | {"untuned": tuning.untuned.success_rate(role)})
    else:
        print_summary(summaries.summarize_tuning(tuning))
        print(f'--{role} "{player}"')


def _parse_range(name: str, text: Any) -> tuple[Any, ...]:
    """Return (low, high) from `text`, the LOW:HIGH argument for the parameter `name`."""
    bounds = tuple(map(parse_value, str(text).split(":")))
    if len(bounds) != 2 or not all(type(bound) in (int, float) for bound in bounds):
        raise SoccerError(f"--vary must be {name}=LOW:HIGH, as in 0:8, not {text}.")
    return bounds
