"""Self-play on two timescales, which trains a stochastic policy that is hard to exploit.

Two learners with equal step sizes cycle around a mixed equilibrium. Here the main policy's step
size decreases throughout, while that of its opponent, the exploiter, is reset in every round. So
the main policy averages over a sequence of approximate best responses, as in fictitious play.
"""

import numpy as np

from soccer.analysis import staged_training
from soccer.players.models import ROLES, Policy, Role, get_other_role
from soccer.simulation.setup import Setup
from soccer.user_code.source import Scope

LEARNER = staged_training.LEARNER.model_copy(update={"alpha_decay": 1.0, "alpha_patience": 60.0})
INITIAL_TEMPERATURE, FINAL_TEMPERATURE = 0.08, 0.02
# This fraction of the rounds lowers the temperature. The weights of the others are averaged.
ANNEALING_FRACTION = 0.7
EXPLORING_PERIOD = 4  # One round in this many uses exploring starts.
# Each round caps the exploiter's visit counts, which restores its step size.
MAX_EXPLOITER_VISITS = 200


class SelfPlayRun:
    """The training of the main policy of `role`, for `episodes` in `round_count` rounds."""

    def __init__(
        self, setup: Setup, role: Role, episodes: int, round_count: int, seed: int
    ) -> None:
        self.setup, self.role, self.seed = staged_training.add_fine_tilings(setup), role, seed
        self._episode_counts = staged_training.split_episodes(episodes, round_count)
        self._scope, self._averaged_count = Scope(), 0
        self._weight_sum = np.zeros(self._get_policy(role).q_values.shape)

    def train_round(self, index: int) -> None:
        """Play the round `index`, which counts from 0."""
        fraction = min((index + 1) / len(self._episode_counts) / ANNEALING_FRACTION, 1)
        temperature = INITIAL_TEMPERATURE * (FINAL_TEMPERATURE / INITIAL_TEMPERATURE) ** fraction
        learner = LEARNER.model_copy(update={"temperature": temperature})
        episodes, explores = self._episode_counts[index], index % EXPLORING_PERIOD == 0
        setup = self.setup.replace_learning_policies([self.get_exploiter()])
        self.setup = staged_training.train_stage(
            setup, learner, episodes, self.seed, index, self._scope, explores
        )
        if fraction == 1:
            self._weight_sum += self._get_policy(self.role).q_values
            self._averaged_count += 1

    def get_exploiter(self) -> Policy:
        """Return the opponent, with capped visit counts."""
        policy = self._get_policy(get_other_role(self.role))
        return policy.replace_tables(policy.q_values, policy.visits.clip(max=MAX_EXPLOITER_VISITS))

    def build_main_policy(self) -> Policy:
        """Return the softmax policy with the averaged weights."""
        metadata = {"episodes": sum(self._episode_counts), "seed": self.seed}
        policy = staged_training.finalize_policy(self.setup, self.role, self._scope, **metadata)
        weights = self._weight_sum / self._averaged_count
        return policy.replace_tables(
            weights, policy.visits, name="equilibrium", temperature=FINAL_TEMPERATURE
        )

    def _get_policy(self, role: Role) -> Policy:
        return self.setup.learning_policies[ROLES.index(role)]
