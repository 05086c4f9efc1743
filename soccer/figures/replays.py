"""Figures of recorded episodes: a still image, a GIF, and the typical goals of a ladder."""

from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

import soccer
from soccer.figures import theme
from soccer.figures.labels import Translator, build_preset_label, escape_label
from soccer.figures.pitch import BALL_STYLE, Camera, draw_moment, draw_pitch, get_goal_depth
from soccer.figures.rendering import encode_gif, get_format, measure_text, render_figure
from soccer.figures.theme import BLACK, BLUE, VERMILION, Style, apply_style
from soccer.figures.zones import zone_values
from soccer.files import PathLike, write_file

FRAME_SECONDS, LAST_FRAME_SECONDS = 0.04, 1.5
MAX_FRAME_COUNT = 200  # A longer episode is played faster.
_ROLES = ("shooter", "keeper")
# The keys are those of the [replay] messages, in legend order.
_STYLES: dict[str, Style] = {
    "dribble": {"color": BLACK, "linestyle": (0, (1, 1.5))},
    "shot": {"color": VERMILION, "linestyle": (0, (4, 1.2)), "linewidth": 1.4},
    "keeper_path": {"color": BLUE, "linewidth": 2.2},
    "keeper_start": {"color": BLUE, "marker": "s", "mfc": "white", "ms": 5.5, "linestyle": ""},
    "at_kick": {"color": BLACK, "marker": "x", "markersize": 6, "linestyle": "", "zorder": 6},
    "shooter": {"color": VERMILION, "marker": "o", "markersize": 7, "linestyle": "", "zorder": 4},
    "ring": {"color": BLUE, "marker": "o", "markersize": 9, "mfc": "#d9eaf3", "linestyle": ""},
    "ball": BALL_STYLE | {"linestyle": ""},
}
_SEEN_STYLE: Style = {"markersize": 3.5, "mfc": "none", "mew": 0.7, "linestyle": "", "zorder": 3}
# For each role, the body that its sensor reports and the style of those observations.
_OBSERVED: dict[str, tuple[str, Style]] = {
    "keeper": ("ball", _SEEN_STYLE | {"color": BLUE, "marker": "o"}),
    "shooter": ("keeper", _SEEN_STYLE | {"color": VERMILION, "marker": "D"}),
}


@apply_style
def replay_still(
    replay: soccer.Replay, ax: Axes | None = None, language: str = "en", *, close: bool = False
) -> Axes:
    """Draw the paths and final positions of the ball and both players, and list their actions.

    Args:
        replay: The episode, as `soccer.replay` returns it.
        ax: The axes to draw on. By default, a new figure is created.
        language: The language of the labels, "en" or "zh".
        close: Whether to crop the view to the shot, which omits most of the dribble.

    Returns:
        The axes that were drawn on.
    """
    translator, styles = Translator(language), _get_styles(replay)
    ax = theme.ensure_axes(ax, 4.2, 5.3)
    draw_pitch(replay.pitch, ax, language, min_x=_get_min_x(replay))
    for name, style in styles.items():
        ax.plot([], [], label=translator(f"replay.{name}"), **style)
    end_time = replay.time[-1]
    _draw_trails(replay, end_time, ax)
    draw_moment(ax, replay.at(end_time), replay.capture_radius)
    start_time = (end_time if replay.kick_time is None else replay.kick_time) if close else 0
    _crop_view(ax, replay, _get_path(replay, "ball", start_time, end_time))
    ax.set_title("\n".join(_describe_replay(replay, translator)))
    if replay.decisions:
        max_width = theme.count_characters(1.2 * theme.measure_axes(ax)[0])
        lines = [_list_actions(replay, role, max_width, translator) for role in _ROLES]
        theme.add_note(ax, "\n".join(lines))
    theme.add_legend(ax, offset=0.72 if replay.decisions else 0.42)
    return ax


def _get_styles(replay: soccer.Replay) -> dict[str, Style]:
    """Return `_STYLES`, and a style for the observations of each side that has any."""
    observed = (_OBSERVED[observation.role] for observation in replay.observations)
    return _STYLES | {f"seen_{body}": style for body, style in observed}


def _get_min_x(replay: soccer.Replay) -> float:
    """Return 0, or an x that includes any play behind the halfway line."""
    min_x = min(*replay.ball_x, *replay.keeper_x)
    return min_x - get_goal_depth(replay.pitch) if min_x < -1e-6 else 0


def _get_path(replay: soccer.Replay, name: str, start_time: float, end_time: float) -> np.ndarray:
    """Return rows of x and y of `name`, "ball" or "keeper", between two times in seconds."""
    inner_times = [time for time in replay.time if start_time < time < end_time]
    times = [start_time, *inner_times, end_time]
    return np.array([np.interp(times, replay.time, getattr(replay, f"{name}_{a}")) for a in "xy"])


def _draw_trails(replay: soccer.Replay, time: float, ax: Axes) -> list[Artist]:
    """Draw the shooter at `time` and all paths up to it, and return their artists."""
    kick_time = np.inf if replay.kick_time is None else replay.kick_time
    dribble = _get_path(replay, "ball", 0, min(time, kick_time))
    keeper_path = _get_path(replay, "keeper", 0, time)
    paths = {"dribble": dribble, "keeper_path": keeper_path, "keeper_start": keeper_path[:, :1]}
    if time >= kick_time:
        kick = replay.at(kick_time)
        paths["shot"] = _get_path(replay, "ball", kick_time, time)
        paths["at_kick"] = np.array([[kick[f"ball_{a}"], kick[f"keeper_{a}"]] for a in "xy"])
    # The model has no shooter's body. It is drawn just behind the ball, until the kick.
    from_goal = dribble[:, -1:] - [[replay.pitch.half_length], [0]]
    offset = 0.6 * get_goal_depth(replay.pitch) * from_goal / (np.linalg.norm(from_goal) or 1)
    paths["shooter"] = dribble[:, -1:] + offset
    for role, (body, _) in _OBSERVED.items():
        seen = [item for item in replay.observations if item.role == role and item.time <= time]
        if seen:
            paths[f"seen_{body}"] = np.array(
                [[getattr(s, f"{body}_{a}") for s in seen] for a in "xy"]
            )
    styles = _get_styles(replay)
    return [ax.plot(*path, **styles[name])[0] for name, path in paths.items()]


def _list_actions(replay: soccer.Replay, role: str, max_width: int, translator: Translator) -> str:
    """Return the last actions of `role` that fit in `max_width`, with their repeat counts."""
    actions = []
    for name, decisions in groupby(getattr(decision, role) for decision in replay.decisions):
        repeat_count = len(list(decisions))
        actions.append(
            translator.translate_name(name) + (f" ×{repeat_count}" if repeat_count > 1 else "")
        )
    for start in range(len(actions)):
        text = translator(f"subtitle.{role}", " → ".join(["…"] * bool(start) + actions[start:]))
        if measure_text(text) <= max_width:
            break
    return escape_label(text, max_width)


def _format_caption(replay: soccer.Replay, time: float, translator: Translator) -> str:
    """Return a line with `time` or the outcome, and one with each side's action at `time`."""
    is_over = time >= replay.time[-1]
    clock = (
        _describe_replay(replay, translator)[1]
        if is_over
        else translator("replay.clock", time=time)
    )
    decisions = [decision for decision in replay.decisions if decision.time <= time]
    actions = [
        translator(f"subtitle.{role}", translator.format_label(getattr(decision, role), 20))
        for decision in decisions[-1:]
        for role in _ROLES
    ]
    return f"{clock}\n{' · '.join(actions)}"


def _crop_view(ax: Axes, replay: soccer.Replay, ball_path: np.ndarray) -> None:
    """Limit `ax` to a square that contains `ball_path`, the keeper's path and the goal."""
    margin = max(1.3 * get_goal_depth(replay.pitch), 1.2 * replay.capture_radius)
    x = (*ball_path[0], *replay.keeper_x, replay.pitch.half_length)
    y = (*ball_path[1], *replay.keeper_y, -replay.pitch.post, replay.pitch.post)
    size = max(np.ptp(x), np.ptp(y)) + 2 * margin
    max_x, center_y = max(x) + margin, (min(y) + max(y)) / 2
    ax.set(xlim=(max_x - size, max_x), ylim=(center_y - size / 2, center_y + size / 2))


def _describe_replay(replay: soccer.Replay, translator: Translator) -> tuple[str, str]:
    """Return a line that names the players, and one with the outcome and its time."""
    players = [translator.format_label(name, 24) for name in (replay.shooter, replay.keeper)]
    outcome = translator(f"outcome.{replay.outcome}")
    result = translator("replay.ending", outcome=outcome, time=replay.time[-1])
    return translator("phrase.versus", *players), result


def save_replay(replay: soccer.Replay, path: PathLike, language: str = "en") -> None:
    """Write an episode as a still image or an animation.

    Args:
        replay: The episode, as `soccer.replay` returns it.
        path: The output file: .gif for an animation, or another format of `save` for a still. A
            GIF plays in real time, but an episode longer than 8 s is sped up to 200 frames.
        language: The language of the labels, "en" or "zh".
    """
    write_file(path, render_replay(replay, path, language))


def render_replay(replay: soccer.Replay, path: PathLike, language: str) -> bytes:
    """Return the file content for `replay`, in the format that the suffix of `path` names."""
    if (file_format := get_format(path)) != "gif":
        return render_figure(replay_still(replay, language=language), [file_format])[file_format]
    translator, end_time = Translator(language), replay.time[-1]
    styles = _get_styles(replay)
    labels = {name: translator(f"replay.{name}") for name in styles}
    labels["ball"] = translator("geometry.ball")  # Only the still shows it at the end.
    legend = [Line2D([], [], label=labels[name], **style) for name, style in styles.items()]
    title, frames = _describe_replay(replay, translator)[0], []
    camera = Camera(replay.pitch, language, title, legend=legend, min_x=_get_min_x(replay))
    for time in np.linspace(0, end_time, min(MAX_FRAME_COUNT, 2 + int(end_time / FRAME_SECONDS))):
        caption, overlay = (
            _format_caption(replay, time, translator),
            partial(_draw_trails, replay, time),
        )
        pixels = camera.picture(replay.at(time), replay.capture_radius, caption, overlay)
        frames.append(Image.fromarray(pixels).quantize(64, Image.Quantize.FASTOCTREE))
    return encode_gif(frames, FRAME_SECONDS, LAST_FRAME_SECONDS)


@apply_style
def ladder(result: soccer.Ladder, language: str = "en") -> Figure:
    """Draw each rung of a ladder: its goal rate by starting zone, above a typical goal.

    Args:
        result: The return value of `soccer.exploit`.
        language: The language of the labels, "en" or "zh".

    Returns:
        A new figure with one column for each rung.
    """
    translator, rung_count = Translator(language), len(result.rungs)
    axes = theme.panels(2, rung_count, (theme.PAGE_WIDTH, 6.0), height_ratios=(5, 4))
    parameters: Any = next(iter(result.rungs.values())).shooter.parameters
    for index, (name, rung) in enumerate(result.rungs.items()):
        counts, (map_ax, replay_ax) = rung.evaluation.counts, axes[index::rung_count]
        with np.errstate(invalid="ignore"):
            rates = 100 * counts[:, 0] / counts.sum(axis=1)
        label = translator("ladder.rate") if index == rung_count - 1 else None
        zone_values(rates, parameters, map_ax, language, label=label, limits=(0, 100))
        map_ax.set_title(f"{translator.translate_name(name)}: {rung.evaluation.goal_rate:.1%}")
        if rung.typical_goal:
            replay_still(rung.typical_goal, replay_ax, language, close=True)
        replay_ax.set(title=translator("ladder.typical"), visible=bool(rung.typical_goal))
        for ax in (map_ax, replay_ax) if index else ():
            ax.set_ylabel("")
    figure = theme.merge_legends(axes)
    title = translator("ladder.title", translator.format_label(result.keeper))
    preset = translator("subtitle.preset", translator.format_label(build_preset_label(parameters)))
    figure.suptitle(f"{title} · {preset}")
    return figure
