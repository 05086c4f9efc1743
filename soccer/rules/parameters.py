"""The model's parameters, in metres, seconds and degrees, and the preset files that hold them.

The defaults are the `thesis` preset. The origin is the centre spot, the attack runs toward +x, and
+y is the shooter's left.
"""

import math
import tomllib
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

import tomli_w
from pydantic import Field, model_validator

from soccer import limits, trust_store
from soccer.errors import SoccerError, build_name_error
from soccer.files import PathLike, read_toml, require_format, write_file
from soccer.rules.validation import FrozenModel, Settings, define_field, flatten_settings
from soccer.rules.zones import Discretization, Sees, Zones, compute_bin_edges, expand_shorthand

Length = Annotated[float, Field(ge=0.01, le=1_000)]
Offset = Annotated[float, Field(ge=0, le=1_000)]
Delay = Annotated[float, Field(ge=0, le=1_000)]
Speed = Annotated[float, Field(ge=0.001, le=1_000_000)]
Fraction = Annotated[float, Field(ge=0, le=1)]
NoiseAngle = Annotated[float, Field(ge=0, le=90)]
Reward = Annotated[float, Field(ge=-1e6, le=1e6)]
Region = float | tuple[float, float] | None

FULL_SIZE_HALF_LENGTH = 52.5
MIN_CONTACT_INTERVAL = 0.01  # In seconds. Kicks and tackles are tested one interval at a time.
# The settings that define the actions of a shooter that learns or plays at random.
SHOOTER_ACTION_RULES = ("shooter.aims", "shooter.dribble_angles", "shooter.dribble_lengths")


class Pitch(FrozenModel):
    """The dimensions of the half field, the goal and the penalty area."""

    half_length: Length = define_field(FULL_SIZE_HALF_LENGTH, "m", "x coordinate of the goal line")
    width: Length = define_field(68.0, "m", "distance between the touch lines")
    goal_width: Length = define_field(14.02, "m", "distance between the posts")
    area_depth: Length = define_field(16.5, "m", "depth of the penalty area (bounds the keeper)")
    area_width: Length = define_field(40.32, "m", "width of the penalty area")

    @property
    def post(self) -> float:
        """The y coordinate of the left post, in metres."""
        return self.goal_width / 2

    @property
    def scale(self) -> float:
        """The ratio of this pitch's length to that of a full-size pitch."""
        return self.half_length / FULL_SIZE_HALF_LENGTH

    @model_validator(mode="after")
    def _validate_dimensions(self) -> Self:
        """Require that the goal fits in the penalty area, and that both fit on the pitch."""
        widths = [("goal_width", "width"), ("area_width", "width"), ("goal_width", "area_width")]
        for inner, outer in [*widths, ("area_depth", "half_length")]:
            if (size := getattr(self, inner)) > (limit := getattr(self, outer)):
                raise ValueError(f"pitch.{inner} ({size:g}) exceeds pitch.{outer} ({limit:g}).")
        return self


class Ball(FrozenModel):
    """The dynamics of a shot."""

    speed: Speed = define_field(25.0, "m/s", "initial speed of a shot")
    decay: float = define_field(1.0, "", "fraction of shot speed retained per 0.1 s", gt=0, le=1)
    drift: NoiseAngle = define_field(0.0, "°", "standard deviation of a shot's in-flight drift")
    carry: Fraction = define_field(0.0, "", "fraction of dribble speed along a shot added to it")
    speed_noise: float = define_field(0.0, "", "relative deviation of a shot's speed", ge=0, le=0.2)
    radius: Offset = define_field(0.0, "m", "distance by which a shot must clear each post")


class Robot(FrozenModel):
    """The errors with which one side observes the ball and the other robot."""

    sensor_noise: Offset = define_field(0.0, "m", "standard deviation of each observed coordinate")
    sensor_noise_per_metre: Fraction = define_field(
        0.0, "", "increase of that deviation per metre of distance"
    )
    sensor_delay: Delay = define_field(0.0, "s", "age of the observed ball and other robot")


class Shooter(Robot):
    """The shooter's dynamics and action set."""

    dribble_speed: Speed = define_field(6.0, "m/s", "speed of the ball during a dribble")
    dribble_time: float = define_field(0.5, "s", "time between two decisions", ge=1e-4, le=1_000)
    kick_noise: NoiseAngle = define_field(4.0, "°", "standard deviation of a shot's direction")
    aims: int = define_field(3, "", "number of equal goal segments to aim at", ge=1, le=32)
    dribble_angles: tuple[Annotated[float, Field(ge=-180, le=180)], ...] = define_field(
        (0.0,), "°", "available dribble directions, to the left of the goal's centre", max_length=32
    )
    dribble_lengths: tuple[Length, ...] = define_field(
        (), "m", "available dribble lengths, besides a full dribble", max_length=32
    )
    turn_loss: float = define_field(0.0, "", "fraction of dribble speed lost in a turn", ge=0, lt=1)
    turn_noise: Offset = define_field(0.0, "m", "deviation of a dribble's end after a turn loss")
    keeps_out: bool = define_field(False, "", "whether a touch in the penalty area is a foul")
    forward_only: bool = define_field(False, "", "whether a dribble away from the goal is a foul")


class Keeper(Robot):
    """The keeper's dynamics and perception."""

    speed: Speed = define_field(6.0, "m/s", "maximum running speed")
    capture_radius: float = define_field(1.3, "m", "maximum capture distance", gt=0, le=1_000)
    turn_time: Delay = define_field(0.4, "s", "duration of a 180° turn")
    reaction_time: Delay = define_field(0.2, "s", "delay from a kick until the keeper detects it")
    reach_spread: Offset = define_field(0.0, "m", "logistic scale of the per-episode radius noise")
    blind_time: Delay = define_field(0.0, "s", "extra reaction time when facing away from the ball")
    catch_interval: Delay = define_field(0.0, "s", "time between capture attempts; 0: continuous")
    acceleration: float = define_field(
        0.0, "m/s²", "maximum acceleration and deceleration; 0: instantaneous", ge=0, le=1_000_000
    )
    look_interval: Delay = define_field(0.0, "s", "observation period in dribbles; 0: per decision")
    reverses: bool = define_field(False, "", "whether it drives backward as well as forward")
    moves_by_cycle: bool = define_field(False, "", "whether it turns or dashes once per 0.1 s")
    leaves_area: bool = define_field(False, "", "whether it may move outside the penalty area")
    kick_radius: Offset = define_field(0.0, "m", "capture distance outside the area; 0: as inside")
    catch_margin: Offset = define_field(0.0, "m", "width of the area's border where it only kicks")
    tackle_threshold: Fraction = define_field(
        0.0, "", "success probability from which it tackles outside the area; 0: never"
    )

    @property
    def inverse_speed(self) -> float:
        """The reciprocal of `speed`, in seconds per metre."""
        return 1 / self.speed


class Shots(FrozenModel):
    """The defaults for predicting recorded shots."""

    keeper: str = define_field("goalie", "", "default keeper strategy for recorded shots")
    aim_depth: Offset = define_field(0.0, "m", "distance behind the goal line of a file's aim_y")


class Start(FrozenModel):
    """The initial state. Each coordinate is a constant, or [low, high] to sample uniformly."""

    ball_x: Region = define_field(None, "m", "initial x of the ball; default: the half field")
    ball_y: Region = define_field(None, "m", "initial y of the ball; default: the full width")
    keeper_x: Region = define_field(None, "m", "initial x of the keeper; default: the goal line")
    keeper_y: Region = define_field(None, "m", "initial y of the keeper; default: within the posts")
    keeper_heading: Region = define_field(None, "°", "initial heading; default: toward either post")
    pivot: Offset = define_field(
        0.0, "m", "distance behind the goal of the point that aligns the default keeper_y; 0: off"
    )
    slack: Fraction = define_field(0.0, "", "error of that alignment per metre to the ball")
    keeper_delay: Delay = define_field(0.0, "s", "time for which the keeper must stay still")


class Rewards(FrozenModel):
    """The learner's rewards. A reward for a specific outcome overrides `success` or `failure`."""

    success: Reward = define_field(1.0, "", "terminal reward if the learner wins")
    failure: Reward = define_field(-1.0, "", "terminal reward if the learner loses")
    step: Reward = define_field(0.0, "", "reward for each non-terminal decision")
    goal: Reward | None = define_field(None, "", "overrides the terminal reward for a goal")
    save: Reward | None = define_field(None, "", "overrides the terminal reward for a save")
    miss: Reward | None = define_field(None, "", "overrides the terminal reward for a miss")
    tackle: Reward | None = define_field(None, "", "overrides the terminal reward for a tackle")
    no_shot: Reward | None = define_field(None, "", "overrides the terminal reward for no_shot")


class Parameters(FrozenModel):
    """The immutable, validated rules of the game, in metres, seconds and degrees.

    The defaults are the `thesis` preset. `soccer settings` lists every field with its unit.

    Attributes:
        pitch: The dimensions of the half field, the goal and the penalty area.
        ball: The speed, decay and drift of a shot.
        shooter: The shooter's dynamics and action set.
        keeper: The keeper's dynamics and perception.
        time_limit: The time within which the shooter must shoot, in seconds.
        shoot_out: Whether the duel is a penalty, which a league's shoot-out referee judges.
        start: The distribution of the initial state.
        zones: The discretization of the ball's position.
        sees: The number of bins in which a tabular learner observes the keeper.
        rewards: The learner's rewards.
        shots: The defaults for predicting recorded shots.
    """

    pitch: Pitch = Field(default_factory=Pitch)
    ball: Ball = Field(default_factory=Ball)
    shooter: Shooter = Field(default_factory=Shooter)
    keeper: Keeper = Field(default_factory=Keeper)
    time_limit: float = define_field(30.0, "s", "maximum time until the shot", gt=0, le=3_600)
    shoot_out: bool = define_field(False, "", "whether the real server plays it as a penalty")
    start: Start = Field(default_factory=Start)
    zones: Zones = Field(default_factory=Zones)
    sees: Sees = Field(default_factory=Sees)
    rewards: Rewards = Field(default_factory=Rewards)
    shots: Shots = Field(default_factory=Shots)

    def changed(self, settings: Settings, prefix: str = "") -> Self:
        """Build a validated copy with `settings` applied.

        Args:
            settings: New values by dotted name or in nested mappings, such as
                `{"keeper.speed": 7}`. `zones` also accepts a shorthand such as "polar 6x5".
            prefix: The text that precedes each setting's name in error messages.

        Returns:
            The new parameters. This instance is not modified.

        Raises:
            SoccerError: A name is unknown or duplicated, or a value is invalid.
        """
        return super().changed(expand_shorthand(flatten_settings(settings)), prefix)

    def get_start_regions(self) -> dict[str, tuple[float, float]]:
        """Return the range (low, high) of each start coordinate by name, with defaults applied."""
        max_x, max_y, post = self.pitch.half_length, self.pitch.width / 2, self.pitch.post
        regions: dict[str, Any] = {"ball_x": (0.0, max_x), "ball_y": (-max_y, max_y)}
        regions |= {"keeper_x": max_x, "keeper_y": (-post, post), "keeper_heading": 90.0}
        regions |= self.start.model_dump(exclude_none=True, include=set(regions))
        return {name: x if isinstance(x, tuple) else (x, x) for name, x in regions.items()}

    @property
    def min_x(self) -> float:
        """The x of the line behind the shooter: 0, unless the ball starts at a negative x."""
        return -self.pitch.half_length if self.get_start_regions()["ball_x"][0] < 0 else 0.0

    @property
    def keeper_region(self) -> tuple[float, float]:
        """The depth and the width in metres of the region that the keeper may enter."""
        if self.keeper.leaves_area:
            return self.pitch.half_length - self.min_x, self.pitch.width
        return self.pitch.area_depth, self.pitch.area_width

    def build_discretization(self) -> Discretization:
        """Return the bin edges that `zones` and `sees` define on this pitch."""
        max_x, max_y, post = self.pitch.half_length, self.pitch.width / 2, self.pitch.post
        depth, extent = (math.hypot(max_x, max_y), 90.0) if self.zones.polar else (max_x, max_y)
        return Discretization(
            polar=self.zones.polar,
            columns=compute_bin_edges("zones.columns", self.zones.columns, 0.0, depth),
            rows=compute_bin_edges("zones.rows", self.zones.rows, -extent, extent),
            offset=compute_bin_edges("sees.offset", self.sees.offset, -post, post),
            distance=compute_bin_edges("sees.distance", self.sees.distance, 0.0, max_x / 2),
            direction=compute_bin_edges("sees.direction", self.sees.direction, -180.0, 180.0),
        )

    @model_validator(mode="after")
    def _validate_start_regions(self) -> Self:
        max_x, max_y = self.pitch.half_length, self.pitch.width / 2
        for name, (low, high) in self.get_start_regions().items():
            lower, upper = {"x": (-max_x, max_x), "y": (-max_y, max_y)}.get(name[-1], (-360, 360))
            setting = f"start.{name} = " + (f"{low:g}" if low == high else f"[{low:g}, {high:g}]")
            if low > high:
                raise ValueError(f"{setting} must be [low, high] with low <= high.")
            if low < lower or high > upper:
                domain = "the range of headings" if name == "keeper_heading" else "the pitch"
                raise ValueError(f"{setting} is outside {domain}; expected {lower:g} to {upper:g}.")
            if name == "ball_x" and low >= max_x:
                raise ValueError(f"{setting} must be less than the goal line's x, {max_x:g}.")
        return self

    @model_validator(mode="after")
    def _validate_contact(self) -> Self:
        keeper, radius = self.keeper, self.ball.radius
        if keeper.kick_radius and keeper.catch_interval < MIN_CONTACT_INTERVAL:
            expected = f"keeper.catch_interval of at least {MIN_CONTACT_INTERVAL} s"
            raise ValueError(
                f"keeper.kick_radius needs a {expected}, not {keeper.catch_interval:g}."
            )
        if keeper.moves_by_cycle and (keeper.acceleration or keeper.reverses):
            raise ValueError("keeper.moves_by_cycle excludes keeper.acceleration and reverses.")
        for name in ("tackle_threshold", "catch_margin"):
            if getattr(keeper, name) and not keeper.kick_radius:
                raise ValueError(f"keeper.{name} needs a positive keeper.kick_radius, not 0.")
        if 2 * radius >= self.pitch.goal_width:
            raise ValueError(
                f"ball.radius ({radius:g}) must be less than half of pitch.goal_width."
            )
        return self

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        shooter = self.shooter
        max_delay = limits.MAX_DELAY_DECISIONS * shooter.dribble_time
        for role, robot in (("shooter", shooter), ("keeper", self.keeper)):
            if robot.sensor_delay > max_delay:
                limit = f"{max_delay:g} s, which is {limits.MAX_DELAY_DECISIONS} decisions"
                raise ValueError(f"{role}.sensor_delay = {robot.sensor_delay:g} exceeds {limit}.")
        count: float = (
            len(shooter.dribble_angles) * (1 + len(shooter.dribble_lengths)) + shooter.aims
        )
        if count > limits.MAX_ACTIONS:
            problem = f"shooter.aims, dribble_angles and dribble_lengths define {count} actions"
            raise ValueError(f"{problem}; the limit is {limits.MAX_ACTIONS}.")
        if (count := self.time_limit / self.shooter.dribble_time) > limits.MAX_DECISIONS:
            problem = f"time_limit / shooter.dribble_time gives {math.ceil(count):,} decisions"
            raise ValueError(f"{problem} per episode; the limit is {limits.MAX_DECISIONS:,}.")
        flight_time = max(self.pitch.half_length, self.pitch.width) / self.ball.speed
        if flight_time > limits.MAX_FLIGHT_SECONDS:
            problem = f"ball.speed = {self.ball.speed:g} gives flights of up to {flight_time:,g} s"
            raise ValueError(f"{problem}; the limit is {limits.MAX_FLIGHT_SECONDS:,} s.")
        if (count := self.build_discretization().state_count) > limits.MAX_STATES:
            problem = f"zones and sees define {count:,} states"
            raise ValueError(f"{problem}; the limit is {limits.MAX_STATES:,}.")
        return self


PRESET_FORMAT = 1
PRESET_DIRECTORY = Path(__file__).with_name("presets")
BUILTIN_PRESETS = dict(sorted((path.stem, path) for path in PRESET_DIRECTORY.glob("*.toml")))

type Preset = PathLike | Parameters


def load_preset(preset: Preset = "thesis") -> Parameters:
    """Load the parameters of a built-in preset or of a TOML file.

    Args:
        preset: The name of a built-in preset, such as "thesis", "robocup2d" or "ssl-b-penalty",
            the path of a `.toml` file, or a `Parameters` instance, which is returned unchanged.

    Returns:
        The validated parameters. Settings that a file omits have the values of the built-in
        preset that its key `extends` names, by default `thesis`.

    Raises:
        SoccerError: The name is unknown, or the file is unreadable or invalid.
    """
    if isinstance(preset, Parameters):
        return preset
    name = str(preset).strip()
    if name.lower() in BUILTIN_PRESETS:
        return _load_builtin_preset(BUILTIN_PRESETS[name.lower()])
    if not name.lower().endswith(".toml"):
        raise build_name_error("preset", name, BUILTIN_PRESETS)
    parameters = _parse_preset(name, read_toml(name))
    trust_store.preset_keepers.add(parameters.shots.keeper)
    return parameters


@cache
def _load_builtin_preset(path: Path) -> Parameters:
    """Read a built-in preset as UTF-8, so that most commands never import the encoding detector."""
    return _parse_preset(path, tomllib.loads(path.read_text("utf-8")))


def _parse_preset(path: PathLike, table: Settings) -> Parameters:
    """Validate the parsed TOML `table`. Error messages name `path`."""
    settings = flatten_settings(table)
    if not settings:
        raise SoccerError(f"{path} is empty; expected at least one setting, such as keeper.speed.")
    require_format(path, settings.pop("format", PRESET_FORMAT), PRESET_FORMAT)
    try:
        base = str(settings.pop("extends", "")).strip().lower()
        if base and base not in BUILTIN_PRESETS:
            raise build_name_error("built-in preset", base, BUILTIN_PRESETS)
        return (load_preset(base) if base else Parameters()).changed(settings)
    except SoccerError as error:
        raise SoccerError(f"{path}: {error}") from None


def save_preset(parameters: Parameters, path: PathLike, comment: str = "") -> None:
    """Write parameters to a TOML file that `load_preset` reads.

    Code that `parameters.shots.keeper` names becomes trusted, unless a loaded preset supplied it.

    Args:
        parameters: The parameters to save. Fields that are None are omitted.
        path: The path of the file to write. `load_preset` requires the suffix `.toml`.
        comment: Text to write at the top of the file, as TOML comment lines.
    """
    if (keeper := parameters.shots.keeper) not in trust_store.preset_keepers:
        for code_path in trust_store.find_code_paths(keeper):
            trust_store.grant_trust(code_path)
    header = "".join(f"# {line}\n" for line in comment.splitlines())
    tables = parameters.model_dump(exclude_none=True)
    write_file(path, header + tomli_w.dumps({"format": PRESET_FORMAT} | tables))
