"""The labels of varied values, arms and groups, as structured data that can be translated."""

from collections import Counter
from typing import Any

from soccer.errors import SoccerError
from soccer.players.models import ROLES, get_other_role
from soccer.players.registry import LEARNED
from soccer.rules.validation import UNSET

# A name, or a phrase's kind followed by its operands. figures/texts.toml translates the kinds.
type Label = str | tuple[Any, ...]
SEPARATORS = {"list": ", ", "equals": " = ", "against": " against ", "versus": " vs ", "case": ": "}


def format_label(label: Label) -> str:
    """Return `label` as the English text that the tables store."""
    if isinstance(label, str):
        return label
    return SEPARATORS[label[0]].join(map(format_label, label[1:]))


def build_value_label(name: str, value: Any) -> Label:
    """Return the label "`name` = `value`"."""
    return "equals", name, value if isinstance(value, str) else f"{value:.10g}"


def build_cell_labels(
    row: dict[str, Any], case: dict[str, Any], axis_names: list[str], arm_axis: str | None
) -> tuple[Label, Label]:
    """Return a cell's group and arm. `row` has the labels of its players, learner and axes."""
    shooter, keeper = (row["learner" if row[role] == LEARNED else role] for role in ROLES)
    attacker = row.get("attacker", UNSET)
    arm: Label = "versus", shooter if attacker == UNSET else attacker, keeper
    if arm_axis:
        value = row[arm_axis]
        arm = value if isinstance(value, str) else build_value_label(arm_axis, value)
    group = [build_value_label(name, row[name]) for name in axis_names if name != arm_axis]
    if "group" in case:
        matchups = [("against", role, row[get_other_role(role)]) for role in ROLES]
        text = str(case["group"])
        group.insert(0, next((label for label in matchups if format_label(label) == text), text))
    return ("list", *group), str(case["arm"]) if "arm" in case else arm


def build_axis_labels(name: str, specs: list[Any]) -> list[Any]:
    """Return a numeric axis unchanged, or else each spec's name, numbered if it is repeated."""
    if all(type(spec) in (int, float) for spec in specs):
        if len(set(specs)) < len(specs):
            raise SoccerError(f"vary: {name} must have distinct values, not {specs!r:.200}.")
        return specs
    counts, labels = Counter[str](), []
    for label in map(get_spec_name, specs):
        counts[label] += 1
        labels.append(label if counts[label] == 1 else f"{label} ({counts[label]})")
    return labels


def get_spec_name(spec: Any) -> str:
    """Return the display name of a value in experiment.toml."""
    if isinstance(spec, list):
        return f"[{', '.join(map(get_spec_name, spec))}]"
    return str(spec["name"] if isinstance(spec, dict) else spec)
