"""Print each learner's success rate and 95% margin, as the table in docs/learning.md.

python benchmarks/learner_check.py
"""

import tempfile

from pandas import DataFrame, concat
from timing import print_header, print_row

import soccer

RUN_COUNT, SEED = 20, 3
# The results of `textbook` vary by several points between runs, so the tables get more runs.
TABULAR_RUN_COUNT = 200
BEST_TEST_EPISODE_COUNT = 1_000_000
LEARNERS = ("textbook", "default", "tiles")
OPPONENTS = {
    "shooter": ("sway", "intercept", "charge", "random"),
    "keeper": ("near", "random"),
}
FIXED_PLAYERS = {
    "shooter": ("near", "random", "left", "centre", "right"),
    "keeper": ("sway", "intercept", "charge", "random"),
}


def run_arms(role: str, opponent: str, arms: dict[str, dict], run_count: int) -> DataFrame:
    """Return the summary of `arms`, which maps each arm's name to its case."""
    cases = [{"arm": name} | case for name, case in arms.items()]
    players = {"keeper" if role == "shooter" else "shooter": opponent}
    experiment = soccer.Experiment(
        cases=cases, runs=run_count, seed=SEED, score=role, best_found=False, **players
    )
    with tempfile.TemporaryDirectory() as directory:
        return soccer.run(experiment, directory).summary.set_index("arm")


def format_rate(rate: float, low: float, high: float) -> str:
    """Return `rate` and half the width of its interval, in percent and at least 0.1."""
    return f"{100 * rate:.1f} ± {max(50 * (high - low), 0.1):.1f}"


def measure_row(role: str, opponent: str) -> list[str]:
    """Return the rates of the best fixed player, of each learner and of the best zone policy."""
    fixed = {name: {role: name} for name in FIXED_PLAYERS[role]}
    tabular = {name: {role: "learned", "learner": name} for name in LEARNERS}
    tiles = {"tiles": tabular.pop("tiles")}
    summaries = (
        run_arms(role, opponent, fixed, RUN_COUNT).nlargest(1, "success_rate"),
        run_arms(role, opponent, tabular, TABULAR_RUN_COUNT),
        run_arms(role, opponent, tiles, RUN_COUNT),
    )
    rates = concat(summaries)[["success_rate", "low", "high"]].to_numpy().tolist()
    players = {"shooter": opponent, "keeper": opponent}
    players[role] = soccer.best_found(role, opponent, seed=SEED)
    test = soccer.evaluate(**players, episodes=BEST_TEST_EPISODE_COUNT, seed=SEED)
    rates.append([test.success_rate(role), *test.get_success_interval(role)])
    return [format_rate(*values) for values in rates]


if __name__ == "__main__":
    print_header(
        "learner and opponent",
        "best fixed",
        *(f"`{name}`" for name in LEARNERS),
        "best zone policy",
    )
    for role, opponents in OPPONENTS.items():
        for opponent in opponents:
            print_row(f"{role} against `{opponent}`", *measure_row(role, opponent))
