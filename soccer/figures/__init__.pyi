"""The public names. `__init__.py` imports each on first use, and type checkers read them here."""

from .comparisons import (
    comparison,
    dot_intervals,
    heat_map,
    outcomes,
    ranking,
    sweep_lines,
    tournament,
)
from .learning import convergence, gain_by_zone, learning_curves, success_by_zone, training_curve
from .pitch import Camera, draw_moment, draw_pitch, shot_geometry, zig_zag
from .q_values import q_table, save_q_animation
from .rendering import save, style
from .replays import ladder, replay_still, save_replay
from .shots import calibration_plot, shot_map
from .targets import target_field
from .theme import panels, series
from .zones import grid_world, policy_map, zone_numbers, zone_values

__all__ = [
    "Camera",
    "calibration_plot",
    "comparison",
    "convergence",
    "dot_intervals",
    "draw_moment",
    "draw_pitch",
    "gain_by_zone",
    "grid_world",
    "heat_map",
    "ladder",
    "learning_curves",
    "outcomes",
    "panels",
    "policy_map",
    "q_table",
    "ranking",
    "replay_still",
    "save",
    "save_q_animation",
    "save_replay",
    "series",
    "shot_geometry",
    "shot_map",
    "style",
    "success_by_zone",
    "sweep_lines",
    "target_field",
    "tournament",
    "training_curve",
    "zig_zag",
    "zone_numbers",
    "zone_values",
]
