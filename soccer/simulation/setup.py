"""`Setup`: the resolved rules, players and learner that a simulator or a training run needs."""

import hashlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from soccer.engine.state import OUTCOMES
from soccer.errors import SoccerError, StrategyError, warn_once
from soccer.players.functions import Function, ParameterizedFunction
from soccer.players.learners import Learner
from soccer.players.models import ROLES, BasePlayer, Player, Policy, Role, Strategy, map_functions
from soccer.rules.parameters import SHOOTER_ACTION_RULES, Parameters, load_preset
from soccer.user_code.source import detach_sources

# The prefixes of the rules that affect only a learner.
LEARNER_RULES = ("zones", "sees.", "rewards.", *SHOOTER_ACTION_RULES)


@dataclass(frozen=True)
class Setup:
    """The rules and players. Each side in `learning_roles` is a policy with initial values."""

    parameters: Parameters
    shooter: Player
    keeper: Player
    learning_roles: tuple[Role, ...] = ()
    learner: Learner | None = None
    reward: Function | None = None  # For the first learning side, in place of `parameters.rewards`.
    is_warm_start: bool = False

    def __post_init__(self) -> None:
        for policy in find_trained_policies([self.shooter, self.keeper]):
            require_same_pitch(policy, self.parameters)
        if not (self.learner and self.learning_roles):
            return
        if self.learner.outside and (self.is_warm_start or self.is_self_play):
            cause = "initial_policy" if self.is_warm_start else "self-play; use a fixed opponent"
            raise SoccerError(f"learner.outside does not support {cause}.")
        count = len(self.learning_policies[0].tilings)
        if self.is_warm_start and count != self.learner.tilings:
            raise SoccerError(
                f"initial_policy has {count or 'no'} tilings, "
                f"but learner.tilings={self.learner.tilings}. "
                f"Use a matching learner, such as '{'tiles' if count else 'default'}'."
            )
        if self.is_warm_start and (features := self.learner.features):
            raise SoccerError(f"learner.features={features.name} conflicts with initial_policy.")

    @property
    def is_self_play(self) -> bool:
        """Whether both sides learn."""
        return len(self.learning_roles) > 1

    @property
    def learning_policies(self) -> list[Any]:
        """The `Policy` of each side that learns, the shooter's first."""
        return [self.get_player(role) for role in self.learning_roles]

    @property
    def learning_policy(self) -> Policy:
        """The policy of the only side that learns."""
        if (count := len(self.learning_roles)) != 1:
            raise SoccerError(f"Exactly one of shooter and keeper must be 'learned', not {count}.")
        return self.learning_policies[0]

    @property
    def opponent(self) -> Player:
        """The player that faces the first side that learns."""
        return self.keeper if self.learning_roles[0] == "shooter" else self.shooter

    @property
    def digest(self) -> tuple[object, ...]:
        """A hashable value that changes with the rules, players and reward, but not the learner."""
        reward = self.reward and self.reward.digest
        return self.parameters, self.shooter.digest, self.keeper.digest, reward

    def get_player(self, role: Role) -> Player:
        """Return the player of `role`."""
        return self.shooter if role == "shooter" else self.keeper

    def get_functions(self) -> list[ParameterizedFunction]:
        """Return the functions of both players, and the reward function."""
        reward = [self.reward] if self.reward else []
        return [*self.shooter.get_functions(), *self.keeper.get_functions(), *reward]

    def get_rewards(self, role: Role) -> list[float]:
        """Return the reward of `role` for each outcome, and then for a step.

        In self-play, rewards that are set by outcome are the shooter's, and the keeper's negative.
        """
        rewards, sign = self.parameters.rewards, -1 if role == "keeper" and self.is_self_play else 1
        values = []
        for outcome in OUTCOMES:
            value, is_success = (
                getattr(rewards, outcome),
                (outcome == "goal") == (role == "shooter"),
            )
            default = rewards.success if is_success else rewards.failure
            values.append(default if value is None else sign * value)
        return [*values, rewards.step]

    def replace_player(self, player: Player) -> Self:
        """Return a copy in which `player` takes its role as a fixed player."""
        roles = tuple(role for role in self.learning_roles if role != player.role)
        changes: dict[str, Any] = {player.role: player, "learning_roles": roles}
        return replace(self, **changes)

    def replace_learning_policies(self, policies: Iterable[Policy]) -> Self:
        """Return a copy in which the sides that learn start from `policies`."""
        changes: dict[str, Any] = {policy.role: policy for policy in policies}
        return replace(self, **changes)

    def map_functions(self, transform: Callable, in_trained: bool = False) -> Self:
        """Return a copy with `transform` applied to the players' and the reward's functions."""
        players: Any = {r: map_functions(self.get_player(r), transform, in_trained) for r in ROLES}
        return replace(self, **players, reward=self.reward and transform(self.reward))

    def isolate_runs(self) -> Self:
        """Return a copy with snapshots of its in-memory objects, for concurrent runs."""
        sources = (function.source for function in self.get_functions() if function.source)
        by_id = {id(s.in_memory_object): s for s in sources if s.in_memory_object is not None}
        try:
            snapshots = detach_sources([*by_id.values()]) if by_id else []
        except StrategyError:  # An object that cannot be copied is used directly.
            return self
        shared = dict(zip(by_id, snapshots, strict=True))
        return self.map_functions(partial(ParameterizedFunction.detach_source, shared=shared), True)

    def identify_game(self) -> str | None:
        """Return an identifier of the learner's opponent and reward that ignores their names.

        The result is None if the opponent learns, or a function reads a file or cannot be copied.
        """

        def identify_function(function: Any) -> str | None:
            if not function.source:
                return function.function + function.parameter_suffix
            digest = None if function.source.data_files else function.source.find_digest()
            return digest and f"{function.function}_{digest}{function.parameters}"

        if self.is_self_play:
            return None
        functions = (*self.opponent.get_functions(), self.reward)
        parts = [identify_function(function) for function in functions if function]
        if not isinstance(self.opponent, Strategy):
            text = self.opponent.replace_name("").model_dump_json().encode()
            parts.insert(0, hashlib.sha256(text).hexdigest()[:12])
        return None if None in parts else " ".join(map(str, parts))

    def warn_of_rule_changes(self, varied_names: Collection[str] = ()) -> None:
        """Warn of each policy that was trained under other rules, except for `varied_names`."""
        for policy in find_trained_policies([self.shooter, self.keeper]):
            if changes := _find_rule_changes(policy.parameters, self.parameters, varied_names):
                name, old, new = changes[0]
                suffix = f", and {len(changes) - 1} more differ" * (len(changes) > 1)
                change = f"{name} was {old:g} and is now {new:g}{suffix}"
                warn_once(f"The policy {policy.name!r} was trained under other rules: {change}.")


def find_trained_policies(players: Iterable[Any]) -> list[Any]:
    """Return each `Policy` in the trees of `players` that records its training and rules."""
    nodes = (
        node for player in players if isinstance(player, BasePlayer) for node in player.walk_tree()
    )
    return [
        node for node in nodes if isinstance(node, Policy) and node.training and node.parameters
    ]


def require_same_pitch(policy: Policy, parameters: Parameters) -> None:
    """Raise `SoccerError` if `policy` was trained on a pitch of another size than `parameters`."""
    for name in ("half_length", "width", "goal_width") if policy.parameters else ():
        old, new = (getattr(p.pitch, name) for p in (policy.parameters or parameters, parameters))
        if old != new:
            raise SoccerError(
                f"The policy {policy.name} was trained on a different pitch: pitch.{name} "
                f"was {old:g} and is now {new:g}. Use the preset that it was trained on."
            )


def infer_preset(players: Iterable[Any], set_names: Collection[str]) -> Parameters:
    """Return the rules to use if no preset is named: those of trained `players`, or `thesis`.

    Differences in `set_names`, which the user sets or varies, are ignored.
    """
    policies, default = find_trained_policies(players), load_preset()
    if not any(_find_rule_changes(policy.parameters, default, set_names) for policy in policies):
        return default
    first = policies[0]
    for policy in policies:
        for name, value, other in _find_rule_changes(
            first.parameters, policy.parameters, set_names
        ):
            raise SoccerError(
                f"The policies {first.name!r} and {policy.name!r} were trained under different "
                f"rules: {name} is {value:g} and {other:g}. Set preset to choose the rules."
            )
    warn_once(f"With no preset given, the rules are those of the policy {first.name!r}.")
    saved = first.parameters.to_flat_dict()
    return default.changed({key: saved[key] for key in saved if not key.startswith(LEARNER_RULES)})


def _find_rule_changes(old: Parameters, new: Parameters, ignored: Collection[str]) -> list[Any]:
    """Return (name, old value, new value) for each rule of play that differs."""
    before, after = old.to_flat_dict(), new.to_flat_dict()
    names = (name for name in after if not name.startswith(("start.", "shots.", *LEARNER_RULES)))
    return [(n, before[n], after[n]) for n in names if before[n] != after[n] and n not in ignored]
