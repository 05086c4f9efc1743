"""Immutable pydantic models whose fields can be set by dotted name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from soccer.errors import SoccerError, build_name_error
from soccer.migrations import upgrade_model_state

type Settings = Mapping[str, Any]
# The representation of None in TOML and on the command line.
UNSET = "none"


def define_field(default: Any, unit: str, description: str, **bounds: Any) -> Any:
    """Return a pydantic field with the `unit` and `description` that `soccer settings` prints."""
    return Field(default, description=description, json_schema_extra={"unit": unit}, **bounds)


def flatten_settings(settings: Settings, prefix: str = "") -> dict[str, Any]:
    """Return `settings` by dotted name: {"Keeper": {"speed": 7}} becomes {"keeper.speed": 7}."""
    if not isinstance(settings, Mapping):
        raise SoccerError(f"settings must be a mapping of names to values, not {settings!r}.")
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        name = prefix + str(key).strip().lower()
        # A table with `use` or `mix` is a single value: a function or a player with options.
        is_nested = isinstance(value, Mapping) and not {"use", "mix"} & value.keys()
        entries = flatten_settings(value, f"{name}.") if is_nested else {name: value}
        if duplicates := flat.keys() & entries.keys():
            raise SoccerError(f"Setting '{min(duplicates)}' is set twice; expected one value.")
        flat |= entries
    return flat


@contextmanager
def convert_validation_errors(prefix: str = "") -> Iterator[None]:
    """Convert a pydantic `ValidationError` to a one-line `SoccerError` about its first field."""
    try:
        yield
    except ValidationError as error:
        # Each member of a union reports an error. The one without a type mismatch is the cause.
        errors, field = error.errors(), _format_location(error.errors()[0], False)
        candidates = [details for details in errors if _format_location(details, False) == field]
        cause = min(candidates, key=lambda details: details["type"].endswith("_type"))
        name, message = _format_location(cause, True), cause["msg"].removeprefix("Value error, ")
        if cause["type"] == "value_error":
            raise SoccerError(f"{prefix}{name}: {message}" if name else prefix + message) from None
        suffix = "" if cause["type"] == "missing" else f" (got {cause['input']!r:.60})"
        raise SoccerError(f"{prefix}{name}: {message}{suffix}.") from None


def _format_location(details: Mapping[str, Any], include_indices: bool) -> str:
    """Return the dotted field name of a pydantic error, without the type names of union members."""
    parts = [part for part in map(str, details["loc"]) if part.replace("_", "").isalnum()]
    names = [part for part in parts if part not in ("int", "float", "str")]
    return ".".join(name for name in names if include_indices or not name.isdigit())


class FrozenModel(BaseModel):
    """An immutable model that rejects unknown fields, infinities and NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize_scalars(cls, data: Any) -> Any:
        """Reject booleans in non-boolean fields, and convert numbers in tuple fields to tuples."""
        if not isinstance(data, dict):
            return data
        fields, tuples = cls.model_fields, {}
        for name, value in data.items():
            if isinstance(value, int | float) and name in fields:
                if isinstance(value, bool) and "bool" not in str(fields[name].annotation):
                    raise ValueError(f"{name} cannot be {value}; expected a non-boolean value.")
                if get_origin(fields[name].annotation) is tuple:
                    tuples[name] = (value,)
        return data | tuples

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade_model_state(type(self), state))

    def to_flat_dict(self) -> dict[str, Any]:
        """Return the value of every field by its dotted name."""
        return flatten_settings(self.model_dump())

    def changed(self, settings: Settings, prefix: str = "") -> Self:
        """Return a validated copy with `settings` applied. Errors prepend `prefix` to names."""
        if not (changes := flatten_settings(settings)):
            return self
        current = self.to_flat_dict()
        for name in changes:
            if name not in current:
                raise build_name_error("setting", prefix + name, [prefix + key for key in current])
        nested: dict[str, Any] = {}
        for name, value in (current | changes).items():
            section, _, field = name.rpartition(".")
            is_unset = isinstance(value, str) and value.lower() == UNSET
            table = nested.setdefault(section, {}) if section else nested
            table[field] = None if is_unset else value
        with convert_validation_errors(prefix):
            return self.model_validate(nested)
