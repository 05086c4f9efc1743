"""The Gymnasium environments, single and vector, in which the agent controls one side."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from soccer import limits
from soccer.engine.state import OUTCOMES, PLAYING
from soccer.envs import DEFAULT_OPPONENTS
from soccer.envs.base import BatchEnv
from soccer.envs.core import EpisodeBatch, create_batch
from soccer.envs.slots import RESET
from soccer.errors import SoccerError, build_name_error, require_count
from soccer.simulation.setup import Setup


class DuelEnv(BatchEnv, gymnasium.Env):
    """An environment whose step is one decision. It takes the keywords of `create_batch`."""

    def __init__(self, **keywords: Any) -> None:
        self._attach_batch(create_batch(1, **keywords))

    def _attach_batch(self, batch: EpisodeBatch) -> None:
        super()._attach_batch(batch)
        self.role = batch.roles[0]
        self.action_names = batch.action_names[self.role]
        self.action_space = batch.action_spaces[self.role]
        self.observation_space = batch.build_observation_space()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        """Start an episode.

        Args:
            seed: Restarts the sequence of episodes as that of `soccer.evaluate` with this seed.
            options: `start.` settings for this episode, such as {"ball_x": 40, "ball_y": (-5, 5)}.

        Returns:
            The observation, and an empty info dict.
        """
        self._reset_batch(seed, options)
        return self._batch.get_observation(self.role), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Simulate one decision.

        Args:
            action: An index into `action_names`, or a vector with a value for each of them.

        Returns:
            The observation, the reward, `terminated`, `truncated`, and an info dict that has the
            "outcome" of a terminal state. `truncated` is False, since the time limit is a rule.
        """
        batch = self._batch
        batch.set_action(self.role, action)
        batch.step()
        outcome = batch.outcomes.item(0)
        info = {} if outcome == PLAYING else {"outcome": OUTCOMES[outcome]}
        reward = batch.rewards[self.role].item(0)
        return batch.get_observation(self.role), reward, bool(info), False, info

    def render(self) -> Any:
        """Return an RGB image of the true state, or None without a `render_mode`."""
        return self._batch.render_frame()


class TrainingEnv(DuelEnv):
    """An external learner's environment, with a budget of `episodes` episodes.

    A training run passes its `setup` and the `key` of its episodes. Without them, the keywords are
    those of `create_batch`, and `reset` takes a seed as usual. `successes` records, for each
    finished episode, whether the learner succeeded.
    """

    def __init__(
        self,
        episodes: int = 50_000,
        setup: Setup | None = None,
        key: np.uint64 | None = None,
        **keywords: Any,
    ) -> None:
        require_count("episodes", episodes, limits.MAX_EPISODES)
        if setup:
            self._attach_batch(EpisodeBatch(setup, 1, **keywords))
        else:
            role = keywords.pop("role", "shooter")
            defaults = {"opponent": DEFAULT_OPPONENTS.get(role), "observation": "continuous"}
            super().__init__(role=role, **defaults | keywords)
        self._has_key = key is not None
        if self._has_key:
            self._batch.set_keys(key)
        self.episodes, self._started_count, self._is_first_step = episodes, 0, False
        self.successes: list[bool] = []

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        """Start the next training episode with `options`, and return (observation, info).

        With a `key`, `seed` does not select the episode, so the learner cannot play a test episode.
        """
        self._is_first_step = True
        if self._has_key and self._np_random is None:
            self._np_random, self._np_random_seed = seeding.np_random(seed)
        return super().reset(seed=None if self._has_key else seed, options=options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Return `DuelEnv.step(action)`. An episode's first step counts toward the budget."""
        self._started_count, self._is_first_step = self._started_count + self._is_first_step, False
        if self._started_count > self.episodes:
            raise SoccerError(f"the learner exceeded its budget of {self.episodes:,} episodes")
        result = super().step(action)
        if info := result[-1]:
            self.successes.append((info["outcome"] == "goal") == (self.role == "shooter"))
        return result


_OUTCOME_NAMES = np.array([*OUTCOMES, None], object)  # `PLAYING`, which is -1, indexes None.


class VectorDuelEnv(BatchEnv, VectorEnv):
    """`num_envs` sub-environments, whose episodes are truncated after `max_episode_steps`.

    `autoreset_mode` is an `AutoresetMode` or its value. The other keywords are those of
    `create_batch`.
    """

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: Any = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **keywords: Any,
    ) -> None:
        require_count("num_envs", num_envs, limits.MAX_VECTOR_ENVS)
        try:
            self.autoreset_mode = AutoresetMode(autoreset_mode)
        except ValueError:
            values = (mode.value for mode in AutoresetMode)
            raise build_name_error("autoreset_mode", autoreset_mode, values) from None
        # As in `gymnasium.make`, -1 means no limit.
        self._max_steps = None if max_episode_steps == -1 else max_episode_steps
        if self._max_steps is not None:
            require_count("max_episode_steps", self._max_steps, limits.MAX_EPISODES)
        self.num_envs, self._step_counts = int(num_envs), np.zeros(num_envs, int)
        self._attach_batch(batch := create_batch(self.num_envs, **keywords))
        self.role, self.metadata["autoreset_mode"] = batch.roles[0], self.autoreset_mode
        self.action_names = batch.action_names[self.role]
        self.single_action_space = batch.action_spaces[self.role]
        self.single_observation_space = batch.build_observation_space()
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def reset(self, *, seed: Any = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        """Start an episode in each sub-environment.

        Args:
            seed: An integer, whose `soccer.evaluate` episodes the sub-environments interleave, or
                a sequence with a seed or None for each.
            options: `start.` settings for these episodes only. The key "reset_mask" is a boolean
                array that selects the sub-environments to reset.

        Returns:
            The observations, and an empty info dict.
        """
        mask: Any = ...
        if isinstance(options, Mapping) and "reset_mask" in options:
            options = dict(options)
            mask = np.asarray(options.pop("reset_mask"))
            if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
                expected = f"{self.num_envs} booleans with at least one True"
                raise SoccerError(f"reset_mask must be {expected}, not {mask!r}.")
        self._reset_batch(seed, options, mask)
        self._step_counts[mask] = 0
        return self._batch.observations[self.role].copy(), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        """Simulate one decision in each sub-environment.

        Args:
            actions: An action for each sub-environment. With `AutoresetMode.NEXT_STEP`, one whose
                episode ended in the previous step ignores its action, and starts the next episode.

        Returns:
            The observations, the rewards, `terminated`, `truncated`, and an info dict with the
            "outcome" of each terminal state. With `AutoresetMode.SAME_STEP`, an episode's last
            observation and info are in "final_obs" and "final_info".
        """
        batch = self._batch
        batch.set_actions(self.role, actions)
        if self.autoreset_mode is AutoresetMode.DISABLED:
            self._require_episodes_in_progress()
        if self._max_steps is None:
            truncated = np.zeros(self.num_envs, bool)
        else:
            batch.outcomes[self._step_counts >= self._max_steps] = RESET
            self._step_counts = np.where(batch.outcomes == PLAYING, self._step_counts + 1, 0)
            truncated = self._step_counts >= self._max_steps
        batch.step()
        outcomes = batch.outcomes.copy()  # NumPy is faster on a contiguous array than on a field.
        terminated, rewards = outcomes != PLAYING, batch.rewards[self.role].copy()
        info = {"outcome": _OUTCOME_NAMES[outcomes], "_outcome": terminated.copy()}
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            info = self._reset_ended_episodes(terminated | truncated, info)
        return batch.observations[self.role].copy(), rewards, terminated, truncated, info

    def render(self) -> tuple[Any, ...] | None:
        """Return an RGB image of each sub-environment, or None without a `render_mode`."""
        frames = tuple(map(self._batch.render_frame, range(self.num_envs)))
        return frames if self.render_mode else None

    def _require_episodes_in_progress(self) -> None:
        has_ended = self._batch.outcomes != PLAYING
        has_ended |= self._step_counts >= (self._max_steps or np.inf)
        if self._batch.is_started and has_ended.any():
            raise SoccerError(
                f"The episode of sub-environment {has_ended.argmax()} has ended, and autoreset is "
                "disabled. Call reset(options={'reset_mask': terminated | truncated}) first."
            )

    def _reset_ended_episodes(self, mask: np.ndarray, final_info: dict) -> dict:
        """Start an episode in each sub-environment of `mask`, and return the step's info dict."""
        if not mask.any():
            return {}
        final_observations = np.full(self.num_envs, None)
        final_observations[mask] = np.fromiter(self._batch.observations[self.role][mask], object)
        self._batch.reset(None, None, mask)
        self._step_counts[mask] = 0
        info = {"final_obs": final_observations, "final_info": final_info}
        return info | {"_final_obs": mask, "_final_info": mask.copy()}
