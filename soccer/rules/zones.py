"""The settings that discretize positions into the states of a tabular learner."""

import math
import re
from itertools import pairwise
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from soccer import limits
from soccer.errors import SoccerError
from soccer.rules.validation import FrozenModel, define_field


def _require_increasing(edges: tuple[float, ...]) -> tuple[float, ...]:
    if any(low >= high for low, high in pairwise(edges)):
        raise ValueError(f"edges must increase strictly, but are {list(edges)}.")
    return edges


Count = Annotated[int, Field(ge=1, le=limits.MAX_BINS)]
EdgeList = Annotated[tuple[float, ...], Field(min_length=1, max_length=limits.MAX_BINS + 1)]
Edges = Annotated[EdgeList, AfterValidator(_require_increasing)]


class Zones(FrozenModel):
    """The discretization of the ball's position."""

    polar: bool = define_field(False, "", "whether zones are polar, around the goal's centre")
    columns: Count | Edges = define_field(7, "m", "bin count or edges of x (polar: of distance)")
    rows: Count | Edges = define_field(7, "m", "bin count or edges of y (polar: of angle, in °)")


class Sees(FrozenModel):
    """The number of bins for each observed keeper coordinate. One bin hides the coordinate."""

    offset: Count = define_field(1, "bins", "resolution of the keeper's y, between the posts")
    distance: Count = define_field(1, "bins", "resolution of keeper distance, to half_length / 2")
    direction: Count = define_field(1, "bins", "resolution of the keeper's heading")


class Discretization(FrozenModel):
    """The bin edges of five axes, including outer edges. Outliers belong to the nearest bin.

    A state index enumerates the axes in row-major order, so `direction` varies fastest.
    """

    polar: bool = False
    columns: Edges = (0, 1)
    rows: Edges = (0, 1)
    offset: Edges = (0, 1)
    distance: Edges = (0, 1)
    direction: Edges = (0, 1)

    @property
    def axes(self) -> dict[str, tuple[float, ...]]:
        """The bin edges of each axis, by name."""
        return {name: edges for name, edges in self if name != "polar"}

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of bins on each axis."""
        return tuple(len(edges) - 1 for edges in self.axes.values())

    @property
    def zone_count(self) -> int:
        return math.prod(self.shape[:2])

    @property
    def state_count(self) -> int:
        return math.prod(self.shape)


def compute_bin_edges(name: str, bins: int | Edges, low: float, high: float) -> Edges:
    """Return the edges from `low` to `high`, for a count of uniform bins or for inner edges."""
    if isinstance(bins, int):
        return (*(low + (high - low) * index / bins for index in range(bins)), high)
    if bins[0] < low or bins[-1] > high:
        raise ValueError(f"{name}: edges {list(bins)} must be between {low:g} and {high:g}.")
    return tuple(sorted({low, *bins, high}))


def expand_shorthand(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with a shorthand such as zones = 'polar 6x5' replaced by three settings."""
    if "zones" not in settings:
        return settings
    remaining = dict(settings)
    spec = remaining.pop("zones")
    parts = re.fullmatch(r"(polar)?\s*(\d{1,9})\s*[x×]\s*(\d{1,9})", str(spec).strip().lower())
    if not parts:
        raise SoccerError(f"zones must have the format '7x7' or 'polar 6x5', not {spec!r}.")
    values = (bool(parts[1]), int(parts[2]), int(parts[3]))
    return dict(zip(expand_setting_name("zones"), values, strict=True)) | remaining


def expand_setting_name(name: str) -> tuple[str, ...]:
    """Return the dotted names of the fields that the setting `name` assigns."""
    return ("zones.polar", "zones.columns", "zones.rows") if name == "zones" else (name,)
