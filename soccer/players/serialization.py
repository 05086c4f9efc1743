"""Players as versioned JSON. A user's function is stored in a copy that the JSON refers to."""

import json
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import orjson
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from soccer import migrations, trust_store
from soccer.errors import SoccerError, StrategyError
from soccer.files import PathLike, Writer, read_text, require_format
from soccer.players.models import Player, Policy
from soccer.rules import MODEL_VERSION
from soccer.rules.validation import convert_validation_errors
from soccer.user_code.copies import read_copy
from soccer.user_code.source import Source

PLAYER_FORMAT = 3


def write_player(player: Player, path: Path, writer: Writer, sources: Path | None = None) -> None:
    """Write `player` to `path`, and its user functions to `sources` or `path.parent`."""

    def save_source(function: Any, table: Any) -> None:
        if source := getattr(function, "source", None):
            root = (source := source.detach_object()).save(sources or path.parent, writer)
            table["source"] = Path(os.path.relpath(root, path.parent)).as_posix()
            table["files"] = [*source.files]
            table |= {"data_files": dict(source.data_files)} if source.data_files else {}
            table |= {"generated": True} if source.is_generated else {}

    data = {"format": PLAYER_FORMAT, "model_version": MODEL_VERSION} | player.model_dump()
    for node, table in zip(player.walk_tree(), _walk_tables(data), strict=True):
        save_source(node, table)
        save_source(getattr(node, "state", None), table.get("state"))
        try:
            save_source(getattr(node, "reward", None), table.get("reward"))
        except StrategyError:  # Playing needs no reward function, and a warm start will ask for it.
            del table["reward"]
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS | orjson.OPT_APPEND_NEWLINE
    writer(path, orjson.dumps(data, to_jsonable_python, options))


def load_player(path: PathLike) -> Player:
    """Read a saved player without running its code. Playing it runs only trusted code.

    Args:
        path: A .json file that `save_player` or an experiment wrote.

    Returns:
        The `Policy`, `Mixture` or strategy in the file.
    """
    try:
        data = json.loads(read_text(path))
        require_format(path, version := data.pop("format"), PLAYER_FORMAT)
        if "kind" not in data:
            raise KeyError("kind")
        data.pop("model_version", None)
        migrations.upgrade_player(data, version, Path(path).parent)
        for parent in _walk_tables(data):
            for table in (parent, parent.get("state"), parent.get("reward")):
                if table and "source" in table:
                    table["source"] = _read_source(table, Path(path).parent)
    except json.JSONDecodeError as error:
        raise SoccerError(f"{path} is truncated or is not JSON: {error}.") from None
    except SoccerError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        cause = f"missing key {error}" if isinstance(error, KeyError) else error
        raise SoccerError(f"{path} is not a saved policy or mixture: {cause}.") from None
    with convert_validation_errors(f"{path}: "):
        player = _get_type_adapter().validate_python(data)
    for node in player.walk_tree():
        if node.role != player.role:
            raise SoccerError(f"{path} mixes shooters and keepers: {node.name} is a {node.role}.")
        if isinstance(node, Policy) and node.parameters:
            trust_store.preset_keepers.add(node.parameters.shots.keeper)
    return player


def _walk_tables(table: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the JSON object of each player in a tree, in the order of `walk_tree`."""
    yield table
    for child in (*table.get("actions", ()), *table.get("players", ())):
        yield from _walk_tables(child)


def _read_source(table: dict[str, Any], directory: Path) -> Source:
    """Return the untrusted source of a function's JSON object, and remove its keys from `table`."""
    if isinstance(table["source"], tuple):  # A migration has read it already.
        path, files = table["source"]
    else:
        files = read_copy(root := directory / table["source"], table.pop("files"))
        path = root / next(iter(files))
    source = Source(table["function"], None, path.resolve(), files, is_trusted=False)
    source.data_files, source.is_stored = dict(table.pop("data_files", {})), True
    source.is_generated = bool(table.pop("generated", False))
    return source


@cache
def _get_type_adapter() -> TypeAdapter[Player]:
    return TypeAdapter(Player)
