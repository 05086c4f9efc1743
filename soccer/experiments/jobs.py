"""The units of work of an experiment. A job is picklable, so any worker can run it."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

from soccer.analysis.best_response import search_best_response
from soccer.engine.rng import derive_key
from soccer.engine.state import OUTCOMES
from soccer.errors import SoccerError, StrategyError
from soccer.experiments.plan import Cell, Plan
from soccer.files import compute_package_digest
from soccer.learning.trainer import Training, run_training
from soccer.players.models import ROLES, Policy
from soccer.simulation.evaluation import derive_test_key, run_episodes
from soccer.simulation.replay import Replay, find_replay
from soccer.simulation.setup import Setup
from soccer.simulation.simulator import Simulator
from soccer.user_code.source import Scope

# Job sizes never depend on the worker count, so a run can be resumed with any number of workers.
MAX_JOB_EPISODES, MAX_JOB_RUNS = 200_000, 20
MAX_REPLAYED_CELLS, MAX_REPLAYED_ARMS, MAX_REPLAY_FRAMES = 24, 60, 2_000
# An example replay is the first instructive one among this number of episodes with its outcome.
MAX_REPLAY_CANDIDATES, MIN_REPLAY_SECONDS = 20, 0.2
BEST_FOUND_FILE, POLICIES = "best-found.json", "policies"


class CellOutput(NamedTuple):
    """The output of one job for one cell. The result directory stores it as a part file."""

    counts: list[Any]  # By run, zone and outcome.
    curves: list[Any]  # By run, checkpoint and field, for the side that learns.
    replays: list[dict[str, Any]]
    data_files: dict[str, dict[str, str]]  # By the name of a function's copy, digests by path.


class Failure(NamedTuple):
    """An error of user code. The smallest one of a cell is reported, whichever job ends first."""

    run: int  # It is -1 in a search.
    message: str
    is_in_test: bool


class JobOutput(NamedTuple):
    """The outputs and failures of a job by cell index, and its policies by file name."""

    cells: dict[int, CellOutput]
    failures: dict[int, Failure]
    policies: dict[str, Policy]


@dataclass(frozen=True)
class Job:
    """A range of runs of one cell, or of several cells that share a training or a search."""

    cells: list[Cell]
    runs: range
    seed: int
    test_episodes: int
    policy_directory: str
    total_run_count: int = 1
    replayed_cells: frozenset[int] = frozenset()
    is_search: bool = False
    package_digest: str = field(default_factory=compute_package_digest)

    def get_part_name(self, cell: Cell) -> str:
        """Return the name of the part file of `cell`, which has a digest of all of its inputs."""
        inputs = cell.digest, self.seed, self.test_episodes, self.policy_directory, self.runs.stop
        digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]
        return f"{'search' if self.is_search else 'runs'}-{digest}-{self.runs.start}"

    def estimate_cost(self) -> tuple[bool, int]:
        """Return a sort key that ascends from fixed players to tables, tiles and searches."""
        learners = self.cells[0].learners.values()
        return self.is_search, max((learner.tilings for learner in learners), default=-1)

    def __call__(self, failed_runs: dict[int, int]) -> JobOutput:
        """Run each cell up to its first failure, or to its run in `failed_runs`.

        Threads share and update `failed_runs`, which has a failed run by cell index.
        """
        if (digest := compute_package_digest()) != self.package_digest:
            raise SoccerError(
                f"A worker has soccer-strategy {digest}, not {self.package_digest}. "
                "Install the same version on all workers."
            )
        outputs = {cell.index: CellOutput([], [], [], defaultdict(dict)) for cell in self.cells}
        policies: dict[str, Policy] = {}
        simulators: dict[int, Simulator] = {}
        failures: dict[int, Failure] = {}
        for run in self.runs:
            scope = curve = None
            order = -1 if self.is_search else run
            for cell in self.cells:
                if cell.index in failures or failed_runs.get(cell.index, order) < order:
                    continue
                has_user_code = any(function.source for function in cell.setup.get_functions())
                try:
                    stage = "the search" if self.is_search else f"the training of run {run}"
                    is_in_test = False
                    # A test must see the globals as training left them, not as another test did.
                    if scope is None or (scope.python_sources and has_user_code):
                        scope, curve = self._train_policies(cell, run, policies)
                    stage, is_in_test = f"the test of run {run}", not self.is_search
                    if cell.trained_setups or has_user_code or cell.index not in simulators:
                        simulators[cell.index] = self._build_simulator(cell, run, scope, policies)
                    self._run_test(cell, run, simulators[cell.index], outputs[cell.index])
                    outputs[cell.index].curves.extend([curve] if curve else [])
                except StrategyError as error:
                    # Other threads see it immediately, so they do not wait for the same timeout.
                    failed_runs[cell.index] = min(order, failed_runs.get(cell.index, order))
                    failures[cell.index] = Failure(order, f"In {stage}: {error}", is_in_test)
        for cell in self.cells:
            for source in cell.sources:
                outputs[cell.index].data_files[source.directory_name] |= source.data_files
        complete = {i: outputs[i] for i in outputs if len(outputs[i].counts) == len(self.runs)}
        return JobOutput(complete, failures, policies)

    def _train_policies(self, cell: Cell, run: int, policies: dict) -> tuple[Scope, Any]:
        """Add the policies of `run` to `policies`, and return its scope and learning curve."""
        scope = Scope()
        if self.is_search and BEST_FOUND_FILE not in policies:
            policies[BEST_FOUND_FILE] = search_best_response(cell.setup, seed=self.seed)
        if self.is_search or not cell.trained_setups:
            return scope, []

        def train_setup(setup: Setup, seed: int) -> Training:
            return run_training(setup, cell.episode_count, seed, run, self.total_run_count, scope)

        trainings = {}
        if cell.training:
            first = train_setup(cell.training, self.seed)
            trainings = {side.policy.role: side for side in (first, first.opponent) if side}
        primary_role = "keeper" if cell.attacker and cell.training else cell.learning_role
        if cell.attacker:  # It replaces a shooter from self-play, and has its own random streams.
            setup = (
                cell.setup.replace_player(trainings["keeper"].policy) if trainings else cell.setup
            )
            trainings["shooter"] = train_setup(setup, int(derive_key(self.seed, "attack")) >> 1)
        for role, side in trainings.items():
            policies[f"run-{run}{f'-{role}' * (role != primary_role)}.json"] = side.policy
        return scope, trainings[cell.learning_role].curve

    def _build_simulator(self, cell: Cell, run: int, scope: Scope, policies: dict) -> Simulator:
        """Return the simulator for the test of `run`, with `policies` for the sides that learn."""
        setup = cell.setup
        names = BEST_FOUND_FILE, f"run-{run}.json", *(f"run-{run}-{role}.json" for role in ROLES)
        for policy in filter(None, map(policies.get, names)):
            setup = setup.replace_player(policy)
        return Simulator(setup, scope)

    def _run_test(self, cell: Cell, run: int, simulator: Simulator, output: CellOutput) -> None:
        """Add the outcome counts of `run` to `output`, and for run 0 a replay of each outcome."""
        key = derive_test_key(self.seed, run)
        counts = run_episodes(simulator, key, self.test_episodes).counts
        if run == 0 and cell.index in self.replayed_cells:
            for outcome in compress(OUTCOMES, counts.sum(axis=0)):
                replay = _select_replay(simulator, key, outcome, self.test_episodes)
                if replay and len(replay.time) <= MAX_REPLAY_FRAMES:
                    output.replays.append(replay.model_dump())
        output.counts.append(counts)  # This is last, so that a failed test counts as incomplete.


def _select_replay(simulator: Simulator, key: Any, outcome: str, stop: int) -> Replay | None:
    """Return the most instructive of the first episodes with `outcome`, before the index `stop`."""
    replays, start = list[Replay](), 0
    for _ in range(MAX_REPLAY_CANDIDATES):
        if not (replay := find_replay(simulator, key, outcome, start, stop)):
            break
        if _score_replay(replay) == (True, MIN_REPLAY_SECONDS):
            return replay
        replays.append(replay)
        start = replay.episode + 1
    return max(replays, key=_score_replay, default=None)


def _score_replay(replay: Replay) -> tuple[bool, float]:
    """Return whether the last frame of `replay` matches its outcome, and its capped duration."""
    offset = replay.ball_x[-1] - replay.keeper_x[-1], replay.ball_y[-1] - replay.keeper_y[-1]
    is_clear = replay.outcome not in ("miss", "goal") or math.hypot(*offset) > replay.capture_radius
    return is_clear, min(replay.time[-1], MIN_REPLAY_SECONDS)


def generate_run_jobs(plan: Plan, cells: list[Cell], all_runs: range) -> Iterator[Job]:
    """Yield the jobs for `all_runs` of `cells`. Cells with the same training share a job."""
    groups = defaultdict[Any, list[Cell]](list)
    for cell in cells:
        key: Any = cell.training and (cell.training.digest, cell.learner.digest, cell.learning_role)
        if cell.attacker:
            key = key, cell.setup.digest, cell.attacker.digest
        groups[key or cell.index, cell.episode_count, cell.max_run_count].append(cell)
    replayed = _select_replayed_cells(plan)
    for group in groups.values():
        runs = all_runs[: group[0].max_run_count]
        episode_count = len(group[0].trained_setups) * group[0].episode_count
        episode_count += len(group) * plan.experiment.test_episodes
        size = max(1, min(MAX_JOB_EPISODES // episode_count, MAX_JOB_RUNS, len(runs) // 2))
        for start in range(0, len(runs), size):
            batch = runs[start : start + size]
            yield _build_job(plan, group, batch, total_run_count=len(runs), replayed_cells=replayed)


def _select_replayed_cells(plan: Plan) -> frozenset[int]:
    """Return the indices of evenly spaced cells, and of the first cell of each named arm."""
    first_cells: dict[str, int] = {}
    for cell in plan.cells if plan.arm_axis not in plan.numeric_axes else ():
        if cell.index not in plan.failures:
            first_cells.setdefault(cell.labels["arm"], cell.index)
    spaced_cells = range(0, len(plan.cells), math.ceil(len(plan.cells) / MAX_REPLAYED_CELLS))
    return frozenset(spaced_cells).union([*first_cells.values()][:MAX_REPLAYED_ARMS])


def build_search_jobs(plan: Plan, runs: range) -> list[Job]:
    """Return a job that searches for the best policy, for each distinct searchable setup."""
    groups = defaultdict(list)
    for cell in plan.cells:
        if plan.has_search and cell.is_searchable:
            groups[cell.setup.digest].append(cell)
    return [_build_job(plan, group, runs, is_search=True) for group in groups.values()]


def _build_job(plan: Plan, cells: list[Cell], runs: range, **fields: Any) -> Job:
    path = f"{POLICIES}/cell-{cells[0].index}" if cells[0].trained_setups else ""
    return Job(cells, runs, plan.experiment.seed, plan.experiment.test_episodes, path, **fields)
