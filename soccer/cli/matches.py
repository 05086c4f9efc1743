"""The commands for one setup: `evaluate`, `replay`, `server`, `settings` and `players`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import Parameter

import soccer
from soccer import cli
from soccer.cli.options import (
    Flag,
    Integer,
    RuleOptions,
    print_json,
    print_summary,
    print_table,
    redirect_user_output,
)
from soccer.errors import print_message
from soccer.output_directory import OutputDirectory
from soccer.progress import show_progress, update_progress
from soccer.report import summaries


def evaluate_players(
    *,
    shooter: str,
    keeper: str,
    episodes: Integer = 100_000,
    seed: Integer = 0,
    run: Integer = 0,
    json: Flag = False,
    rules: RuleOptions | None = None,
) -> None:
    """Play a shooter against a keeper and count the outcomes.

    Args:
        shooter: A name from `soccer players`, a saved policy, or FILE.py[:FUNCTION].
        keeper: A name from `soccer players`, a saved policy, or FILE.py[:FUNCTION].
        episodes: The number of episodes to play.
        seed: The random seed. One seed gives every pair of players the same episodes.
        run: Play the test episodes of this run of an experiment.
        json: Print one JSON object.
    """
    with redirect_user_output():
        keywords = _get_keywords(rules or RuleOptions(), shooter, keeper)
        result = soccer.evaluate(shooter, keeper, episodes, seed=seed, run=run, **keywords)
    if json:
        counts = {"episodes": episodes, "outcomes": result.outcomes}
        print_json(counts | {"goal_rate": result.goal_rate})
    else:
        print_summary(summaries.summarize_evaluation(result))


def replay_episode(
    *,
    shooter: str,
    keeper: str,
    episode: Integer = 0,
    outcome: str | None = None,
    seed: Integer = 0,
    run: Integer = 0,
    out: Path = Path("replay.png"),
    language: str = "en",
    rules: RuleOptions | None = None,
) -> None:
    """Draw one episode of `soccer evaluate`, as a still or a GIF.

    Args:
        shooter: A name from `soccer players`, a saved policy, or FILE.py[:FUNCTION].
        keeper: A name from `soccer players`, a saved policy, or FILE.py[:FUNCTION].
        episode: The episode's index, from 0.
        outcome: Select the first episode from --episode that ends in goal, save, miss, tackle
            or no_shot.
        seed: The random seed, as in `soccer evaluate`.
        run: The index of the experiment's run, as in `soccer evaluate`.
        out: A .png, .pdf, .svg or .gif file.
        language: The language of the labels: en or zh.
    """
    from soccer.figures.replays import render_replay

    with redirect_user_output(), OutputDirectory(out.parent) as output:
        output.require_replaceable(out)
        keywords = _get_keywords(rules or RuleOptions(), shooter, keeper)
        result = soccer.replay(
            shooter, keeper, episode, outcome=outcome, seed=seed, run=run, **keywords
        )
        output.write_file(out, render_replay(result, out, language))
    print(f"Episode {result.episode}: {result.outcome} after {result.time[-1]:.2f} s. Wrote {out}.")


def _get_keywords(rules: RuleOptions, shooter: str, keeper: str) -> dict[str, Any]:
    """Return `rules.keywords`, but reject zones without a policy, as no zone counts are shown."""
    from soccer.simulation.settings import require_effect, resolve_settings

    if names := [name for name in rules.settings if name.startswith(("zones", "shots."))]:
        require_effect(resolve_settings(shooter, keeper, **rules.keywords), names)
    return rules.keywords


def list_settings(*, learner: str = "default", rules: RuleOptions | None = None) -> None:
    """List the settings of the rules and of a learner, with their values and units.

    Args:
        learner: The learner whose constants are listed.
    """
    from soccer.players.learners import LEARNER_PREFIX
    from soccer.simulation.settings import resolve_settings

    setup = resolve_settings(
        "learned", "still", learner=learner, **(rules or RuleOptions()).keywords
    )
    parameters, constants = setup.parameters, setup.learner
    rows = [*_describe_fields(parameters, ""), *_describe_fields(constants, LEARNER_PREFIX)]
    print_table(("name", "value", "unit", "meaning"), rows)


def list_players() -> None:
    """List the built-in shooters and keepers, with their parameters."""
    from soccer.players.functions import BUILTIN_FUNCTIONS
    from soccer.user_code.signatures import get_default_parameters

    rows = []
    for role in ("shooter", "keeper"):
        for name, function in BUILTIN_FUNCTIONS[role].items():
            defaults = get_default_parameters(function, role, name).items()
            summary = "Never capture the ball." if name == "absent" else function.__doc__
            parameters = ", ".join(f"{key}={value:g}" for key, value in defaults)
            rows.append((role, name, parameters, summary.splitlines()[0]))
        rows.append((role, "random", "", "Take one of a learner's actions at random."))
    print_table(("role", "name", "parameters", "behaviour"), rows)
    print('Set a parameter as in --keeper "charge(gain=2)". Your own player is FILE.py.')


def _describe_fields(values: Any, prefix: str) -> Iterator[tuple[str, ...]]:
    """Yield the name, value, unit and description of each field of the model `values`."""
    for name, field in type(values).model_fields.items():
        value = getattr(values, name)
        if hasattr(value, "to_flat_dict"):
            yield from _describe_fields(value, f"{prefix}{name}.")
        else:
            text = "" if value is None else str(list(value) if isinstance(value, tuple) else value)
            unit = (field.json_schema_extra or {}).get("unit", "")
            yield prefix + name, text, unit, field.description or ""


if TYPE_CHECKING:
    from soccer.simulation.evaluation import Evaluation


@Parameter(name="*")
@dataclass
class ServerRules(RuleOptions):
    preset: str | None = None
    "robocup2d (the default), robocup2d-penalty for a shoot-out, or a .toml file."


def play_in_server(
    *,
    shooter: str | None = None,
    keeper: str | None = None,
    taker: str | None = None,
    goalie: str | None = None,
    taker_number: Integer = 10,
    episodes: Integer = 200,
    exact_state: Flag = False,
    allow_open_ports: Flag = False,
    join: Flag = False,
    host: str = "127.0.0.1",
    port: Integer | None = None,
    out: Path | None = None,
    seed: Integer = 0,
    json: Flag = False,
    rules: ServerRules | None = None,
) -> None:
    """Play in a real rcssserver, and compare the outcomes with the predicted ones.

    Args:
        shooter: A name from `soccer players`, a saved policy, or FILE.py[:FUNCTION].
        keeper: The keeper, in the same forms. Default: the preset's or, with --join, the goalie
            that is connected.
        taker: Instead of --shooter in a shoot-out, the command that starts a team's taker.
        goalie: Instead of --keeper, the command that starts a team's goalie. In both commands,
            {port}, {host} and {team} are substituted.
        taker_number: The uniform number of the first penalty taker of the --taker's team.
        episodes: The number of episodes to play.
        exact_state: Give our players the true state, instead of their own sight.
        allow_open_ports: Start the server even if the system cannot isolate it in a network
            namespace. Anyone on the network can then control the match.
        join: Connect to a running server. Otherwise one is started.
        host: The host of the server to join.
        port: The players' UDP port. Default: 6000, or a free port for a server with open ports.
        out: The directory for episodes.csv and shots.csv. Default: a new one, results/server.
        seed: The seed of the start positions and the players' choices. The server's noise is not
            seeded.
        json: Print one JSON object.
    """
    from soccer.files import generate_numbered_paths

    candidate_paths = generate_numbered_paths(Path("results/server"))
    out = out or next(path for path in candidate_paths if not path.exists())
    cli.interrupt_hint = "The episodes that were saved are kept."
    with redirect_user_output(), show_progress("Playing", episodes):
        match = soccer.play_in_server(
            shooter,
            keeper,
            episodes,
            taker=taker,
            goalie=goalie,
            taker_number=taker_number,
            exact_state=exact_state,
            allow_open_ports=allow_open_ports,
            join=join,
            host=host,
            port=port,
            out=out,
            seed=seed,
            progress=lambda episode_count: update_progress("Playing", episode_count),
            **(rules or ServerRules()).keywords,
        )
    if json:
        real, predicted = _serialize_evaluation(match.real), _serialize_evaluation(match.predicted)
        print_json(
            real | {"predicted": predicted, "replays": match.replay_count, "folder": str(out)}
        )
    else:
        print_summary(summaries.summarize_server_match(match))
    if match.replay_count:
        print_message(f"Episodes restarted after a missed cycle: {match.replay_count:,}.")
    print_message(f"Wrote episodes.csv and shots.csv in {out}.")


def _serialize_evaluation(result: Evaluation) -> dict[str, Any]:
    counts = {"episodes": result.episodes, "outcomes": result.outcomes}
    return counts | {"goal_rate": result.goal_rate, "interval": result.interval()}
