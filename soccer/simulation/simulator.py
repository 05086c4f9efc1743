"""`Simulator`: the arrays that represent a setup in the compiled engine."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from soccer import limits
from soccer.engine import state
from soccer.engine.episode import build_outcome
from soccer.engine.geometry import EPSILON
from soccer.engine.state import EngineContext
from soccer.engine.view import View, build_view
from soccer.errors import SoccerError, warn_once
from soccer.jit.allowlist import CompileError
from soccer.jit.intrinsics import copy_fields
from soccer.players.models import ROLES, FixedMove, Player, Policy, Role, Strategy
from soccer.players.packing import BufferBuilder
from soccer.rules.parameters import Parameters
from soccer.simulation.setup import Setup
from soccer.user_code.callbacks import Callback, format_location
from soccer.user_code.compiler import compile_adapter
from soccer.user_code.runtime import seed_global_generators
from soccer.user_code.source import Scope

# Array elements per episode state. Comparing more at each step is slower than running Python.
MAX_COMPARED_SIZE = 500
# The fraction of calls with an implausible target above which a function causes a warning.
MAX_OUT_OF_AREA_FRACTION = 0.01


class Simulator:
    """The engine's arrays for one `setup`, with `batch_size` episode states. Not thread-safe.

    `scope` holds the user functions' instances. Kernels take `address`, and are called within
    `activate_run`.
    """

    def __init__(self, setup: Setup, scope: Scope | None = None, batch_size: int = 1) -> None:
        self.setup, self.scope = setup, scope or Scope()
        self.players = players = [setup.shooter, setup.keeper]  # By node index.
        first_children = []
        for player in players:  # Breadth first, so that siblings are adjacent.
            first_children.append(len(players))
            players.extend(player.children)
        # The last node is for a reward function.
        nodes, calls = (np.zeros(len(players) + 1, dtype) for dtype in (state.Node, state.Call))
        nodes["first_child"][:-1] = first_children
        self.episode_states = np.zeros(batch_size, state.EpisodeState)
        self.episode_states["index"] = np.arange(batch_size)
        self.episode_state: state.EpisodeState = self.episode_states[0]
        fill_rules(rules := state.Rules.allocate(), setup.parameters)
        self._builder = BufferBuilder()
        self._memory_indices: dict[tuple[object, ...], int] = {}
        self.callbacks: list[Callback] = []
        for index, player in enumerate(players):
            if function := self._fill_node(nodes[index], player):
                self._fill_call(calls[index : index + 1], function, player.role, rules)
        rules["rewards"] = [setup.get_rewards(role) for role in ROLES]
        if setup.reward and setup.learning_roles:
            rules["reward_node"] = len(players)
            self._fill_call(calls[-1:], setup.reward, setup.learning_roles[0], rules)
        # Built-in functions use no memory, so without a user's there is none to reset.
        rules["memory_count"] = len(self._memory_indices) if self.callbacks else 0
        zones = setup.parameters.build_discretization()
        self._builder.append_grid(rules["zones"], zones)
        rules["zones"]["observes_keeper"], self.zone_count = False, zones.zone_count
        buffer, frames = self._builder.build_array(), np.zeros(0, state.Frame)
        self.context = EngineContext(rules, nodes, calls, buffer, frames, self.episode_states, None)
        self.address = self.context.address

    @property
    def runs_python(self) -> bool:
        """Whether a function of this run is Python code, which may be stateful."""
        return bool(self.scope.python_sources)

    def set_frame_buffer(self, frames: np.ndarray) -> None:
        """Record the next episodes into `frames`. An empty array turns recording off."""
        self.context.frames, rules = frames, self.context.rules
        rules["variant"] = rules["variant"] & ~state.RECORDING | state.RECORDING * (not len(frames))

    def disable_sensor_error(self) -> None:
        """Show both sides the positions in the state, for a caller that sets what they observe."""
        rules = self.context.rules
        rules["sensors"], rules["has_delay"] = 0, False

    def refresh_constants(self) -> None:
        """Switch to Python each in-memory function whose globals the user's code has changed."""
        for callback in self.callbacks:
            if callback.translation and callback.function.source.in_memory_object is not None:
                if callback.translation.mutable_size > MAX_COMPARED_SIZE * len(self.episode_states):
                    callback.reject_translation(CompileError("a large global array could change"))
                elif not callback.translation.is_current():
                    callback.reject_translation(CompileError("a global that it reads has changed"))

    def get_q_values(self, role: Role) -> np.ndarray:
        """Return a writable view of the Q-values of `role`, with a last row for terminal states."""
        node = self.context.nodes[ROLES.index(role)]
        start, shape = node["buffer_offset"], (node["state_count"] + 1, node["child_count"])
        return self.context.parameter_buffer[start : start + math.prod(shape)].reshape(shape)

    @contextmanager
    def activate_run(self, key: Any) -> Iterator[None]:
        """Seed the global generators of users' Python code from `key`, and warn after the block."""
        with seed_global_generators(key) if self.runs_python else nullcontext():
            yield
        self.report_warnings()

    def report_warnings(self) -> None:
        """Warn once of each function that runs as Python, or returns implausible targets."""
        pitch, (depth, width) = self.setup.parameters.pitch, self.setup.parameters.keeper_region
        region = "pitch" if self.setup.parameters.keeper.leaves_area else "penalty area"
        for callback in self.callbacks:
            callback.report_warnings()
            function, count = callback.function, callback.call["out_of_area_count"]
            call_count = callback.call["call_count"]
            is_rare = count <= MAX_OUT_OF_AREA_FRACTION * call_count
            if is_rare or function.job not in ROLES or _calls_clamped_keeper(callback):
                continue
            if function.job == "keeper" and self.episode_states["held_actions"][..., 1].any():
                continue  # It has called a policy, whose strategies may rely on being clamped.
            location = format_location(function)
            frequency = f"in {count:,} of {call_count:,} calls ({count / call_count:.1%})"
            keeper_text = (
                f"outside the {region} {frequency}, and went to the nearest point in it. The "
                f"{region} has x from {pitch.half_length - depth:g} to "
                f"{pitch.half_length:g} m, and y within ±{width / 2:g} m"
            )
            shooter_text = (
                f"far wide of the goal {frequency}. view.shoot(y) takes metres on the goal line, "
                f"not degrees, and the posts are at ±{pitch.post:g} m"
            )
            text = keeper_text if function.job == "keeper" else shooter_text
            warn_once(f"{location} aimed {text}.", key=f"{location} outside")

    def _fill_node(self, node: state.Node, player: Player) -> Any:
        """Fill `node` from `player`, and return the function that it calls, if any."""
        node["side"], node["child_count"] = ROLES.index(player.role), len(player.children)
        if isinstance(player, FixedMove):
            node["kind"] = state.MOVE
            node["shoots"], node["aim"], node["spread"] = player.shoots, player.aim, player.spread
        elif isinstance(player, Strategy):
            node["kind"], node["captures"] = state.STRATEGY, player.captures
            return player
        elif isinstance(player, Policy):
            self._builder.append_policy(node, player)
            return player.state
        else:
            node["kind"] = state.MIXTURE
            cumulative = np.cumsum(player.weights)
            node["buffer_offset"] = self._builder.append_values(cumulative / cumulative[-1])

    def _fill_call(self, call: np.ndarray, function: Any, role: Role, rules: state.Rules) -> None:
        """Compile `function` for `role`, and fill the one record in `call`."""
        source, values = function.source, list(function.parameters.values())
        # The same function, with the same values, has one memory wherever it plays for a side.
        instance = source and source.in_memory_object
        origin = source and source.digest if instance is None else id(instance)
        identity = (role, function.job, function.function, origin, *values)
        call["memory_index"] = self._memory_indices.setdefault(identity, len(self._memory_indices))
        if len(self._memory_indices) > limits.MAX_STRATEGIES:
            limit = limits.MAX_STRATEGIES
            raise SoccerError(f"{function.name} exceeds the limit of {limit} distinct strategies.")
        call["side"], call["parameters"][0, : len(values)] = ROLES.index(role), values
        call["observer"] = state.TRUTH if function.job == "reward" else ROLES.index(role)
        if source:
            readers = _build_readers(rules, self.episode_states, call[0])
            self.callbacks.append(Callback(function, call[0], self.scope, readers))
        callback = self.callbacks[-1] if source else None
        has_error = rules["sensors"]["has_error"][call["observer"][0]]
        call["address"] = compile_adapter(function, callback, bool(has_error))


def _calls_clamped_keeper(callback: Callback) -> bool:
    """Return whether a user's function calls a built-in keeper that relies on being clamped."""
    code = getattr(callback.function.get_prototype(), "__code__", None)
    names = callback.translation.names if callback.translation else getattr(code, "co_names", ())
    return not {"charge", "goalie", "sweeper"}.isdisjoint(names)


def fill_rules(rules: state.Rules, parameters: Parameters) -> None:
    """Copy `parameters` into the engine's record `rules`."""
    for section in ("pitch", "ball", "shooter", "keeper"):
        values = getattr(parameters, section)
        rules[section] = tuple(getattr(values, name) for name in rules[section].dtype.names)
    # A shot flies straight, so its drift is drawn together with the noise of the kick.
    noise = math.hypot(parameters.shooter.kick_noise, parameters.ball.drift)
    rules["shooter"]["kick_noise"] = math.radians(noise)
    rules["time_limit"], start, spec = parameters.time_limit, rules["start"], parameters.start
    for name, (low, high) in parameters.get_start_regions().items():
        start[name] = (low, high - low)
    start["pivot"], start["slack"], start["keeper_delay"] = (
        spec.pivot,
        spec.slack,
        spec.keeper_delay,
    )
    start["faces_either_post"] = spec.keeper_heading is None
    start["is_aligned"] = spec.pivot > 0 and spec.keeper_y is None
    rules["min_x"] = parameters.min_x
    rules["keeper_depth"], rules["keeper_width"] = parameters.keeper_region
    for side, robot in enumerate((parameters.shooter, parameters.keeper)):
        errors = robot.sensor_noise, robot.sensor_noise_per_metre, robot.sensor_delay
        rules["sensors"][side] = any(errors), *errors
    delay, period = parameters.shooter.sensor_delay, parameters.shooter.dribble_time
    rules["has_delay"] = delay > 0 or parameters.keeper.sensor_delay > 0
    rules["sample_lag"] = lag = max(math.ceil(delay / period - EPSILON), 1)
    rules["sample_phase"] = max(lag * period - delay, 0.0) if delay else math.inf
    fields = state.EXTENSION_FIELDS
    has_extension = any(rules[section][name] for section in fields for name in fields[section])
    has_error = rules["sensors"]["has_error"].any()
    rules["variant"] = (
        state.ALL_FEATURES - state.SENSORS * has_error - state.EXTENSIONS * has_extension
    )


def _build_readers(rules: state.Rules, states: np.ndarray, call: state.Call) -> dict[str, Any]:
    """Return the functions that build a prototype of each argument of the current `call`."""
    constants = copy_fields(rules)

    def build_prototype() -> View:
        episode_state = states[call["state_index"]]
        memory = episode_state["memory"][call["memory_index"]]
        stream = episode_state["side_streams"][call["side"]]
        observation = [0.0] * state.OBSERVATION_SIZE
        return build_view(constants, observation, memory, stream, episode_state["held_actions"])

    return dict.fromkeys(("view", "before", "after"), build_prototype) | {
        "outcome": lambda: build_outcome(state.SHOOTER, state.PLAYING),
        "episode": lambda: states["episode"][call["state_index"]],
    }
