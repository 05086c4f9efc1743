"""Figures for the printed page. docs/figures.md shows each of them.

A plotting function takes an optional `ax` and a `language`, "en" or "zh", and returns the axes.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
