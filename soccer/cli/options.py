"""The option types, value parsers and output functions that all commands share.

Results go to standard output, and other messages to standard error.
"""

import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, Token

from soccer import limits
from soccer.errors import SoccerError, print_message, require_count
from soccer.report.summaries import Summary


def _parse_integer(_: type, tokens: Sequence[Token]) -> int:
    """Accept 1e6 as an integer, but reject 2.5, which cyclopts would round."""
    value = parse_value(tokens[-1].value)
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise ValueError(f"Expected an integer, not {value!r}.")


Integer = Annotated[int, Parameter(converter=_parse_integer)]
Flag = Annotated[bool, Parameter(negative="")]
Repeated = Annotated[list[str], Parameter(negative="", show_default=False)]


@Parameter(name="*")
@dataclass
class RuleOptions:
    """The options that select the rules: --preset and --set."""

    preset: str | None = None
    "thesis, robocup2d, ssl-a, ssl-b, vsss, or a .toml file. Default: a policy's own, or thesis."
    set: Repeated = field(default_factory=list)
    "NAME=VALUE, such as keeper.speed=7. Repeat it to set more."

    @property
    def settings(self) -> dict[str, Any]:
        """The values of --set, by name."""
        return parse_assignments("--set", self.set)

    @property
    def keywords(self) -> dict[str, Any]:
        """--preset and --set, as keyword arguments of the Python API."""
        preset = {} if self.preset is None else {"preset": self.preset}
        return {"settings": self.settings} | preset


def join_split_lists(arguments: list[str]) -> list[str]:
    """Return `arguments`, rejoining the lists that the shell split at a space after a comma."""
    joined = [*arguments[:1]]
    for argument in arguments[1:]:
        is_experiment = Path(argument).is_dir() or argument.endswith(".toml")
        is_operand = argument.startswith("--") or (is_experiment and "preset" not in joined[-1])
        if joined[-1].endswith(",") and not is_operand:
            joined[-1] += argument
        else:
            joined.append(argument)
    return joined


def parse_assignments(option: str, texts: list[str]) -> dict[str, Any]:
    """Return the values by name in `texts`, the NAME=VALUE arguments of `option`."""
    values: dict[str, Any] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or not value.strip():
            raise SoccerError(f"{option} must be NAME=VALUE, not '{text}'.")
        if (name := name.strip().lower()) in values:
            raise SoccerError(f"{option} sets {name} twice; expected one value.")
        values[name] = parse_value(value)
    return values


def parse_value(text: str) -> Any:
    """Return `text` as a number, a bool, a list (comma-separated) or else a string."""
    text = text.strip()
    items = _split_list(text)
    if len(items) > 1:
        return [parse_value(item) for item in items if item.strip()]
    if text.startswith("[") and text.endswith("]"):
        return [parse_value(item) for item in _split_list(text[1:-1]) if item.strip()]
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return {"true": True, "false": False}.get(text.lower(), re.sub(r"^([\"'])(.*)\1$", r"\2", text))


def _split_list(text: str) -> list[str]:
    """Split `text` at the commas that are outside all brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return items


def expand_range(value: Any) -> list[Any]:
    """Return the values of a --vary argument, with LOW:HIGH:COUNT expanded to even steps."""
    parts = [parse_value(part) for part in value.split(":")] if isinstance(value, str) else []
    if len(parts) < 2 or any(isinstance(part, str | list) for part in parts):
        return value if isinstance(value, list) else [value]
    if len(parts) != 3:
        raise SoccerError(f"--vary: a range must be LOW:HIGH:COUNT, as in 4:8:5, not {value}.")
    low, high, count = parts
    if not (abs(low) < 1e15 and abs(high) < 1e15):
        raise SoccerError(f"--vary: the bounds of {value} must be finite and within ±1e15.")
    require_count(f"The count in {value}", count, limits.MAX_CELLS, minimum=2)
    step = (high - low) / (count - 1)
    decimals = max(0, 3 - math.floor(math.log10(abs(step) or 1)))  # So that labels stay short.
    inner = [round(low + step * index, decimals) for index in range(1, count - 1)]
    values = [float(number) for number in (low, *inner, high)]
    return [int(number) for number in values] if all(map(float.is_integer, values)) else values


@contextmanager
def redirect_user_output() -> Iterator[None]:
    """Redirect the output of user code to standard error, and announce the first compilation."""
    from soccer.jit.decorators import notify_first_compile

    message = "Compiling what this command needs. This takes several seconds on first use."
    with redirect_stdout(sys.stderr), notify_first_compile(lambda: print_message(message)):
        yield


def print_json(data: dict[str, Any]) -> None:
    """Print `data` as one line of JSON."""
    print(json.dumps(data, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print `rows` under `header`, without interpreting markup in them."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*row)
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def print_summary(summary: Summary) -> None:
    """Print the table and the notes of `summary`."""
    print_table(summary.header, summary.rows)
    print("\n".join(summary.notes))
