"""Translation of labels into English or Chinese, and escaping of user-defined names."""

import re
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

import soccer
from soccer.errors import build_name_error
from soccer.figures.rendering import measure_text
from soccer.files import read_toml
from soccer.rules.parameters import BUILTIN_PRESETS, Parameters, load_preset
from soccer.rules.validation import flatten_settings

LANGUAGES = ("en", "zh")
MAX_LABEL_WIDTH = 40  # In Latin characters.
# The prefixes of the settings that define the game, as opposed to a learner's view of it.
GAME_SETTINGS = ("pitch.", "ball.", "shooter.", "keeper.", "start.", "time_limit")
_STRATEGY_UNITS = {
    **dict.fromkeys(("charge.half_angle", "goalie.wide_angle"), "°"),
    **dict.fromkeys(("charge.gain", "goalie.depth", "goalie.pivot", "guard.depth"), "m"),
    **{f"sweeper.{name}": "m" for name in ("depth", "gap", "rush", "doubt", "jitter")},
    "near.distance": "m",
    **{f"penalty_taker.{name}": "m" for name in ("distance", "clearance", "doubt", "swerve")},
    **{f"timed.{name}": "m" for name in ("distance", "tolerance", "aim")},
    **dict.fromkeys(
        ("penalty_goalie.depth", "penalty_goalie.slack", "penalty_goalie.horizon"), "m"
    ),
    **dict.fromkeys(("goalie.lunge", "penalty_goalie.lunge"), "s"),
}


@cache
def _read_messages(path: Path, language: str) -> dict[str, str]:
    messages = flatten_settings(read_toml(path))
    return {key: translations[LANGUAGES.index(language)] for key, translations in messages.items()}


class Translator:
    """A message catalog: `Translator("zh")("axis.episodes")` returns that entry of texts.toml."""

    catalog_paths: tuple[Path, ...] = (Path(__file__).with_name("texts.toml"),)

    def __init__(self, language: str = "en", results: soccer.Results | None = None) -> None:
        """Load the messages of `language`. `results` supplies the labels of groups and arms."""
        if language not in LANGUAGES:
            raise build_name_error("language", language, LANGUAGES)
        self.language, self.messages = language, dict[str, str]()
        self._labels = getattr(results, "labels", {})
        self._compared = getattr(results, "manifest", {}).get("compared")
        for path in self.catalog_paths:
            self.messages |= _read_messages(path, language)

    def __call__(self, key: str, /, *args: Any, **fields: Any) -> str:
        """Return the message `key`, formatted with `args` and `fields`."""
        return self.messages[key].format(*args, **fields)

    def translate_name(self, name: Any) -> str:
        """Translate a built-in name or a composite `Label`. Return a user's name unchanged."""
        is_parsed = self.language != "en" and not isinstance(name, tuple)
        return self._translate_label(self._labels.get(name, name) if is_parsed else name)

    def describe_label(self, name: Any) -> str:
        """Translate `name`, with display names and units, as in "Keeper speed = 6 m/s"."""
        label = name if isinstance(name, tuple) else self._labels.get(name, name)
        return self._translate_label(label, verbose=True)

    def _translate_label(self, label: Any, verbose: bool = False) -> str:
        if isinstance(label, tuple):
            kind, *parts = label
            texts = [self._translate_label(part, verbose) for part in parts]
            if verbose and kind == "equals":
                value = format_number(parts[1], ".10g") if isinstance(parts[1], float) else texts[1]
                quantity = f"{value} {get_unit(parts[0])}".replace(" °", "°").strip()
                texts = [self.describe_setting(parts[0]), quantity]
            return reduce(partial(self, f"phrase.{kind}"), texts or [""])
        if match := re.fullmatch(r"(shoot|dribble|polar) ([-+\dx/.°]+)", str(label)):
            return f"{self._translate_label(match[1])} {match[2].replace('-', '−')}"
        # English prose shows a setting as it is typed.
        setting = self.messages.get(f"setting.{label}") if self.language != "en" else None
        return self.messages.get(f"name.{label}", setting or str(label))

    def format_arm(self, arm: str, verbose: bool = False) -> str:
        """Translate `arm`. A tournament's arm gets a prefix, as it names a training opponent."""
        text = self.describe_label(arm) if verbose else self.translate_name(arm)
        return self("phrase.trained", text) if self._compared == "trained_against" else text

    def format_label(self, name: Any, max_width: int = MAX_LABEL_WIDTH) -> str:
        """Translate `name` and escape it for matplotlib."""
        return escape_label(self.describe_label(name), max_width)

    def format_heading(self, name: Any, max_width: int) -> str:
        """Return the label of `name`, wrapped at commas and then before "=" to fit `max_width`."""
        lines = [self.describe_label(name)]
        for separator in (", |，", " (?==)"):
            split = partial(re.split, separator, maxsplit=2)
            wrapped = [split(line) if measure_text(line) > max_width else [line] for line in lines]
            lines = [part for parts in wrapped for part in parts]
        return "\n".join(escape_label(line, max_width) for line in lines)

    def describe_setting(self, name: str) -> str:
        """Return the display name of the setting or user function parameter `name`."""
        if text := self.messages.get(f"setting.{name}"):
            return text
        owner, _, parameter = name.rpartition(".")
        display_name = parameter.replace("_", " ").strip().capitalize()
        return (
            self("phrase.parameter", name=display_name, owner=self.translate_name(owner))
            if owner
            else display_name
        )

    def format_setting(self, name: str) -> str:
        """Return the axis label of the setting `name`, with its unit."""
        label, unit = escape_label(self.describe_setting(name), 50), get_unit(name)
        return self("phrase.unit", label, unit) if unit else label


def build_preset_label(parameters: Parameters) -> Any:
    """Return the name of the most similar built-in preset, marked if the game settings differ."""
    values, counts = parameters.to_flat_dict(), {}
    for name in BUILTIN_PRESETS:
        preset = load_preset(name).to_flat_dict()
        counts[name] = sum(preset[k] != values[k] for k in values if k.startswith(GAME_SETTINGS))
    nearest = min(counts, key=counts.__getitem__)
    return ("unit", nearest, "modified") if counts[nearest] else nearest


def get_unit(setting: str) -> str:
    """Return the unit of the dotted name `setting`, or "" if it has none."""
    if setting in _STRATEGY_UNITS:
        return _STRATEGY_UNITS[setting]
    if setting.startswith(("zones.", "sees.")):  # These values are usually counts.
        return ""
    model: Any = Parameters
    for part in setting.split("."):
        field = getattr(model, "model_fields", {}).get(part)
        model = field and field.annotation
    return (field.json_schema_extra or {}).get("unit", "") if field else ""


def escape_label(name: Any, max_width: int = MAX_LABEL_WIDTH) -> str:
    """Return `name` as one line that matplotlib neither parses as math nor omits from a legend."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    if measure_text(text) > max_width:  # Long names often differ only at the ends, so keep those.
        end_length = len(text) * (max_width - 1) // measure_text(text) // 2
        text = f"{text[:end_length]}…{text[-end_length:]}"
    return re.sub("^_", "\N{ZERO WIDTH SPACE}_", text.replace("$", r"\$"))


def format_number(value: float, format_spec: str = "g") -> str:
    """Format `value` with a Unicode minus sign, or with no sign if it rounds to zero."""
    text = format(value, format_spec)
    return text.replace("-", "−") if re.search("[1-9]", text) else text.lstrip("+-")
