"""Writes classes/ when run with release 0.2.0 under Python 3.11."""
from collections import namedtuple
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

from soccer.strategies.source import Source, save_source

Pair = namedtuple("Pair", "x y", defaults=[1.0])


class Spot(NamedTuple):
    x: float
    y: float = 2.0

    def shift(self):
        return self._replace(x=self.x - 1)


@dataclass(frozen=True, order=True)
class Base:
    depth: float = 3.0
    scale: ClassVar[float] = 2.0


@dataclass(frozen=True)
class Style(Base):
    sides: tuple = field(default_factory=lambda: (1, 2))


@dataclass(slots=True)
class Counter:
    count: int = 0

    def __post_init__(self):
        self.count += 1


STYLES = {Style(): 1.0}


def keeper(view):
    style = replace(Style(), depth=4.0)
    assert Base(1) < Base(2) and "depth=4.0" in repr(style) and Counter(1) == Counter(count=1)
    x = Spot(52.5).shift().x - style.depth - style.scale - STYLES[Style()]
    return x, Pair(0).y + Spot(0).y + style.sides[1] + Counter().count


print(save_source(Source("keeper", live=keeper), Path("classes")), keeper(None))
