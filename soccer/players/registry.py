"""Resolving the specs by which users name a player."""

import re
from collections.abc import Callable, Iterable, Mapping
from inspect import isfunction
from pathlib import Path
from typing import Any

from soccer.errors import SoccerError, build_name_error
from soccer.files import PathLike, write_file
from soccer.players import functions, models
from soccer.players.models import BasePlayer, Mixture, Player, Policy, Role
from soccer.players.serialization import load_player, write_player
from soccer.rules.parameters import Parameters
from soccer.rules.validation import convert_validation_errors
from soccer.trust_store import parse_file_spec

# A name, "FILE.py[:NAME]", "POLICY.json", a function, a player, or the result of `mix`/`variant`.
type PlayerSpec = PathLike | Callable[..., Any] | Player | Mapping[str, Any]

LEARNED = "learned"
KEEPER_ACTIONS = ("sway", "intercept", "charge")


def mix(weights: Mapping[Any, float] | Iterable[tuple[Any, float]]) -> dict[str, Any]:
    """Describe a mixture of players, one of which is drawn for each episode.

    Args:
        weights: The relative weight of each player, as a mapping or as (player, weight) pairs.

    Returns:
        A spec that is accepted wherever a player is.
    """
    return {"mix": list(weights.items() if isinstance(weights, Mapping) else weights)}


def variant(player: PlayerSpec, name: str | None = None, **parameters: float) -> dict[str, Any]:
    """Describe a player with another name, or a strategy with other parameter values.

    Args:
        player: A built-in's name, a path, a function or a player.
        name: The label in tables and figures. By default, the player's name and `parameters`.
        **parameters: New values for the strategy's parameters.

    Returns:
        A spec that is accepted wherever a player is.
    """
    return {"use": player, **({"name": name} if name else {}), **parameters}


def save_player(player: PlayerSpec, path: PathLike, role: Role | None = None) -> None:
    """Write a player as JSON, and copies of its user functions to the same directory.

    Args:
        player: A policy, a mixture, or any other spec of a player.
        path: The .json file to create or replace.
        role: The side of a user's function. By default it is the shooter if the function mentions
            `shoot` or `dribble`, and otherwise the keeper.
    """
    if role not in (None, *models.ROLES):
        raise build_name_error("role", role, models.ROLES)
    role = role or getattr(player, "role", None)
    candidates, errors = [], []
    for side in (role,) if role else ("keeper", "shooter"):
        try:
            candidates.append(resolve_player(player, side))
        except SoccerError as error:
            errors.append(error)
    if not candidates:
        raise errors[0]
    write_player(candidates[-1 if _makes_moves(candidates[-1]) else 0], Path(path), write_file)


def _makes_moves(player: Player) -> bool:
    """Return whether a function of `player` mentions a method that builds a shooter's move."""
    prototypes = (function.get_prototype() for function in player.get_functions(in_trained=False))
    callables = (item if isfunction(item) else type(item).__call__ for item in prototypes)
    names = (name for item in callables if isfunction(item) for name in item.__code__.co_names)
    return not {"shoot", "dribble"}.isdisjoint(names)


def resolve_player(spec: Any, role: Role, directory: Path = Path()) -> Player:
    """Return the player that `spec` names for `role`. Relative paths start from `directory`."""
    _require_single_player(spec, role, directory)
    spec = functions.normalize_spec(spec)
    text = str(spec).strip() if isinstance(spec, str | Path) else ""
    if isinstance(spec, Mapping):
        player = _resolve_table(dict(spec), role, directory)
    elif isinstance(spec, BasePlayer):
        player = spec  # type: ignore[assignment]
    elif text.lower().endswith(".json"):
        player = load_player(directory / text).replace_name(Path(text).stem)
    elif text.lower() == "random":
        return Policy.create_untrained("random", build_actions(role, Parameters()))
    elif fields := functions.resolve_function_fields(spec, role, directory):
        player = models.Strategy(role=role, **fields)
    elif isinstance(spec, str | Path):
        error = build_name_error(role, text, [*functions.BUILTIN_FUNCTIONS[role], "random"])
        raise SoccerError(f"{error} {_build_hint(text, role, directory)}")
    else:
        raise SoccerError(f"A {role} must be a name, a path or a function, not {spec!r}.")
    if player.role != role:
        raise SoccerError(f"{player.name} is a {player.role}, and cannot play as the {role}.")
    return player


def build_actions(role: Role, parameters: Parameters, keepers: Any = None) -> tuple[Player, ...]:
    """Return the actions of a learning or random player. A keeper's are `keepers`, if given."""
    if role == "shooter":
        return models.build_shooter_actions(parameters)
    return tuple(resolve_player(spec, role) for spec in keepers or KEEPER_ACTIONS)


def is_learned(spec: object) -> bool:
    """Return whether `spec` is "learned", which marks a side to train."""
    return isinstance(spec, str) and spec.strip().lower() == LEARNED


def is_builtin_random(player: Player) -> bool:
    """Return whether `player` is the built-in `random`, under any name."""
    return player.is_random and player.replace_name("random") == resolve_player(
        "random", player.role
    )


def _require_single_player(spec: Any, role: Role, directory: Path) -> None:
    """Raise `SoccerError` if `spec` is a comma-separated list of players, or a glob pattern."""
    file = parse_file_spec(spec)
    if not isinstance(spec, str) or (file and (directory / file.path).is_file()):
        return
    if re.search("[,*]", re.sub(r"\([^)]*\)?", "", spec)):
        raise SoccerError(
            f"The {role} must be one player, not '{spec}'. To compare several, use "
            f'soccer run --vary "{role}={spec}", or vary in an Experiment.'
        )


def _build_hint(text: str, role: Role, directory: Path) -> str:
    """Return advice for `text`, which names no player of `role`."""
    if text.lower() in functions.BUILTIN_FUNCTIONS[other_role := models.get_other_role(role)]:
        return f"'{text}' is a {other_role}."
    if re.search("[：，（）]", text):
        return "Use ASCII punctuation, such as ':' and ',', not full-width characters."
    if text and (directory / text).is_dir():
        return (
            "That is a directory. Name a policy in it, such as policies/cell-0/run-0.json, or "
            f'compare its files with soccer run --vary "{role}={Path(text, "*.py").as_posix()}".'
        )
    return "A custom player is FILE.py, FILE.py:FUNCTION, or a saved policy's .json file."


def _resolve_table(table: dict[str, Any], role: Role, directory: Path) -> Player:
    """Resolve {use = player, name = ..., parameter = value} or {mix = {player = weight}}."""
    if "use" in table:
        return functions.apply_options(resolve_player(table.pop("use"), role, directory), table)
    if "mix" not in table:
        raise SoccerError(f"A table for a {role} needs the key 'use' or 'mix', but has {[*table]}.")
    try:
        specs, weights = zip(*mix(pairs := table.pop("mix"))["mix"], strict=True)
    except TypeError, ValueError:
        raise SoccerError(f"A mixture must pair players with weights, not {pairs!r}.") from None
    players = tuple(resolve_player(spec, role, directory) for spec in specs)
    name = f"mix({', '.join(player.name for player in players)})"
    with convert_validation_errors("mixture: "):
        mixture = Mixture(role=role, name=name, players=players, weights=weights)
    return functions.apply_options(mixture, table)
