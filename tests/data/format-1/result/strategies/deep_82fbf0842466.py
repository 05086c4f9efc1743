# A stand-alone copy of a strategy, made by soccer-strategy.
from __future__ import annotations

# From mine.py, line 1.
def deep(view, depth=1.0):
    return view.pitch.half_length - depth, 0.0

PARAMETERS = {'depth': 1.0}
