"""`BatchEnv`: the seeding and metadata that all environments share."""

from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.utils import seeding

from soccer.envs.core import RENDER_MODES, EpisodeBatch
from soccer.errors import SoccerError


def _set_np_random(env: BatchEnv, generator: np.random.Generator) -> None:
    env._batch.reseed_streams(generator)
    env._np_random, env._np_random_seed = generator, -1


class BatchEnv:
    """A mixin for an environment that plays an `EpisodeBatch`, with Gymnasium's seeding rules."""

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES}  # noqa: RUF012
    render_mode: str | None
    _np_random: np.random.Generator | None = None
    _np_random_seed: int | None = None
    # Gymnasium's properties, with a setter that also reseeds the engine's random streams.
    np_random: Any = vars(Env)["np_random"].setter(_set_np_random)
    np_random_seed: Any = vars(Env)["np_random_seed"]

    def _attach_batch(self, batch: EpisodeBatch) -> None:
        self._batch, self.render_mode = batch, batch.render_mode
        frame_rate = 1 / batch.setup.parameters.shooter.dribble_time  # A frame shows one decision.
        self.metadata = self.metadata | {"render_fps": frame_rate}

    def _reset_batch(self, seed: Any, options: Any, mask: Any = ...) -> None:
        """Call `EpisodeBatch.reset`, and update `np_random` if `seed` is an integer."""
        # Entropy is drawn only now, so that earlier copies of this environment draw their own.
        if not self._batch.is_seeded:
            self._batch.seed_slots(self.np_random_seed)
        self._batch.reset(seed, options, mask)
        if isinstance(seed, int | np.integer):
            self._np_random, self._np_random_seed = seeding.np_random(int(seed))


def get_batch(env: Any) -> EpisodeBatch:
    """Return the batch of `env`, which may have wrappers."""
    if not isinstance(unwrapped := getattr(env, "unwrapped", env), BatchEnv):
        raise SoccerError(f"env must be an environment of soccer.envs, not {env!r:.60}.")
    return unwrapped._batch
