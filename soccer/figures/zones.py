"""Maps of a state space: each zone's number, value or greedy action, and the grid world."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib import colormaps, rcParams
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize, to_rgb
from matplotlib.patches import Rectangle
from matplotlib.path import Path
from numpy.typing import ArrayLike

import soccer
from soccer.errors import SoccerError
from soccer.figures import theme
from soccer.figures.labels import Translator, format_number
from soccer.figures.pitch import add_preset_subtitle, draw_moment, draw_pitch
from soccer.figures.theme import BLACK, BLUE, GRAY, VERMILION, Style, apply_style
from soccer.rules.parameters import Parameters, Pitch, Preset, load_preset
from soccer.rules.zones import Discretization

MIN_FONT_SIZE = 4.5  # In points. A zone that is too small for legible text has none.
MAX_VECTOR_ZONE_COUNT = 2_000  # A larger layout is rasterized.
# The shooter's first four markers point in the directions of its default actions.
ACTION_MARKERS = {"shooter": ">^ovsDPX", "keeper": "sDP*Xoh<"}
# The sequential colormaps of ordered actions. A keeper's families of strategies take one each.
MOVE_COLORMAPS = {"dribble": "Greys", "shoot": "YlGn"}
STRATEGY_COLORMAPS = ("YlGnBu", "RdPu", "Oranges", "Purples", "Reds", "Blues")
_HATCHED_STYLE: Style = {"facecolor": "white", "edgecolor": "0.6", "hatch": "////"}
_UNVISITED, _TIED = -2, -1


class ZoneMap:
    """A drawn pitch whose zones can be filled and labeled. Subclasses define their shapes."""

    centers: np.ndarray  # The label position of each zone, in meters.
    sizes: np.ndarray  # The diameter available for each zone's label, in points.

    def __init__(self, pitch: Pitch, zone_count: int, ax: Axes | None, language: str) -> None:
        self.ax, self.pitch, self.zone_count = draw_pitch(pitch, ax, language), pitch, zone_count
        width, height = theme.measure_axes(self.ax)
        self.points_per_meter = 72 * min(width / pitch.half_length / 1.07, height / pitch.width)

    def fill_zones(self, selection: Any = slice(None), **style: Any) -> PolyCollection:
        """Draw the zones that the NumPy index `selection` selects, and return their polygons."""
        raise NotImplementedError

    def label_zones(self, texts: Mapping[int, str], get_color: Callable[[int], Any]) -> None:
        """Draw `texts`, keyed by zone, in contrast to the background `get_color(zone)`."""
        pitch, length = self.pitch, max([2, *map(len, texts.values())])
        max_size = 0.94 * rcParams["font.size"]
        for zone, text in texts.items():
            if (size := min(max_size, self.sizes[zone] / (0.75 * length))) < MIN_FONT_SIZE:
                continue
            (x, y), color = self.centers[zone], theme.get_text_color(get_color(zone))
            label = self.ax.text(x, y, text, size=size, color=color, ha="center", va="center")
            label.set_in_layout(False)
            # An opaque box hides the penalty area's line where it would cross the label.
            distance = max(pitch.half_length - pitch.area_depth - x, abs(y) - pitch.area_width / 2)
            if abs(distance) < 0.35 * size * length / self.points_per_meter:
                label.set_bbox({"facecolor": get_color(zone), "linewidth": 0, "pad": 0.4})


class GridMap(ZoneMap):
    """A map of the Cartesian or polar grid of a `Discretization`."""

    def __init__(self, pitch: Pitch, zones: Discretization, ax: Axes | None, language: str) -> None:
        super().__init__(pitch, zones.zone_count, ax, language)
        self._is_polar = zones.polar
        # The grid coordinates (u, v) are (x, y), or (radius, angle in degrees) if it is polar.
        column, row = np.divmod(np.arange(self.zone_count), len(zones.rows) - 1)
        u_bounds = np.array(zones.columns)[[column, column + 1]]
        v_bounds = np.array(zones.rows)[[row, row + 1]]
        arc = np.linspace(v_bounds[0], v_bounds[1], 24 if zones.polar else 2)
        u, v = u_bounds.repeat(len(arc), axis=0), np.vstack([arc, arc[::-1]])
        self._outlines = self._convert_to_xy(u, v).T
        # Outer polar zones extend beyond the pitch, so 8 x 8 samples locate the visible part.
        steps, depth, width = (np.arange(8) + 0.5) / 8, np.ptp(u_bounds, 0), np.ptp(v_bounds, 0)
        u = u_bounds[0] + np.outer(steps.repeat(8), depth)
        v = v_bounds[0] + np.outer(np.tile(steps, 8), width)
        x, y = self._convert_to_xy(u, v)
        is_visible = (x > 0) & (abs(y) < pitch.width / 2)
        center = [(grid * is_visible).sum(0) / np.maximum(is_visible.sum(0), 1) for grid in (u, v)]
        width = np.radians(width) * center[0] if zones.polar else width
        visible_size = np.sqrt(depth * width) * is_visible.mean(0) ** 0.6
        self.centers = self._convert_to_xy(*center).T
        self.sizes = np.min([depth, width, visible_size], axis=0) * self.points_per_meter

    def _convert_to_xy(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        if not self._is_polar:
            return np.array([u, v])
        angle = np.radians(v)
        return np.array([self.pitch.half_length - u * np.cos(angle), u * np.sin(angle)])

    def fill_zones(self, selection: Any = slice(None), **style: Any) -> PolyCollection:
        style = {"linewidth": 0.5 * (self.zone_count < MAX_VECTOR_ZONE_COUNT), "zorder": 1} | style
        polygons = PolyCollection(self._outlines[selection], **style)
        if "hatch" in style:  # Hatching is slow per path, so the paths are merged into one.
            path: Any = Path.make_compound_path_from_polys(self._outlines[selection])
            polygons.set_verts_and_codes([path.vertices], [path.codes])
        polygons.set_rasterized(self.zone_count > MAX_VECTOR_ZONE_COUNT)
        self.ax.add_collection(polygons, autolim=False)
        if self._is_polar:
            corner, size = (0, -self.pitch.width / 2), (self.pitch.half_length, self.pitch.width)
            polygons.set_clip_path(Rectangle(corner, *size, transform=self.ax.transData))
        return polygons


class RasterMap(ZoneMap):
    """A map of arbitrary shapes. `raster[x, y]` is a point's zone, or negative for none."""

    def __init__(
        self, pitch: Pitch, raster: np.ndarray, zone_count: int, ax: Axes | None, language: str
    ) -> None:
        from scipy import ndimage

        super().__init__(pitch, zone_count, ax, language)
        self.centers, self.sizes = np.zeros((zone_count, 2)), np.zeros(zone_count)
        self._paths: list[Any] = [(np.zeros((0, 2)), np.zeros(0, np.uint8))] * zone_count
        step = np.array([pitch.half_length, pitch.width]) / raster.shape
        for zone, box in enumerate(ndimage.find_objects(np.maximum(raster + 1, 0), zone_count)):
            if box:
                mask = np.pad(raster[box] == zone, 1)
                corner = step * [box[0].start - 0.5, box[1].start - 0.5] - (0, pitch.width / 2)
                contour = contour_generator(z=mask.T, fill_type="ChunkCombinedCode").filled(0.5, 2)
                self._paths[zone] = corner + contour[0][0] * step, contour[1][0]
                distances = ndimage.distance_transform_edt(mask, step)
                innermost = np.argwhere(distances == distances.max())
                self.centers[zone] = corner + innermost[len(innermost) // 2] * step
                self.sizes[zone] = 2 * distances.max() * self.points_per_meter

    def fill_zones(self, selection: Any = slice(None), **style: Any) -> PolyCollection:
        paths = [self._paths[zone] for zone in np.arange(self.zone_count)[selection]]
        style = {"linewidth": 0.5, "zorder": 1} | style
        polygons = PolyCollection([], **style)
        polygons.set_verts_and_codes([path[0] for path in paths], [path[1] for path in paths])
        self.ax.add_collection(polygons, autolim=False)
        return polygons


def _select_parameters(preset: Preset, state: Any) -> Parameters:
    """Return the rules that `state` was trained under if it is a policy, or else `preset`."""
    return (hasattr(state, "q_values") and state.parameters) or load_preset(preset)


def _build_map(preset: Preset, state: Any, ax: Axes | None, language: str) -> ZoneMap:
    """Return the map of the zones of `preset`, or of `state`: a state function or a policy."""
    parameters = _select_parameters(preset, state)
    if state is None:
        return GridMap(parameters.pitch, parameters.build_discretization(), ax, language)
    from soccer.simulation.policy_map import map_states

    return RasterMap(parameters.pitch, *map_states(state, parameters), ax, language)


@apply_style
def zone_numbers(
    preset: Preset = "thesis", ax: Axes | None = None, language: str = "en", *, state: Any = None
) -> Axes:
    """Draw the zones with their zero-based numbers, as in zones.csv.

    Args:
        preset: A preset name, a preset file or a `Parameters`.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        state: A state function, or a policy with one, whose states replace the preset's zones.

    Returns:
        The axes that were drawn on.
    """
    zone_map = _build_map(preset, state, ax, language)
    zone_map.fill_zones(facecolor="none", edgecolor="0.75")
    zone_map.label_zones(dict(enumerate(map(str, range(zone_map.zone_count)))), lambda _: "white")
    add_preset_subtitle(zone_map.ax, _select_parameters(preset, state), Translator(language))
    return zone_map.ax


@apply_style
def zone_values(
    values: ArrayLike,
    preset: Preset = "thesis",
    ax: Axes | None = None,
    language: str = "en",
    *,
    state: Any = None,
    label: str | None = "",
    diverging: bool = False,
    limits: tuple[float, float] | None = None,
    marked: Iterable[int] = (),
    mark_label: str = "",
    form: str = ".0f",
) -> Axes:
    """Color and label each zone by its value.

    Args:
        values: One number for each zone, or NaN if it has none.
        preset: A preset name, a preset file or a `Parameters`.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        state: A state function, or a policy with one, whose states replace the preset's zones.
        label: The label of the colorbar. None omits the colorbar.
        diverging: Whether to center the colors on zero and print the sign of each value.
        limits: The (minimum, maximum) of the color scale, by default the range of `values`.
        marked: The numbers of the zones to outline.
        mark_label: The legend label of the outlined zones.
        form: The format specification of the printed values.

    Returns:
        The axes that were drawn on.
    """
    translator, values = Translator(language), np.asarray(values, float)
    zone_map = _build_map(preset, state, theme.ensure_axes(ax, 4.6, 4.6), language)
    marked, is_finite, zone_count = sorted(marked), np.isfinite(values), zone_map.zone_count
    if values.shape != (zone_count,):
        raise SoccerError(
            f"values must have shape ({zone_count},), one per zone, not {values.shape}."
        )
    if not {*marked} <= {*range(zone_count)}:
        raise SoccerError(f"marked must be zone indices from 0 to {zone_count - 1}, not {marked}.")
    if diverging and not limits:
        max_magnitude = float(abs(values[is_finite]).max(initial=0)) or 1.0
        limits = (-max_magnitude, max_magnitude)
    colors = {"cmap": "RdBu" if diverging else "cividis", "norm": Normalize(*limits or ())}
    polygons = zone_map.fill_zones(is_finite, array=values[is_finite], edgecolor="white", **colors)
    if label is not None:
        theme.add_colorbar(zone_map.ax, polygons, translator.format_label(label, 70))
    form = f"+{form.lstrip('+')}" if diverging else form  # In grayscale, only text shows the sign.
    texts = {int(zone): format_number(values[zone], form) for zone in np.flatnonzero(is_finite)}
    zone_map.label_zones(texts, lambda zone: polygons.to_rgba(values[zone]))
    outline: Style = {"facecolor": "none", "edgecolor": BLACK, "linewidth": 1.8}
    zone_map.fill_zones(marked, zorder=3, **outline)
    if marked and mark_label:
        zone_map.ax.fill([], [], label=translator.format_label(mark_label, 70), **outline)
    _draw_overlay(zone_map, ~is_finite, translator("zones.no_value"), _HATCHED_STYLE)
    theme.add_legend(zone_map.ax)
    return zone_map.ax


def _draw_overlay(zone_map: ZoneMap, mask: np.ndarray, label: str, style: Style) -> None:
    """Fill the zones in `mask` and add a legend entry, unless none of them is visible."""
    if (mask & (zone_map.sizes > 0)).any():
        zone_map.fill_zones(mask, **style)
        zone_map.ax.fill([], [], label=label, **style)


def add_policy_subtitle(ax: Axes, policy: soccer.Policy, translator: Translator) -> None:
    """Name the training opponent and the preset of `policy` in the subtitle of the figure."""
    if "against" in policy.training:
        theme.add_subtitle(ax, translator, {"opponent": [policy.training["against"]]})
    if policy.parameters:
        add_preset_subtitle(ax, policy.parameters, translator)


def assign_action_colors(actions: Sequence[Any]) -> list[Any]:
    """Return a distinct color for each of `actions`, from light to dark if they are ordered.

    Dribbles and shots are ordered by their aim, and variants of a strategy by their parameters.
    """
    families: dict[str, list[tuple[Any, int]]] = {}
    for index, action in enumerate(actions):
        if action.kind == "move":
            families.setdefault("shoot" if action.shoots else "dribble", []).append(
                (-action.aim, index)
            )
        elif action.kind == "strategy" and action.parameters:
            values = tuple(action.parameters.values())
            families.setdefault(f"{action.function}{[*action.parameters]}", []).append(
                (values, index)
            )
    styles = theme.assign_series(action.name for action in actions)
    colors = [0.5 + 0.5 * np.array(to_rgb(styles[action.name]["color"])) for action in actions]
    unused_colormaps = list(STRATEGY_COLORMAPS)
    for family, members in families.items():
        if family in MOVE_COLORMAPS or (len(members) > 1 and unused_colormaps):
            colormap = colormaps[MOVE_COLORMAPS.get(family) or unused_colormaps.pop(0)]
            levels = np.linspace(0.25, 0.8 if len(members) > 3 else 0.65, len(members))
            for level, (_, index) in zip(levels, sorted(members), strict=True):
                colors[index] = np.array(colormap(level)[:3])
    return colors


def draw_keeper_pose(
    ax: Axes, pose: Sequence[float], radius: float, translator: Translator
) -> None:
    """Draw the keeper at `pose`, which is (x, y, heading), and add a legend entry for it."""
    x, y, heading = pose
    moment = {"ball_x": np.nan, "ball_y": np.nan, "keeper_x": x, "keeper_y": y, "heading": heading}
    draw_moment(ax, moment, radius)
    label = translator("zones.keeper", x, y, heading)
    ax.plot([], [], "o", markersize=7, color=BLUE, mfc="#d9eaf3", label=label)


@apply_style
def policy_map(
    policy: soccer.Policy,
    ax: Axes | None = None,
    language: str = "en",
    *,
    keeper: tuple[float, ...] | None = None,
) -> Axes:
    """Draw the greedy action in each zone. Ties and unvisited zones are hatched.

    If the policy also observes the keeper, a zone shows the action of its most visited states.

    Args:
        policy: The policy, as `soccer.load_player` or `Results.policy` returns it.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        keeper: The keeper's (x, y) or (x, y, heading), in meters and degrees, at which to
            evaluate a policy with tiles or a state function.

    Returns:
        The axes that were drawn on.
    """
    if not hasattr(policy, "q_values"):
        raise SoccerError(f"policy must be a Policy, as load_player returns, not {policy!r}.")
    translator, parameters = Translator(language), policy.parameters or Parameters()
    if is_sampled := policy.state or keeper:
        raster, actions, pose = _sample_policy(policy, keeper)
        is_mixed = np.zeros(len(actions), bool)
    else:
        actions, is_mixed = _compute_greedy_actions(policy)
    ax = theme.ensure_axes(ax, 4.0, 4.8 + 0.08 * len({*actions}))  # Two actions per legend row.
    if is_sampled:
        zone_map: ZoneMap = RasterMap(parameters.pitch, raster, len(actions), ax, language)
    else:
        zone_map = GridMap(parameters.pitch, policy.zones, ax, language)
    colors = assign_action_colors(policy.actions)
    for action in np.unique(actions[actions >= 0]):
        _draw_action(zone_map, policy, action, actions == action, colors[action], translator)
    if is_sampled:
        draw_keeper_pose(ax, pose, parameters.keeper.capture_radius, translator)
    for name, mask, style in (
        ("tied", actions == _TIED, _HATCHED_STYLE | {"hatch": "...."}),
        ("unvisited", actions == _UNVISITED, _HATCHED_STYLE),
        ("varies", is_mixed, {"fc": "none", "edgecolor": GRAY, "linewidth": 1.3, "ls": "--"}),
    ):
        _draw_overlay(zone_map, mask, translator(f"zones.{name}"), style)
    theme.add_legend(ax)
    add_policy_subtitle(ax, policy, translator)
    return ax


def _draw_action(
    zone_map: ZoneMap,
    policy: soccer.Policy,
    action: int,
    mask: np.ndarray,
    color: Any,
    translator: Translator,
) -> None:
    """Show `action` in the zones in `mask`, by marker or else by index, with a legend entry."""
    ax, name = zone_map.ax, translator.format_label(policy.actions[action].name, 28)
    # Borders between the many small regions of a sampled map would hide their colors.
    zone_map.fill_zones(mask, facecolor=color, edgecolor=color if policy.tilings else "white")
    if len(policy.actions) > len(ACTION_MARKERS[policy.role]):
        zone_map.label_zones(
            {int(zone): str(action) for zone in mask.nonzero()[0]}, lambda _: color
        )
        ax.fill([], [], facecolor=color, label=f"{action}: {name}")
        return
    mask = mask & (zone_map.sizes > (6 if policy.tilings else 2))
    marker = ACTION_MARKERS[policy.role][action]
    (x, y), areas = zone_map.centers[mask].T, np.minimum(0.4 * zone_map.sizes[mask], 6) ** 2
    marker_color = theme.get_text_color(color)
    ax.scatter(x, y, areas, marker_color, marker=marker, linewidths=0, zorder=3)
    style: Style = {"marker": marker, "ms": 5, "color": color, "mfc": marker_color, "mec": "none"}
    ax.plot([], [], "-", linewidth=8, solid_capstyle="butt", label=name, **style)


def _sample_policy(policy: soccer.Policy, keeper: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """Return a raster of region indices, the action of each region, and the keeper's pose.

    A region is a connected component of equal state and action. With tiles, every state is -1.
    """
    from scipy import ndimage

    from soccer.simulation.policy_map import map_policy, resolve_keeper_pose

    states, actions = map_policy(policy, keeper)
    raster, region_actions = np.zeros(states.shape, int), list[int]()
    for state, action in np.unique(np.c_[states.ravel(), actions.ravel()], axis=0):
        labels, region_count = ndimage.label((states == state) & (actions == action))
        raster[labels > 0] = labels[labels > 0] - 1 + len(region_actions)
        region_actions += [action] * region_count
    pitch = (policy.parameters or Parameters()).pitch
    return raster, np.array(region_actions), resolve_keeper_pose(pitch, keeper)


def _compute_greedy_actions(policy: soccer.Policy) -> tuple[np.ndarray, np.ndarray]:
    """Return each zone's greedy action by visit count, and whether its states disagree on it."""
    q_values = policy.q_values.reshape(policy.zones.zone_count, -1, len(policy.actions))
    visits = policy.visits.reshape(q_values.shape).sum(axis=2, keepdims=True)
    is_greedy = q_values == q_values.max(axis=2, keepdims=True)
    weights = (visits * is_greedy / is_greedy.sum(axis=2, keepdims=True)).sum(axis=1)
    is_tied = (weights == weights.max(axis=1, keepdims=True)).sum(axis=1) > 1
    actions = np.select([~weights.any(axis=1), is_tied], [_UNVISITED, _TIED], weights.argmax(1))
    return actions, ~is_tied & ((weights > 0).sum(axis=1) > 1)


@apply_style
def grid_world(
    q_values: ArrayLike,
    ax: Axes | None = None,
    language: str = "en",
    *,
    limits: tuple[float, float] | None = None,
) -> Axes:
    """Draw the Q-values of the 5 x 5 grid world, with the greedy ones in bold.

    Args:
        q_values: A 25 x 4 array. Row y * 5 + x, where y points down, holds the values of up,
            down, left and right.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        limits: The (minimum, maximum) of the color scale, by default symmetric around zero.

    Returns:
        The axes that were drawn on.
    """
    from soccer.learning.finite_mdp import GRID_MOVES, GRID_SIZE, GRID_TERMINAL_REWARDS

    translator, q_values = Translator(language), np.asarray(q_values, float)
    if q_values.shape != (GRID_SIZE**2, len(GRID_MOVES)):
        raise SoccerError(f"q_values must have shape (25, 4), not {q_values.shape}.")
    ax, limit = theme.ensure_axes(ax, 5.6, 4.8), abs(q_values).max() or 1
    cells = [(x, y) for y, x in product(range(GRID_SIZE), repeat=2)]
    states = [state for state, cell in enumerate(cells) if cell not in GRID_TERMINAL_REWARDS]
    values, centers = q_values[states], np.array([[complex(*cells[state])] for state in states])
    moves = np.array([complex(*move) for move in GRID_MOVES])
    corners = centers[..., None] + moves[:, None] * [0, 0.5 + 0.5j, 0.5 - 0.5j]
    outlines = np.stack([corners.real, corners.imag], axis=-1).reshape(-1, 3, 2)
    wedges = PolyCollection(list(outlines), array=values.ravel(), cmap="RdBu")
    wedges.set(clim=limits or (-limit, limit), edgecolor="0.8", linewidth=0.3)
    ax.add_collection(wedges)
    is_best = (values == values.max(axis=1, keepdims=True)) & (np.ptp(values, axis=1) > 0)[:, None]
    points = centers + moves * [0.36, 0.36, 0.28, 0.28]
    for point, value, is_bold in zip(points.flat, values.flat, is_best.flat, strict=True):
        label = format_number(value, ".1f" if abs(value) < 99.95 else ".0f")
        text = ax.text(point.real, point.imag, label, ha="center", va="center", size="small")
        color = theme.get_text_color(wedges.to_rgba(value))
        text.set(color=color, weight="bold" if is_bold else "normal")
    for (x, y), reward in GRID_TERMINAL_REWARDS.items():
        marker, color = ("o", BLUE) if reward > 0 else ("^", VERMILION)
        ax.plot(x, y - 0.1, marker, markersize=22, color=color)
        ax.text(x, y + 0.35, format_number(reward, "+d"), ha="center", va="center")
    ax.text(0, -0.56, translator("grid.start"), ha="center", va="bottom")
    edges = np.arange(GRID_SIZE + 1) - 0.5
    for draw_lines in (ax.hlines, ax.vlines):
        draw_lines(edges, edges[0], edges[-1], BLACK, linewidth=0.8, clip_on=False)
    ax.set(xlim=edges[[0, -1]], ylim=edges[[-1, 0]], aspect="equal", xlabel="x", ylabel="y")
    theme.add_colorbar(ax, wedges, translator("grid.value"))
    return ax
