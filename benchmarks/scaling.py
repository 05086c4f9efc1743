"""Measure the CPU time and peak memory of each feature, at its typical size and at ten times it.

    python benchmarks/scaling.py [NAME ...]

Each measurement covers a new process with a warm compile cache, so the first row is the start-up
cost. The script requires Linux or macOS.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import print_header, print_row

import soccer

LOG_PATH = Path(__file__).resolve().parents[1] / "scenarios/logs/duels.rcg.gz"
# These values are held out from the tuning of all learners and keepers.
KEEPER = "guard(depth=7)"
RULES = {"keeper.speed": 5.3, "shooter.kick_noise": 3.1}


def train_shooter(learner: object, episodes: int, settings: dict | None = None) -> None:
    soccer.train("shooter", KEEPER, learner, episodes, settings=RULES | (settings or {}))


def train_default(episodes: int) -> None:
    train_shooter("default", episodes)


def train_tiles(episodes: int) -> None:
    train_shooter("tiles", episodes)


def train_with_actions(count: int) -> None:
    angles = [2 * step - count / 2 for step in range(count // 2)]
    train_shooter("tiles", 500_000, {"shooter.aims": count // 2, "shooter.dribble_angles": angles})


def compute_stripe_state(view, count=1):
    return int(1000 * (view.ball.x + view.ball.y + 100)) % count


def train_with_states(count: int) -> None:
    train_shooter(
        "default", 500_000, {"state": compute_stripe_state, "compute_stripe_state.count": count}
    )


class PythonUpdate:
    """A Q-learning update that runs as Python, since callable instances are never compiled."""

    def __call__(self, agent, step):
        s, a, r, discount, next_s = step
        agent.q[s, a] += agent.alpha * (r + discount * agent.q[next_s].max() - agent.q[s, a])


def train_with_python_update(episodes: int) -> None:
    train_shooter("textbook", episodes, {"learner.update": PythonUpdate()})


def train_self_play(episodes: int) -> None:
    soccer.train("shooter", "learned", "tiles", episodes, settings=RULES)


def exploit_keeper(episodes: int) -> None:
    soccer.exploit(KEEPER, episodes, settings=RULES)


def tune_keeper(candidates: int) -> None:
    vary = {"guard.depth": (0.5, 15.5)}
    soccer.tune(keeper="guard", vary=vary, candidates=candidates, settings=RULES)


def extract_long_log(copy_count: int) -> None:
    Path("long.rcg.gz").write_bytes(
        LOG_PATH.read_bytes() * copy_count
    )  # Gzip files can be concatenated.
    soccer.extract_shots("long.rcg.gz")


def extract_many_logs(count: int) -> None:
    for index in range(count):
        Path(f"{index}.rcg.gz").write_bytes(LOG_PATH.read_bytes())
    soccer.extract_shots(".")


def train_with_inertia(episodes: int) -> None:
    soccer.train("shooter", "charge", episodes=episodes, preset="vsss")


def run_experiment(runs: int) -> None:
    vary = {"learner": ["default", "tiles"]}
    results = soccer.run(soccer.Experiment(keeper=KEEPER, vary=vary, runs=runs, settings=RULES))
    soccer.write_report(results)


BENCHMARKS = {
    "start_up": (train_default, "starting up, and training", 100, "episodes"),
    "tiles": (train_tiles, "`tiles`", 500_000, "episodes"),
    "actions": (train_with_actions, "`tiles`, 500,000 episodes", 6, "actions"),
    "states": (train_with_states, "a user's state function, 500,000 episodes", 10_000, "states"),
    "python_update": (
        train_with_python_update,
        "a user's update that runs as Python",
        50_000,
        "episodes",
    ),
    "both_sides": (train_self_play, "both sides learning with `tiles`", 500_000, "episodes"),
    "exploit": (exploit_keeper, "`exploit`", 100_000, "episodes"),
    "tune": (tune_keeper, "`tune`", 100, "candidates"),
    "log_size": (extract_long_log, "`extract_shots`, one log", 2, "× 13 MB"),
    "logs": (extract_many_logs, "`extract_shots`, 13 MB each", 4, "logs"),
    "mass": (train_with_inertia, "a keeper with mass (`vsss`)", 500_000, "episodes"),
    "experiment": (run_experiment, "an experiment with a `tiles` arm, and its report", 30, "runs"),
}


def measure_usage(name: str, size: int) -> tuple[str, str]:
    """Return the CPU seconds and peak megabytes of the benchmark `name`, run in a new process."""
    arguments = [sys.executable, Path(__file__).resolve(), "--one", name, str(size)]
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen(arguments, cwd=directory, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            output.seek(0)
            sys.exit(output.read())
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{usage.ru_utime + usage.ru_stime:.1f}", f"{peak_bytes / 1e6:.0f}"


def main(names: list[str]) -> None:
    print_header("workload", "typical size", "CPU s", "MB", "ten times", "CPU s", "MB")
    for name, (_, title, size, unit) in BENCHMARKS.items():
        if name in names or not names:
            measure_usage(name, size)  # This fills the compile cache.
            base_usage, scaled_usage = measure_usage(name, size), measure_usage(name, 10 * size)
            print_row(
                title, f"{size:,} {unit}", *base_usage, f"{10 * size:,} {unit}", *scaled_usage
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        BENCHMARKS[sys.argv[2]][0](int(sys.argv[3]))
    else:
        main(sys.argv[1:])
