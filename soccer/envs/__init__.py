"""Gymnasium and PettingZoo environments. Importing this package registers the Gymnasium ids."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable

    from soccer.players.models import Policy, Role

DEFAULT_OPPONENTS = {"shooter": "sway", "keeper": "near"}


def _import_optional(package: str) -> Any:
    """Return `package`, or raise `ModuleNotFoundError` with the installation command."""
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        hint = 'In your clone of soccer-strategy: pip install ".[gym]"'
        raise ModuleNotFoundError(f"soccer.envs needs {package}. {hint}", name=package) from error


def parallel_env(**keywords: Any) -> Any:
    """Create a PettingZoo parallel environment with the agents "shooter" and "keeper".

    Args:
        **keywords: Any of the following.
            preset: The rules, as a preset's name, a file or `Parameters`. The default is "thesis".
            settings: Values that override the preset's, by setting name.
            observation: "zone" (the default) for the state index, or "continuous" for seven
                float32 features from -1 to 1.
            action: "discrete" (the default) for an index, or "continuous" for a vector from
                -1 to 1.
            render_mode: "rgb_array" to enable `render`. The default is None.

    Returns:
        A `ParallelDuelEnv`, in which one step is one decision of both agents.
    """
    _import_optional("pettingzoo")
    return import_module("soccer.envs.parallel").ParallelDuelEnv(**keywords)


def build_player(
    predict: Callable[[Any], Any], env: Any, role: Role | None = None, name: str = "external"
) -> Policy:
    """Convert a function from an environment's observation to its action into a player.

    Args:
        predict: The function. It is called once per decision, or once per state if both the
            observation and the action are discrete.
        env: A single, vector or PettingZoo environment of this package, which defines the rules,
            the observation and the action. Its wrappers are ignored.
        role: The side that `predict` plays. Only a PettingZoo environment requires it.
        name: The label in tables and figures.

    Returns:
        A policy, which is accepted wherever a player is.
    """
    from soccer.envs.base import get_batch

    return get_batch(env).build_player(predict, role, name)


_register = _import_optional("gymnasium").register
for _role, _opponent in DEFAULT_OPPONENTS.items():
    _register(
        f"soccer/{_role.title()}-v0",
        entry_point="soccer.envs.gym:DuelEnv",
        vector_entry_point="soccer.envs.gym:VectorDuelEnv",
        kwargs={"role": _role, "opponent": _opponent},
    )
# The environment that an external learner receives.
_register("soccer/Training-v0", "soccer.envs.gym:TrainingEnv")
