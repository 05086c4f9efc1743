"""`EpisodeBatch`: the episodes of an environment, with their spaces, seeds and validation."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import logger, spaces

import soccer
from soccer import limits
from soccer.engine import rng, state
from soccer.engine.state import PLAYING
from soccer.envs import slots as kernels
from soccer.envs.slots import FEATURE_COUNT, OPPONENT, RESET, Slot
from soccer.errors import SoccerError, build_name_error
from soccer.learning import external, tables, trainer
from soccer.players.models import ROLES, Policy, Role, Strategy, get_other_role
from soccer.players.registry import PlayerSpec, is_learned
from soccer.rules.parameters import SHOOTER_ACTION_RULES, Preset
from soccer.rules.validation import Settings, flatten_settings
from soccer.simulation.setup import Setup
from soccer.simulation.simulator import Simulator, fill_rules
from soccer.strategies import box_spaces
from soccer.user_code.source import Scope

RENDER_MODES = ["rgb_array"]
OBSERVATION_TYPES, ACTION_TYPES = ("zone", "continuous"), ("discrete", "continuous")
DISCRETE_ACTION_SETTINGS = ("keeper.actions", *SHOOTER_ACTION_RULES)
WARNING_INTERVAL = 100  # In steps, summed over the batch.
NO_EPISODE_MESSAGE = "No episode is in progress. Call reset() before step(), state() or render()."


class _TargetKeeper(Strategy):
    """`block_at`, which is compiled as a built-in keeper is, but which users cannot name."""

    def get_prototype(self) -> Any:
        return box_spaces.block_at


def build_unit_box(size: int = FEATURE_COUNT) -> spaces.Box:
    """Return the space of `size` values from -1 to 1: by default, the continuous observation."""
    return spaces.Box(-1.0, 1.0, (size,), np.float32)


def _derive_key(seed: Any) -> np.uint64:
    """Return the key of the test episodes of `seed`. Gymnasium's own seeds have 128 bits."""
    if isinstance(seed, int) and seed > limits.MAX_SEED:
        return np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    return rng.derive_key(seed, "test")


def _build_target_policy(policy: Policy) -> Policy:
    """Return `policy` with `block_at` as its only action. Each step overwrites its parameters."""
    action = _TargetKeeper.model_construct(
        role="keeper", name="target", function="block_at", parameters={"x": 0.0, "y": 0.0}
    )
    return policy.replace_tables(policy.q_values[:, :1], policy.visits[:, :1], actions=(action,))


class EpisodeBatch:
    """`size` concurrent episodes, in which the caller acts for the learning roles of `setup`.

    Set the actions, call `step`, and read `outcomes`, and `observations` and `rewards` by role.
    These are views of `slots`, so the next step overwrites them.
    """

    def __init__(
        self,
        setup: Setup,
        size: int,
        observation: str,
        action: str,
        render_mode: str | None = None,
        scope: Scope | None = None,
    ) -> None:
        if observation not in OBSERVATION_TYPES:
            raise build_name_error("observation", observation, OBSERVATION_TYPES)
        if action not in ACTION_TYPES:
            raise build_name_error("action", action, ACTION_TYPES)
        if render_mode not in (None, *RENDER_MODES):
            raise build_name_error("render_mode", render_mode, RENDER_MODES)
        if setup.is_warm_start:
            raise SoccerError("initial_policy has no effect on an environment. Remove the setting.")
        self.observes_zones, self.takes_vectors = observation == "zone", action == "continuous"
        self.is_started = self.is_seeded = False
        scope = scope or Scope()
        if self.observes_zones:
            setup = tables.size_tables(setup, scope, external.ENV_SURVEY_EPISODE_COUNT)
        self.setup, self._arguments = setup, (setup, size, observation, action, render_mode)
        self.roles, self.render_mode, self._step_count = setup.learning_roles, render_mode, 0
        policies = setup.learning_policies
        if self.takes_vectors and "keeper" in self.roles:
            setup = setup.replace_learning_policies([_build_target_policy(policies[-1])])
        self.simulator, self.slots = Simulator(setup, scope, size), np.zeros(size, Slot)
        self.slots["actions"] = [0 if role in self.roles else OPPONENT for role in ROLES]
        self.actions, self.rewards, self.observations = (
            dict(zip(ROLES, self.slots[field].swapaxes(0, 1), strict=True))
            for field in ("actions", "rewards", "states" if self.observes_zones else "features")
        )
        self.outcomes, self._state_count = self.slots["outcome"], len(policies[0].q_values)
        self._has_state_function = self.observes_zones and policies[0].state
        self._vectors = dict.fromkeys(ROLES, np.zeros((0, 0)))
        self.action_names: dict[Role, tuple[str, ...]] = {}
        self.action_spaces: dict[Role, spaces.Space[Any]] = {}
        for role, policy in zip(self.roles, policies, strict=True):
            if self.takes_vectors:
                names = box_spaces.COMPONENT_NAMES[role]
                self.action_spaces[role] = build_unit_box(len(names))
                self._vectors[role] = np.zeros((size, len(names)))
            else:
                names = tuple(player.name for player in policy.actions)
                self.action_spaces[role] = spaces.Discrete(len(names))
            self.action_names[role] = names

    def build_observation_space(self) -> spaces.Space[Any]:
        """Return the observation space of one agent in one episode."""
        return spaces.Discrete(self._state_count) if self.observes_zones else build_unit_box()

    def reseed_streams(self, generator: np.random.Generator) -> None:
        """Derive all future random numbers from `generator`, including the current episodes'."""
        if not isinstance(generator, np.random.Generator):
            raise SoccerError(f"np_random must be a numpy.random.Generator, not {generator!r}.")
        bits = generator.integers(2**64, size=(5, len(self.slots)), dtype=np.uint64)
        self.set_keys(bits[0])
        states = self.simulator.episode_states
        states["kick_stream"][:, 0], states["side_streams"][..., 0] = bits[1], bits[2:4].T
        states["sensor_key"] = bits[4]
        if self.is_started:
            kernels.redraw_kick_noise(self.simulator.address)

    def set_keys(self, keys: Any) -> None:
        """Make each slot play all of the episodes of its random key in `keys`, from the first."""
        self.slots["key"], self.slots["next_episode"], self.slots["stride"] = keys, 0, 1
        self.is_seeded = True

    def reset(self, seed: Any, options: Mapping[str, Any] | None, mask: Any = ...) -> None:
        """Start an episode from `seed` in each slot of `mask`, with `start.` `options`."""
        if not isinstance(options, Mapping | None):
            raise SoccerError(f"options must be a dict such as {{'ball_x': 40}}, not {options!r}.")
        if mask is not ... and not self.is_started:
            raise SoccerError("reset_mask requires an earlier reset() of all sub-environments.")
        with self._override_start(options) if options else nullcontext():
            if seed is not None:
                self.seed_slots(seed, mask)
            self.outcomes[mask] = RESET
            self._step_with_checks(reset_only=True)

    @contextmanager
    def _override_start(self, start: Mapping[str, Any]) -> Iterator[None]:
        """Apply the `start.` settings in `start` for the duration of the context."""
        rules, overridden = self.simulator.context.rules, state.Rules.allocate()
        fill_rules(overridden, self.setup.parameters.changed({"start": start}))
        if overridden["min_x"] < rules["min_x"]:
            raise SoccerError(
                f"The option ball_x={start['ball_x']} is behind the halfway line, where this "
                "environment's pitch ends. Pass a negative start.ball_x in settings to extend it."
            )
        original, rules["start"] = rules["start"].item(), overridden["start"]
        try:
            yield
        finally:
            rules["start"] = original

    def seed_slots(self, seed: Any, mask: Any = ...) -> None:
        """Make the slots of `mask` continue with the first episode of `soccer.evaluate`.

        The slots interleave the episodes of a single `seed`. A sequence has one seed for each
        slot, or None to leave that slot unchanged.
        """
        slots, size = self.slots.copy(), len(self.slots)
        if not isinstance(seed, Sequence | np.ndarray):
            slots["key"], slots["stride"] = _derive_key(seed), size
            slots["next_episode"] = np.arange(size)
        elif len(seed) == size:
            indices = [index for index in range(size) if seed[index] is not None]
            slots["key"][indices] = [_derive_key(seed[index]) for index in indices]
            slots["next_episode"][indices], slots["stride"][indices] = 0, 1
        else:
            raise SoccerError(f"seed must be an integer or have length {size}, not {len(seed)}.")
        self.slots[mask], self.is_seeded = slots[mask], True

    def step(self) -> None:
        """Simulate one decision. A slot whose episode has ended starts the next one."""
        if not self.is_started:
            raise SoccerError(NO_EPISODE_MESSAGE)
        if self.simulator.callbacks:
            self._step_with_checks(reset_only=False)
        else:
            self._run_kernel(reset_only=False)

    def _run_kernel(self, reset_only: bool) -> None:
        moves, targets = self._vectors.values()
        address = self.simulator.address
        kernels.step_slots(address, self.slots, moves, targets, self.observes_zones, reset_only)

    def _step_with_checks(self, reset_only: bool) -> None:
        """Run the kernel with the checks and warnings that users' functions require."""
        self.is_started = False  # An exception in a user's function leaves a partial decision.
        self.simulator.refresh_constants()
        self._run_kernel(reset_only)
        max_state = self.slots["states"].max() if self._has_state_function else 0
        if max_state >= self._state_count:
            raise SoccerError(
                f"state returned {max_state}, but must be below {self._state_count}: the size of "
                "the observation space, which random episodes determine. Merge rare states."
            )
        self.is_started, self._step_count = True, self._step_count + len(self.slots)
        if self._step_count >= WARNING_INTERVAL:
            self.simulator.report_warnings()
            self._step_count = 0

    def set_action(self, role: Role, action: Any) -> None:
        """Validate and set the action of the first slot. Compiled code has no bounds checks."""
        if self.outcomes[0] != PLAYING:
            raise SoccerError(NO_EPISODE_MESSAGE)
        if self.takes_vectors:
            self._vectors[role][0] = box_spaces.parse_vectors(action, role)
            return
        try:
            index = operator.index(action)
        except TypeError:
            index = -1
        if not 0 <= index < len(self.action_names[role]):
            raise self._build_action_error(role, action)
        self.actions[role][0] = index

    def set_actions(self, role: Role, actions: Any) -> None:
        """Validate and set the actions of all slots."""
        size = len(self.slots)
        if self.takes_vectors:
            self._vectors[role][:] = box_spaces.parse_vectors(actions, role, (size,))
            return
        actions = np.asarray(actions)
        if actions.shape != (size,) or actions.dtype.kind not in "iu":
            actual = f"an array of {actions.dtype} with shape {actions.shape}"
            raise SoccerError(f"actions must be {size} integers, not {actual}.")
        for action in (int(actions.min()), int(actions.max())):
            if not 0 <= action < len(self.action_names[role]):
                raise self._build_action_error(role, action)
        self.actions[role][:] = actions

    def _build_action_error(self, role: Role, action: Any) -> SoccerError:
        """Return the error for a discrete `action` that is outside the action space of `role`."""
        names = ", ".join(f"{index} ({name})" for index, name in enumerate(self.action_names[role]))
        return SoccerError(f"The {role}'s action must be one of {names}, not {action!r}.")

    def get_observation(self, role: Role) -> Any:
        """Return a copy of the observation of `role` in the first slot."""
        observations = self.observations[role]
        return observations.item(0) if self.observes_zones else observations[0].copy()

    def compute_true_features(self) -> np.ndarray:
        """Return the continuous observation of the first slot, without sensor error."""
        if not self.is_started:
            raise SoccerError(NO_EPISODE_MESSAGE)
        features = np.zeros(FEATURE_COUNT, np.float32)
        kernels.fill_true_features(self.simulator.address, features)
        return features

    def build_player(self, predict: Any, role: Role | None, name: str) -> Policy:
        """Return the policy that plays `predict` for `role`, by default the only agent's role."""
        if role is None and len(self.roles) == 1:
            role = self.roles[0]
        if role not in self.roles:
            raise SoccerError(f"role must be {' or '.join(map(repr, self.roles))}, not {role!r}.")
        if not callable(predict):
            raise SoccerError(f"predict must be a function of an observation, not {predict!r:.60}.")
        untrained = self.setup.learning_policies[self.roles.index(role)]
        policy = external.build_policy(predict, untrained, name, *self._arguments[2:4])
        # With a record of its training, a policy selects and checks the rules that it plays under.
        opponent = self.setup.get_player(get_other_role(role))
        return policy.model_copy(update={"name": name, "training": {"against": opponent.name}})

    @cached_property
    def _camera(self) -> soccer.figures.Camera:
        return soccer.figures.Camera(self.setup.parameters.pitch, min_x=self.setup.parameters.min_x)

    def render_frame(self, index: int = 0) -> np.ndarray | None:
        """Return an RGB image of the true state of slot `index`, or None without a render mode."""
        from soccer.figures.labels import Translator  # Only rendering may load matplotlib.

        if self.render_mode is None:
            logger.warn('render() returns None unless the environment has render_mode="rgb_array".')
            return None
        if not self.is_started:
            raise SoccerError(NO_EPISODE_MESSAGE)
        record, translator = self.simulator.episode_states[index], Translator("en")
        pose = {f"{key}_{axis}": record[key][axis] for key in ("ball", "keeper") for axis in "xy"}
        pose["heading"] = math.degrees(math.atan2(record["facing"]["y"], record["facing"]["x"]))
        caption = translator("replay.clock", time=record["time"])
        if record["outcome"] != PLAYING:
            outcome = translator(f"outcome.{state.OUTCOMES[record['outcome']]}")
            caption = translator("replay.ending", outcome=outcome, time=record["time"])
        return self._camera.picture(pose, record["capture_radius"], caption)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy is constructed again: the simulator holds addresses that are valid only in this
        # process, and the camera's canvas cannot be copied.
        contents = self.simulator.episode_states, self.slots, self.is_started, self.is_seeded
        return EpisodeBatch, self._arguments, contents

    def __setstate__(self, contents: tuple[Any, ...]) -> None:
        self.simulator.episode_states[:], self.slots[:], self.is_started, self.is_seeded = contents


def create_batch(
    size: int,
    role: Role,
    opponent: PlayerSpec,
    preset: Preset | None = None,
    settings: Settings | None = None,
    observation: str = "zone",
    action: str = "discrete",
    render_mode: str | None = None,
) -> EpisodeBatch:
    """Return the batch of a Gymnasium environment. Its keywords are the parameters after `size`.

    Args:
        size: The number of concurrent episodes.
        role: The side that the agent controls, "shooter" or "keeper".
        opponent: The fixed player of the other side.
        preset: The rules. By default, those of a trained `opponent`, or "thesis".
        settings: Values that override the preset's, by setting name.
        observation: "zone" for the state index, or "continuous" for features from -1 to 1.
        action: "discrete" for an index, or "continuous" for a vector from -1 to 1.
        render_mode: "rgb_array" to enable rendering.
    """
    if is_learned(opponent):
        raise SoccerError(f"opponent must be a fixed player, not {opponent!r}. Use parallel_env().")
    setup = trainer.resolve_learning_setup(role, opponent, preset, settings)
    require_used_settings(settings, (role,), action)
    return EpisodeBatch(setup, size, observation, action, render_mode)


def require_used_settings(settings: Settings | None, roles: tuple[Role, ...], action: str) -> None:
    """Raise `SoccerError` if `settings` define discrete actions that `action` replaces."""
    for name in flatten_settings(settings or {}) if action == "continuous" else ():
        if name in DISCRETE_ACTION_SETTINGS and name.startswith(roles):
            raise SoccerError(f"{name} has no effect with action='continuous'. Remove the setting.")
