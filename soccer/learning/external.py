"""External learners: Python functions that train on a Gymnasium environment."""

import inspect
import re
from typing import Any

import numpy as np

from soccer.engine.rng import derive_key
from soccer.engine.view import View
from soccer.errors import SoccerError, StrategyError
from soccer.learning.tables import size_tables
from soccer.learning.vector_policy import build_vector_policy, compute_features, compute_key
from soccer.players.functions import Function
from soccer.players.models import Policy
from soccer.simulation.evaluation import Checkpoint, CurveEvaluator, split_at_checkpoints
from soccer.simulation.setup import Setup
from soccer.simulation.simulator import Simulator
from soccer.user_code.callbacks import format_location, wrap_error
from soccer.user_code.runtime import run_user_code, seed_global_generators
from soccer.user_code.source import Scope, Source

# An environment's observation space cannot grow, so its survey is longer than a table's.
ENV_SURVEY_EPISODE_COUNT = 20_000
# The environments are a higher layer, so they are created by id and not imported.
TRAINING_ENV_ID = "soccer.envs:soccer/Training-v0"


class ExternalPolicyState:
    """A state function whose state index is the action of an external `policy`.

    Stored pickles name this class and its attributes. `actions` is the number of actions, and
    `min_x` is the x in metres at which the observation's range starts.
    """

    min_x = 0.0  # For a pickle without this attribute.

    def __init__(self, policy: Any, actions: int, min_x: float) -> None:
        self.policy, self.actions, self.min_x = policy, actions, min_x

    def __call__(self, view: View) -> int:
        return _parse_action(self.policy(compute_features(self.min_x, view)), self.actions)


def _parse_action(value: Any, count: int) -> int:
    if np.size(value) != 1 or value not in range(count):
        raise SoccerError(
            f"a policy must return an action from 0 to {count - 1}, not {value!r:.60}"
        )
    return int(np.ravel(value)[0])


def build_policy(
    predict: Any, untrained: Policy, name: str, observation: str, action: str
) -> Policy:
    """Return the policy with one-hot Q-values that takes the action `predict(observation)`.

    `untrained` defines the states and the discrete actions, and `observation` and `action` are the
    types of the environment. `name` identifies the copy of `predict`.
    """
    actions, (state_count, action_count) = untrained.actions, untrained.q_values.shape
    assert untrained.parameters
    state_function: Any = ExternalPolicyState(predict, action_count, untrained.parameters.min_x)
    if action == "continuous":
        state_function, actions = build_vector_policy(predict, untrained, observation)
    one_hot = np.eye(len(actions), dtype=int)
    if (observation, action) == ("zone", "discrete"):
        q = one_hot[[_parse_action(predict(state), action_count) for state in range(state_count)]]
        return untrained.replace_tables(q, q)
    name = re.sub(r"\W", "_", f"{name}_policy", flags=re.ASCII)
    source = Source(name, in_memory_object=state_function, is_generated=True)
    # `policy(view)` identifies a policy by its tables and names, and these tables are all equal.
    unique_name = f"{name}_{compute_key(state_function):x}"
    state = Function(job="state", name=unique_name, function=name, parameters={}, source=source)
    return untrained.replace_tables(one_hot, one_hot, state=state, actions=actions)


def train_external(
    setup: Setup, episodes: int, seed: int, run: int, scope: Scope, evaluator: CurveEvaluator
) -> tuple[Policy, list[Checkpoint], list[tuple[float, float]]]:
    """Run the external learner of `setup`, and return its last policy, its curve and intervals.

    The learner returns one policy, or yields one for each point of the curve.
    """
    assert setup.learner and setup.learner.outside and setup.learner.outside.source
    function, source = setup.learner.outside, setup.learner.outside.source
    observation, role = setup.learner.observation, setup.learning_policy.role
    types = {"observation": observation, "action": setup.learner.action}
    setup = size_tables(setup, scope, ENV_SURVEY_EPISODE_COUNT) if observation == "zone" else setup
    instance = function.bind_parameters(scope.get_instance(source))
    key = derive_key(seed, "train", run)
    env = _create_env(setup=setup, episodes=episodes, key=key, scope=scope, **types)
    learner_seed = int(derive_key(seed, "explore", run)) % 2**31
    estimates = {}  # The success rate and its interval, by the number of episodes trained.

    def evaluate_policy(policy: Policy, is_final: bool = False) -> None:
        test = evaluator.run_test(Simulator(setup.replace_player(policy), scope), is_final)
        estimates[len(env.successes)] = test.success_rate(role), test.get_success_interval(role)

    def run_learner() -> Policy | None:
        result, policy = instance(env, episodes, learner_seed), None
        for predict in result if inspect.isgenerator(result) else [result]:
            if not callable(predict):
                raise StrategyError(
                    f"{format_location(function)} must return a function from an observation to "
                    f"an action, not {predict!r:.60}."
                )
            policy = build_policy(predict, setup.learning_policy, function.function, **types)
            evaluate_policy(policy)
        if policy and evaluator.min_final_size:  # A generator does not identify its last item.
            evaluate_policy(policy, is_final=True)
        return policy

    with seed_global_generators(learner_seed):
        try:
            policy = run_user_code(source, 0, run_learner)
        except StrategyError:
            raise
        except (Exception, SystemExit) as error:
            raise wrap_error(function, error) from error
    if not estimates:
        raise StrategyError(f"{format_location(function)} must yield a policy, but yielded none.")
    curve, intervals = [], []
    for start, stop in split_at_checkpoints(episodes):
        latest_count = max((count for count in estimates if count <= stop), default=-1)
        success_rate, interval = estimates.get(latest_count, (np.nan, (np.nan, np.nan)))
        training_rate = float(np.mean(env.successes[start:stop] or np.nan))
        curve.append(Checkpoint(stop, success_rate, training_rate, np.nan))
        intervals.append(interval)
    if policy.state is not setup.learning_policy.state:
        policy = policy.model_copy(update={"state": policy.state.detach_source()})
    return policy, curve, intervals


def _create_env(**options: Any) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise SoccerError("learner.outside requires Gymnasium: pip install gymnasium") from None
    return gymnasium.make(TRAINING_ENV_ID, disable_env_checker=True, **options).unwrapped
