"""A PettingZoo parallel environment in which agents control both sides of an episode."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from soccer.engine.state import OUTCOMES, PLAYING
from soccer.envs import core
from soccer.envs.base import BatchEnv
from soccer.errors import SoccerError
from soccer.players.models import ROLES, Role
from soccer.players.registry import LEARNED
from soccer.rules.parameters import Preset
from soccer.rules.validation import Settings
from soccer.simulation.settings import resolve_settings

type ByRole = dict[Role, Any]


class ParallelDuelEnv(BatchEnv, ParallelEnv):
    """Two agents that act simultaneously, each on its own view. See `parallel_env`."""

    metadata = BatchEnv.metadata | {"name": "soccer_duel_v0"}

    def __init__(
        self,
        preset: Preset = "thesis",
        settings: Settings | None = None,
        observation: str = "zone",
        render_mode: str | None = None,
        action: str = "discrete",
    ) -> None:
        setup = resolve_settings(LEARNED, LEARNED, preset, settings)
        core.require_used_settings(settings, ROLES, action)
        self._attach_batch(batch := core.EpisodeBatch(setup, 1, observation, action, render_mode))
        self.possible_agents = list(ROLES)
        self.agents: list[Role] = []
        self.action_names, self.action_spaces = batch.action_names, batch.action_spaces
        self.observation_spaces = {role: batch.build_observation_space() for role in ROLES}
        self.state_space = core.build_unit_box()

    def action_space(self, agent: Role) -> spaces.Space[Any]:
        """Return the action space of `agent`."""
        return self.action_spaces[agent]

    def observation_space(self, agent: Role) -> spaces.Space[Any]:
        """Return the observation space of `agent`."""
        return self.observation_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ByRole, ByRole]:
        """Start an episode.

        Args:
            seed: Restarts the sequence of episodes as that of `soccer.evaluate` with this seed.
            options: `start.` settings for this episode, such as {"ball_x": 40, "ball_y": (-5, 5)}.

        Returns:
            The observations and empty info dicts, by agent.
        """
        # PettingZoo's API test passes this placeholder. Any other unknown option is an error.
        self._reset_batch(seed, None if options == {"options": 1} else options)
        self.agents = list(ROLES)
        return self._get_observations(), {role: {} for role in ROLES}

    def step(self, actions: ByRole) -> tuple[ByRole, ByRole, ByRole, ByRole, ByRole]:
        """Simulate one decision.

        Args:
            actions: For each agent, an index into its `action_names`, or a vector with a value
                for each of them.

        Returns:
            The observations, rewards, terminations, truncations and info dicts, by agent. An info
            dict has the "outcome" of a terminal state.
        """
        if not self.agents:
            raise SoccerError(core.NO_EPISODE_MESSAGE)
        if not isinstance(actions, dict) or actions.keys() != set(ROLES):
            raise SoccerError(f"actions must be a dict with the keys {ROLES}, not {actions!r}.")
        for role in ROLES:
            self._batch.set_action(role, actions[role])
        self._batch.step()
        outcome = self._batch.outcomes.item(0)
        terminated = outcome != PLAYING
        self.agents = [] if terminated else self.agents
        rewards = {role: self._batch.rewards[role].item(0) for role in ROLES}
        terminations, truncations = dict.fromkeys(ROLES, terminated), dict.fromkeys(ROLES, False)
        infos = {role: {"outcome": OUTCOMES[outcome]} if terminated else {} for role in ROLES}
        return self._get_observations(), rewards, terminations, truncations, infos

    def state(self) -> np.ndarray:
        """Return the continuous observation of the true state, without sensor noise or delay."""
        return self._batch.compute_true_features()

    def render(self) -> np.ndarray | None:
        """Return an RGB image of the true state, or None without a `render_mode`."""
        return self._batch.render_frame()

    def _get_observations(self) -> ByRole:
        # PettingZoo requires a dtype, even of a state index, so these are NumPy values.
        observations, is_zone = self._batch.observations, self._batch.observes_zones
        return {
            role: observations[role][0] if is_zone else observations[role][0].copy()
            for role in ROLES
        }
