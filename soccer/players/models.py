"""The player tree: policies and mixtures select a child, and moves and strategies are leaves."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from soccer import limits
from soccer.engine.view import Point, View
from soccer.errors import SoccerError, StrategyError
from soccer.jit.guards import PythonFallback
from soccer.players.functions import Function, ParameterizedFunction
from soccer.players.lookup import build_function
from soccer.rules.parameters import Parameters
from soccer.rules.validation import FrozenModel
from soccer.rules.zones import Discretization
from soccer.user_code.signatures import SIGNATURES
from soccer.user_code.source import Scope

if TYPE_CHECKING:
    from pandas import DataFrame

Role = Literal["shooter", "keeper"]
ROLES: tuple[Role, Role] = ("shooter", "keeper")


def get_other_role(role: Role) -> Role:
    """Return the role that plays against `role`."""
    return "keeper" if role == "shooter" else "shooter"


def _freeze_table(rows: Any) -> np.ndarray:
    """Return `rows` as a read-only matrix of 8-byte numbers, the stored data type."""
    try:
        table = np.array(rows)
    except ValueError:
        table = np.array(None)
    if table.ndim != 2 or table.dtype.kind not in "if" or not np.isfinite(table).all():
        raise ValueError(f"must be a matrix of finite numbers, not {rows!r:.40}.")
    table = np.ascontiguousarray(table, f"{table.dtype.kind}8")
    table.flags.writeable = False
    return table


Table = Annotated[
    np.ndarray, PlainValidator(_freeze_table), PlainSerializer(np.ndarray.tolist, when_used="json")
]


def label_table(
    values: Any, rows: Sequence, columns: Sequence, row_name: str = "state"
) -> DataFrame:
    """Return a copy of the matrix `values`, with the labels `rows` and the actions `columns`."""
    from pandas import DataFrame

    if (shape := np.shape(values)) != (expected := (len(rows), len(columns))):
        raise SoccerError(f"values must have the Q-table's shape {expected}, not {shape}.")
    frame = DataFrame(np.array(values), rows, columns)
    return frame.rename_axis(index=row_name, columns="action")


def _build_zone_labels(zones: Discretization) -> list[str]:
    """Return the bounds of each state of `zones`. The keeper's axes need 2 bins to be listed."""
    ball_axes = ("distance", "angle") if zones.polar else ("x", "y")
    keeper_axes = ("keeper y", "keeper distance", "keeper heading")
    labels_by_axis = []
    for name, edges in zip(ball_axes + keeper_axes, zones.axes.values(), strict=True):
        if len(edges) > 2 or name in ball_axes:
            # The largest edge gets 3 significant digits, or more if the labels would not be unique.
            decimal_counts = itertools.count(2 - math.floor(math.log10(max(map(abs, edges)) or 1)))
            roundings = ([round(edge, n) + 0.0 for edge in edges] for n in decimal_counts)
            bounds = next(rounded for rounded in roundings if len({*rounded}) == len(edges))
            bins = itertools.pairwise(str(bound).removesuffix(".0") for bound in bounds)
            labels_by_axis.append([f"{name} {low} to {high}" for low, high in bins])
    return [", ".join(labels) for labels in itertools.product(*labels_by_axis)]


class BasePlayer(FrozenModel):
    """A node of the player tree. Two players are equal if their digests are."""

    role: Role
    name: str

    @property
    def children(self) -> tuple[Player, ...]:
        return ()

    @property
    def is_random(self) -> bool:
        """Whether the player is a uniformly random policy, without training metadata."""
        return isinstance(self, Policy) and not self.parameters and not self.training

    def walk_tree(self) -> Iterator[BasePlayer]:
        """Yield this player and all of its descendants, depth first."""
        yield self
        for child in self.children:
            yield from child.walk_tree()

    def get_functions(self, in_trained: bool = True) -> Iterator[Any]:
        """Yield the tree's functions, including those of trained policies if `in_trained`."""
        if in_trained or not getattr(self, "training", None):
            if isinstance(function := getattr(self, "state", self), ParameterizedFunction):
                yield function
            for child in self.children:
                yield from child.get_functions(in_trained)

    @property
    def digest(self) -> str:
        """A hash of the tree's data and code."""
        sources = (function.source for function in self.get_functions())
        text = self.model_dump_json() + "".join(source.digest for source in sources if source)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def replace_name(self, name: str) -> Self:
        """Return a copy that is called `name`."""
        return self.model_copy(update={"name": name})

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, BasePlayer) and self.digest == other.digest)

    def __hash__(self) -> int:
        """Hash by role and name, so that a policy can be a key in `mix`."""
        return hash((self.role, self.name))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}, a {self.role}>"


class FixedMove(BasePlayer):
    """An action of a learning shooter. The fields are those of `engine.state.Move`."""

    kind: Literal["move"] = "move"
    role: Literal["shooter"] = "shooter"
    shoots: bool
    aim: float
    spread: float = 0.0


class Strategy(BasePlayer, ParameterizedFunction):
    """A player that calls a function of the view."""

    kind: Literal["strategy"] = "strategy"

    @property
    def job(self) -> str:
        """The function's kind, which is its role."""
        return self.role

    @property
    def captures(self) -> bool:
        """Whether the keeper can capture the ball, which is false only for `absent`."""
        return self.source is not None or self.function != "absent"


class Tiling(FrozenModel):
    """A grid over the features. An out-of-range value belongs to the nearest bin."""

    low: tuple[float, ...]
    width: tuple[Annotated[float, Field(gt=0)], ...]
    bins: tuple[Annotated[int, Field(ge=1, le=limits.MAX_BINS)], ...]

    @model_validator(mode="after")
    def _validate_lengths(self) -> Self:
        if not 1 <= len(self.low) == len(self.width) == len(self.bins) <= limits.MAX_FEATURES:
            raise ValueError(
                f"low, width and bins must have equal lengths of 1 to {limits.MAX_FEATURES}: {self}"
            )
        return self


class Selector(BasePlayer):
    """A player that selects one of its children, and can be called like a strategy."""

    __slots__ = ("_function",)  # Unlike a field, a slot is neither copied nor pickled.

    @property
    def compilable_function(self) -> Callable[[View], Any]:
        """The function that implements a call, which the translator compiles in its place."""
        if not hasattr(self, "_function"):
            object.__setattr__(self, "_function", build_function(self, Scope()))
        return self._function  # type: ignore[attr-defined]

    def __call__(self, view: View) -> Any:
        """Select an action, and return it as a strategy would.

        As in the engine, a keeper's policy keeps its selection until the next decision, and a
        mixture until the end of the episode. Random choices draw from the stream of `view`.

        Args:
            view: The observation that a strategy receives.

        Returns:
            A shooter's move, or the target of a keeper's selected strategy.
        """
        if not isinstance(view, View):
            raise SoccerError(
                f"{self.name} must be called with a strategy's view, not {view!r:.60}."
            )
        if not type(view.ball) is type(view.keeper) is Point:  # After `view._replace(ball=(x, y))`.
            view = view._replace(ball=Point(*view.ball), keeper=Point(*view.keeper))
        try:
            return self.compilable_function(view)
        except PythonFallback:
            jobs = {function.job for function in self.get_functions()} - {self.role}
            causes = ", and ".join(SIGNATURES[job].requirement for job in sorted(jobs))
            raise StrategyError(f"In the policy {self.name}, {causes}") from None


class Policy(Selector):
    """A player that takes the action with the highest Q-value, and breaks ties at random.

    Attributes:
        q_values: A matrix with a column for each of `actions`. It has a row for each state of
            `zones`, for each index that `state` returns, or for each tile of `tilings`.
        visits: The number of updates of each Q-value.
        actions: The players that the policy selects from.
        temperature: If positive, it samples actions in proportion to exp(Q / temperature).
        parameters: The rules that the policy was trained under.
        training: Metadata of the training, such as the opponent, learner, seed and episodes.
    """

    kind: Literal["policy"] = "policy"
    zones: Discretization = Field(default_factory=Discretization)
    state: Function | None = None
    tilings: tuple[Tiling, ...] = Field((), max_length=limits.MAX_TILINGS)
    actions: tuple[Player, ...] = Field(min_length=1, max_length=limits.MAX_ACTIONS)
    q_values: Table
    visits: Table
    temperature: float = Field(0.0, ge=0, le=1e6, exclude_if=lambda value: value == 0)
    parameters: Parameters | None = None
    training: dict[str, Any] = Field(default_factory=dict)
    # The reward function of its training, which a warm start keeps. Playing never runs it.
    reward: Function | None = Field(None, exclude_if=lambda value: value is None)
    # Run-length encoded (count, state, action) over the pitch, so that reports run no user code.
    sketch: tuple[tuple[int, int, int], ...] = ()

    @classmethod
    def create_untrained(cls, name: str, actions: tuple[Player, ...], **fields: Any) -> Self:
        """Return a policy whose Q-values are all zero, so that it acts uniformly at random."""
        zeros = np.zeros(
            (fields.get("zones", Discretization()).state_count, len(actions)), np.int64
        )
        role = actions[0].role
        return cls(role=role, name=name, actions=actions, q_values=zeros, visits=zeros, **fields)

    @property
    def children(self) -> tuple[Player, ...]:
        return self.actions

    def to_dataframe(self, values: np.ndarray | None = None) -> DataFrame:
        """Return the Q-table with labelled rows and columns.

        Args:
            values: An array to label in place of `q_values`, such as `visits` or an item of
                `Training.q_tables`.

        Returns:
            A column for each action's name, and the rows of `q_values` in order. A row's label is
            its zone's bounds in metres and degrees, or the index of a tile or of a custom state.
        """
        rows = range(len(self.q_values)) if self.state else _build_zone_labels(self.zones)
        values, names = self.q_values if values is None else values, [a.name for a in self.actions]
        return label_table(values, rows, names, "tile" if self.tilings else "state")

    def replace_tables(self, q_values: np.ndarray, visits: np.ndarray, **fields: Any) -> Self:
        """Return a copy with these tables and any other `fields`."""
        tables = {"q_values": _freeze_table(q_values), "visits": _freeze_table(visits)}
        return self.model_copy(update=tables | fields)

    def pad_tables(self, min_row_count: int) -> Self:
        """Return a copy whose tables are padded with zeros to at least `min_row_count` rows."""
        widths = ((0, max(0, min_row_count - len(self.q_values))), (0, 0))
        return self.replace_tables(np.pad(self.q_values, widths), np.pad(self.visits, widths))

    @model_validator(mode="after")
    def _validate_table_shapes(self) -> Self:
        if bool(self.tilings) != (self.state is not None and self.state.job == "features"):
            raise ValueError(
                f"tilings ({len(self.tilings)}) must be non-empty if and only if state.job is "
                "'features'."
            )
        if len(counts := {len(tiling.bins) for tiling in self.tilings}) > 1:
            raise ValueError(f"tilings must all have the same number of features, not {counts}.")
        tile_count = sum(math.prod(tiling.bins) for tiling in self.tilings)
        row_count = tile_count or (len(self.q_values) if self.state else self.zones.state_count)
        expected = (row_count, len(self.actions))
        if not self.q_values.shape == self.visits.shape == expected:
            raise ValueError(
                f"q_values and visits must have shape {expected} for the zones and actions, "
                f"not {self.q_values.shape} and {self.visits.shape}."
            )
        return self


class Mixture(Selector):
    """A player that draws one of `players`, in proportion to `weights`, for each episode."""

    kind: Literal["mixture"] = "mixture"
    players: tuple[Player, ...] = Field(min_length=1, max_length=1_000)
    weights: tuple[Annotated[float, Field(ge=0, le=1e15)], ...]

    @property
    def children(self) -> tuple[Player, ...]:
        return self.players

    @model_validator(mode="after")
    def _validate_weights(self) -> Self:
        if len(self.weights) != len(self.players) or not any(self.weights):
            raise ValueError(f"weights must be one per player, and not all zero: {self.weights}.")
        return self


Player = Annotated[FixedMove | Strategy | Policy | Mixture, Field(discriminator="kind")]


def map_functions(player: Player, transform: Callable, in_trained: bool = False) -> Player:
    """Return `player` with `transform` applied to each function. See `get_functions`."""
    if isinstance(player, Strategy):
        return transform(player)
    if isinstance(player, FixedMove) or (getattr(player, "training", None) and not in_trained):
        return player
    children = tuple(map_functions(child, transform, in_trained) for child in player.children)
    if isinstance(player, Mixture):
        return player.model_copy(update={"players": children})
    state = player.state and transform(player.state)
    return player.model_copy(update={"actions": children, "state": state})


def build_shooter_actions(parameters: Parameters) -> tuple[Player, ...]:
    """Return a learning shooter's actions: the dribbles, then the aims from left to right."""
    count, post = parameters.shooter.aims, parameters.pitch.post
    thirds = ("shoot left", "shoot centre", "shoot right")
    names = thirds if count == 3 else [f"shoot {part + 1}/{count}" for part in range(count)]
    dribbles = [
        FixedMove(
            name="dribble" + f" {angle:+g}°" * (angle != 0) + f" {length:g} m" * (length > 0),
            shoots=False,
            aim=angle,
            spread=length,
        )
        for length in (0.0, *parameters.shooter.dribble_lengths)
        for angle in parameters.shooter.dribble_angles
    ]
    shots = [
        FixedMove(
            name=name, shoots=True, aim=post * (count - 1 - 2 * part) / count, spread=post / count
        )
        for part, name in enumerate(names)
    ]
    return (*dribbles, *shots)
