"""Learner configurations: an action selection rule, an update rule and their hyperparameters."""

from collections.abc import Collection
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from soccer import limits
from soccer.errors import build_name_error
from soccer.players.functions import Function, resolve_function
from soccer.rules.validation import (
    FrozenModel,
    Settings,
    define_field,
)

LEARNER_PREFIX = "learner."
LEARNER_FUNCTIONS = ("choose", "update", "features", "outside")


def _define_function_field(description: str) -> Any:
    return Field(None, description=description, exclude=True)


class Learner(FrozenModel):
    """The hyperparameters and functions of a learner. The defaults are those of `textbook`."""

    rule: Literal["q", "sarsa", "expected_sarsa", "double_q"] = define_field(
        "q", "", "the built-in update"
    )
    alpha: float = define_field(0.01, "", "step size at the first visit", gt=0, le=1)
    alpha_decay: float = define_field(0.0, "", "the step is alpha / age ** this", ge=0, le=1)
    alpha_patience: float = define_field(
        1.0, "", "visits in which age, 1 at first, grows by 1", ge=1, le=1e9
    )
    gamma: float = define_field(0.9, "", "discount for each decision", ge=0, le=1)
    trace: float = define_field(0.0, "", "lambda of the eligibility trace", ge=0, le=1)
    epsilon: float = define_field(0.1, "", "probability of a random action at first", ge=0, le=1)
    final_epsilon: float | None = define_field(
        None, "", "what epsilon falls to, linearly", ge=0, le=1
    )
    temperature: float = define_field(0.0, "", "above 0: softmax in place of greedy", ge=0, le=1e6)
    bonus: float = define_field(
        0.0, "", "added to a Q-value in choosing, over √(visits + 1)", ge=0, le=1e6
    )
    initial_value: float = define_field(0.0, "", "of every Q-value", ge=-1e6, le=1e6)
    persistence: bool = define_field(False, "", "keep the action until the state changes")
    opening: float = define_field(
        0.0, "", "fraction of the episodes that hold one action", ge=0, le=1
    )
    keeper_warmup: int = define_field(
        0, "episodes", "in half of them, a keeper holds one action", ge=0, le=limits.MAX_EPISODES
    )
    tilings: int = define_field(
        0, "", "above 0: tiles in place of a table", ge=0, le=limits.MAX_TILINGS
    )
    observation: Literal["continuous", "zone"] = define_field(
        "continuous", "", "observation type of an external learner's environment"
    )
    action: Literal["discrete", "continuous"] = define_field(
        "discrete", "", "action type of an external learner's environment"
    )
    choose: Function | None = _define_function_field("your own choose(agent, state)")
    update: Function | None = _define_function_field(
        "your own update(agent, step), in place of the rule"
    )
    features: Function | None = _define_function_field("your own features(view), for the tiles")
    outside: Function | None = _define_function_field(
        "your own learner(env, episodes, seed), in place of all"
    )

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        for name in ("trace", "opening", "tilings"):
            if self.rule == "double_q" and (value := getattr(self, name)):
                raise ValueError(f"rule=double_q needs learner.{name} to be 0, not {value:g}.")
        if self.bonus and (self.temperature or self.rule == "expected_sarsa"):
            cause = f"temperature={self.temperature:g}" if self.temperature else "expected_sarsa"
            raise ValueError(f"bonus={self.bonus:g} must be 0 with {cause}.")
        if self.choose and self.rule == "expected_sarsa" and not self.update:
            raise ValueError(
                f"rule=expected_sarsa needs a built-in choose, not {self.choose.name}."
            )
        return self

    @property
    def digest(self) -> tuple[Any, ...]:
        """A hashable value that changes with any constant or function."""
        functions = self.get_functions().values()
        return self.model_dump_json(), *(function.digest for function in functions)

    @property
    def uses_table(self) -> bool:
        """Whether the learner uses a table of discrete states, and not function approximation."""
        return self.observation == "zone" if self.outside else not self.tilings

    def to_flat_dict(self) -> dict[str, Any]:
        """Return every field by name, including the functions, which `model_dump` omits."""
        return dict(self)

    def get_functions(self) -> dict[str, Function]:
        """Return the functions that are set, by kind."""
        return {kind: function for kind in LEARNER_FUNCTIONS if (function := getattr(self, kind))}

    def apply_settings(self, settings: Settings) -> Self:
        """Return a copy with the `learner.` settings and its functions' parameters applied.

        `settings` is flat and parsed, and any other names in it are ignored.
        """
        names = (name for name in settings if name.startswith(LEARNER_PREFIX))
        values = {name.removeprefix(LEARNER_PREFIX): settings[name] for name in names}
        learner = self.changed(values, LEARNER_PREFIX)
        functions = learner.get_functions().items()
        return learner.model_copy(
            update={kind: f.apply_settings(settings) for kind, f in functions}
        )

    def uses_field(self, name: str) -> bool:
        """Return whether the field `name` affects learning, given the other fields."""
        if self.outside:
            return name in ("outside", "observation", "action")
        always_explores = self.epsilon == 1 and self.final_epsilon in (None, 1)
        is_unused = {
            "rule": bool(self.update),
            "alpha_patience": self.alpha_decay == 0 and not self.update,
            "trace": self.gamma == 0,
            "temperature": always_explores,
            "bonus": always_explores or bool(self.tilings),
            "persistence": bool(self.tilings),
            "keeper_warmup": bool(self.opening) or self.rule == "double_q",
            "features": not self.tilings,
            "observation": True,
            "action": True,
        }
        return not is_unused.get(name)


LEARNERS = {
    # No field depends on the episode budget, so a run is a prefix of any longer one.
    "default": Learner(
        alpha=1 / 3,
        alpha_decay=1,
        alpha_patience=6,
        gamma=1,
        trace=0.85,
        epsilon=0.08,
        bonus=1.5,
        persistence=True,
        keeper_warmup=20_000,
    ),
    "textbook": Learner(),
    "tiles": Learner(
        alpha=0.4,
        alpha_decay=1,
        alpha_patience=30,
        gamma=0.995,
        trace=0.6,
        epsilon=0.05,
        final_epsilon=0,
        initial_value=1,
        tilings=12,
    ),
    "sarsa": Learner(rule="sarsa"),
    "expected_sarsa": Learner(rule="expected_sarsa"),
    "double_q": Learner(rule="double_q"),
    "softmax": Learner(epsilon=0, temperature=0.1),
}
# A key of `LEARNERS`, or any spec of an update function or an external learner.
type LearnerSpec = Any


def normalize_learner_name(spec: object, custom_names: Collection[str] = ()) -> str | None:
    """Return the key of `LEARNERS` or `custom_names` that `spec` names, or None for a function."""
    if isinstance(spec, str) and spec in custom_names:
        return spec
    if not isinstance(spec, str) or ".py" in spec.lower():
        return None
    name = spec.strip().lower().replace("-", "_")
    if name not in LEARNERS:
        raise build_name_error("learner", spec, [*LEARNERS, *custom_names])
    return name


def resolve_learner(spec: LearnerSpec) -> Learner:
    """Return the learner that `spec` names. An update function replaces that of `textbook`."""
    if isinstance(spec, Learner):
        return spec
    if name := normalize_learner_name(spec):
        return LEARNERS[name]
    function = resolve_function(spec, "learner")
    return Learner.model_validate({function.job: function})
