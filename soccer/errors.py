"""Errors, warnings and status messages for users."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches

_warning_keys: dict[str, object] = {}


class SoccerError(ValueError):
    """Invalid input. The command line prints the message and exits with status 2."""


class StrategyError(SoccerError):
    """A user's function could not be loaded or copied, or failed during an episode."""


def print_message(text: str) -> None:
    """Print `text` to standard error, in one write so that threads do not interleave."""
    print(f"{text}\n", end="", file=sys.stderr, flush=True)


def warn_once(text: str, key: str = "") -> None:
    """Print `text` once per process for each `key`, which defaults to `text`. Thread-safe."""
    if _warning_keys.setdefault(key or text, token := object()) is token:
        print_message(text)


def build_name_error(kind: str, name: object, valid_names: Iterable[str]) -> SoccerError:
    """Return the error for an unknown `name` of a `kind`, with the closest of `valid_names`."""
    names, text = list(valid_names), str(name)
    same_suffix = [other for other in names if other.split(".")[-1] == text.split(".")[-1]]
    prefix = text.replace("_", ".")
    same_prefix = [other for other in names if text and other.replace("_", ".").startswith(prefix)]
    candidates = list(dict.fromkeys(same_suffix or same_prefix))
    count, cutoff = 3 if same_suffix else 1, 0 if candidates else 0.5
    matches = " or ".join(map(repr, get_close_matches(text, candidates or names, count, cutoff)))
    hint = f"Did you mean {matches}?" if matches else f"Choose from: {', '.join(names)}."
    return SoccerError(f"Unknown {kind} '{text}'. {hint}")


def require_count(name: str, value: object, maximum: int, minimum: int = 1) -> None:
    """Raise `SoccerError` unless the parameter `name` is an integer from `minimum` to `maximum`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise SoccerError(f"{name} must be an integer, not {value!r}.")
    if not minimum <= value.__index__() <= maximum:
        raise SoccerError(f"{name} must be between {minimum:,} and {maximum:,}, not {value:,}.")
