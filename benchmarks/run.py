"""Measure every speed figure in docs/code.md, and print them as its tables.

    python benchmarks/run.py [ratios] [calls] [commands] [sensors] [checkout] [--baseline PATH]

`checkout` compares CPU times with those of the checkout at PATH, and is omitted without one.
The script requires the `gym` extra and a C compiler, and `ratios` also `pip install jax`.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import environments
import gymnasium
import pandas as pd
import peers
from checkouts import compare_checkouts, compare_sensors
from timing import measure_command_time, measure_cpu_time, print_header, print_row

import soccer
from soccer import figures


def intercept_ball(view):
    goal_line, post, velocity = view.pitch.half_length, view.pitch.post, view.ball_velocity
    slope = velocity.y / velocity.x if velocity.x > 0 else 0.0
    return goal_line, max(-post, min(post, view.ball.y + slope * (goal_line - view.ball.x)))


def update_q_value(agent, step):
    s, a, r, discount, next_s = step
    agent.q[s, a] += agent.alpha * (r + discount * agent.q[next_s].max() - agent.q[s, a])


def compute_zone_index(view):
    return 7 * min(int(view.ball.x / 7.5), 6) + min(int((view.ball.y + 34) * (7 / 68)), 6)


def compute_reward(before, after, outcome):
    return outcome.success - outcome.failure


def benchmark_ratios(directory: Path) -> None:
    print_header("workload", "rate", "baseline", "baseline rate", "ratio")

    def print_comparison(workload: str, rate: float, baseline: str, baseline_rate: float) -> None:
        formatted_rates = [f"{value / 1e6:.3g} M/s" for value in (rate, baseline_rate)]
        ratio = f"{rate / baseline_rate:,.{2 if rate < 10 * baseline_rate else 0}f}x"
        print_row(workload, formatted_rates[0], baseline, formatted_rates[1], ratio)

    program, episodes = peers.compile_c_baseline(directory), 100_000_000
    for keeper in ("sway", "intercept"):
        command = f"train shooter --against {keeper} --learner textbook --runs 1 --workers 1 --json"
        measure_command_time(f"{command} --episodes {episodes}")  # This fills the compile cache.
        samples = [
            (
                episodes / measure_command_time(f"{command} --episodes {episodes}"),
                peers.measure_c_episode_rate(program, keeper, episodes),
            )
            for _ in range(3)
        ]
        rate, baseline_rate = map(median, zip(*samples, strict=True))
        print_comparison(f"`soccer train` against `{keeper}`, episodes", rate, "C", baseline_rate)

    task, update_counts = soccer.Task.from_gymnasium(gymnasium.make(peers.FROZEN_LAKE_ID)), []
    soccer.solve(task)
    runs = (soccer.solve(task, episodes=20_000, run=run).visits.sum() for run in range(64))
    seconds = measure_cpu_time(lambda: update_counts.extend(runs))
    workload, rate = "FrozenLake 8x8, updates", sum(update_counts) / seconds
    print_comparison(workload, rate, "JAX, 1,024 seeds", peers.measure_jax_update_rate())
    print_comparison(workload, rate, "Python and Gymnasium", peers.measure_python_update_rate())

    def measure_training_rate(keeper: object = "intercept", **settings: object) -> float:
        train = partial(soccer.train, "shooter", keeper, "textbook", 2_000_000, settings=settings)
        return 2_000_000 / min(measure_cpu_time(train) for _ in range(3))

    setting_names = {
        "`intercept`": "keeper",
        "Q-learning": "learner.update",
        "zones": "state",
        "reward": "reward",
    }
    functions = (intercept_ball, update_q_value, compute_zone_index, compute_reward)
    for (name, key), function in zip(setting_names.items(), functions, strict=True):
        rate, baseline_rate = measure_training_rate(**{key: function}), measure_training_rate()
        print_comparison(f"a user's {name}, episodes", rate, "the built-in", baseline_rate)

    class CountingKeeper:
        call_count = 0

        def __call__(self, view: soccer.View) -> tuple[float, float]:
            self.call_count += 1
            return intercept_ball(view)

    evaluate_python, evaluate_compiled = (
        partial(soccer.evaluate, "near", keeper) for keeper in (CountingKeeper(), intercept_ball)
    )
    evaluate_compiled()
    python_seconds, compiled_seconds = map(measure_cpu_time, (evaluate_python, evaluate_compiled))
    call_count = evaluate_python.args[1].call_count
    rate, baseline_rate = call_count / python_seconds, call_count / compiled_seconds
    print_comparison("a keeper that runs as Python, calls", rate, "compiled", baseline_rate)

    command = "train shooter --against charge --episodes 2000000 --runs 24 --json --workers"
    parallel_rate, serial_rate = (
        48e6 / measure_command_time(f"{command} {workers}") for workers in (2, 1)
    )
    print_comparison("two workers, episodes", parallel_rate, "one worker", serial_rate)

    for name in ("soccer/Shooter-v0", "soccer/Keeper-v0"):
        native, sync = (
            environments.measure_vector_env(1_024, is_native, name) for is_native in (True, False)
        )
        print_comparison(f"1,024 copies of `{name}`, steps", native, "`SyncVectorEnv`", sync)


def benchmark_calls(directory: Path) -> None:
    print_header("call", "small", "CPU s", "large", "CPU s")

    def benchmark_sizes(
        name: str, function: Callable, unit: str, small_size: int, large_size: int
    ) -> None:
        function(small_size)  # `benchmark_commands` times compilation and imports.
        cells = [
            (f"{size:,} {unit}", f"{measure_cpu_time(partial(function, size)):.3f}")
            for size in (small_size, large_size)
        ]
        print_row(name, *cells[0], *cells[1])

    def benchmark_training(
        role: str, against: object, learner: str = "default", **keywords: object
    ) -> None:
        name = f"train {role}, `{learner}`, against `{getattr(against, '__name__', against)}`"
        train = partial(soccer.train, role, against, learner, **keywords)
        benchmark_sizes(
            ", ".join([name, *map(str, keywords.values())]), train, "episodes", 10_000, 1_000_000
        )

    for learner in ("textbook", "tiles", "sarsa", "expected_sarsa", "double_q", "softmax"):
        benchmark_training("shooter", "sway", learner)
    for keeper in ("sway", "intercept", intercept_ball, "charge", "random", "goalie"):
        benchmark_training("shooter", keeper)
    for shooter in ("near", "random"):
        benchmark_training("keeper", shooter)
    benchmark_training("shooter", "goalie", preset="robocup2d")
    benchmark_training("keeper", "near", preset="vsss")
    benchmark_training("shooter", "charge", settings={"zones": "polar 30x30", "shooter.aims": 9})
    benchmark_sizes(
        "evaluate", partial(soccer.evaluate, "near", "charge"), "episodes", 1_000, 1_000_000
    )
    benchmark_sizes(
        "best_found", partial(soccer.best_found, "shooter", "sway"), "episodes", 10**4, 10**5
    )
    benchmark_sizes("equilibrium", soccer.equilibrium, "episodes", 10_000, 100_000)
    benchmark_sizes("exploit", partial(soccer.exploit, "charge"), "episodes", 10**4, 10**5)
    benchmark_sizes("replay", partial(soccer.replay, "near", "charge"), "episodes in", 0, 10**9)

    def run_sweep(cell_count: int) -> None:
        vary = {"keeper.speed": [4 + cell / 20 for cell in range(cell_count)]}
        soccer.run(
            soccer.Experiment(vary=vary, episodes=20_000, best_found=False),
            directory / str(cell_count),
        )

    benchmark_sizes("run, 30 runs of 20,000 episodes", run_sweep, "cells", 4, 100)
    benchmark_sizes(
        "write_report", lambda size: soccer.write_report(directory / str(size)), "cells", 4, 100
    )

    def save_zone_map(column_count: int) -> None:
        rules = soccer.load_preset().changed({"zones": f"{column_count}x{column_count}"})
        figures.save(figures.zone_values(range(column_count**2), rules), directory / "zones.png")

    benchmark_sizes("a zone map as PNG", save_zone_map, "columns", 7, 100)
    recorded = pd.read_csv(soccer.RECORDED_SHOTS)
    for row_count in (400, 4_000, 100_000):
        sample = recorded.sample(row_count, replace=row_count > 4_000, random_state=0)
        sample.to_csv(directory / f"{row_count}.csv")
    benchmark_sizes(
        "predict_shots",
        lambda size: soccer.predict_shots(directory / f"{size}.csv"),
        "rows",
        400,
        10**5,
    )
    benchmark_sizes(
        "fit_shots", lambda size: soccer.fit_shots(directory / f"{size}.csv"), "rows", 400, 4_000
    )

    print_header("environment", "steps per second")
    print_row("single", f"{environments.measure_single_env():,.0f}")
    print_row("PettingZoo", f"{environments.measure_parallel_env():,.0f}")
    for env_count in (16, 16_384):
        step_rate = environments.measure_vector_env(env_count)
        print_row(f"vector, {env_count:,} sub-environments", f"{step_rate:,.0f}")


def benchmark_commands(directory: Path) -> None:
    print_header("command", "first use, s", "later, s")
    shots = soccer.RECORDED_SHOTS
    for command in (
        "--help",
        "evaluate --shooter near --keeper sway --json",
        "evaluate --shooter near --keeper sway",
        "replay --shooter near --keeper charge",
        "replay --shooter near --keeper charge --out replay.gif",
        "train shooter --against sway",
        "thesis",
        "exploit --keeper charge",
        "run --shooter near --vary keeper=sway,intercept,charge",
        f"shots predict {shots} --json",
        f"shots fit {shots} --out fitted.toml",
    ):
        cold_seconds = measure_command_time(command, cold_cache=True)
        warm_seconds = min(measure_command_time(command) for _ in range(2))
        label = f"`soccer {command.replace(str(shots), 'shots.csv')}`"
        print_row(label, f"{cold_seconds:.1f}", f"{warm_seconds:.1f}")
    command = "run --vary keeper.speed=3:12:10 --vary keeper.turn_time=0:0.9:10 --episodes 20000"
    print_row(f"`soccer {command}`", "", f"{measure_command_time(command):.1f}")


def main() -> None:
    benchmarks = {
        "ratios": benchmark_ratios,
        "calls": benchmark_calls,
        "commands": benchmark_commands,
        "sensors": lambda _: compare_sensors(options.scale),
        "checkout": lambda path: compare_checkouts(path, options.baseline, options.scale),
    }
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", choices=benchmarks)
    parser.add_argument("--baseline", type=Path, help="the root directory of another checkout")
    parser.add_argument("--scale", type=float, default=1, help="of `sensors` and `checkout` sizes")
    options = parser.parse_args()
    if "checkout" in options.names and not options.baseline:
        parser.error("checkout requires --baseline PATH")
    for name in options.names or [n for n in benchmarks if options.baseline or n != "checkout"]:
        with tempfile.TemporaryDirectory() as directory:
            benchmarks[name](Path(directory))


if __name__ == "__main__":
    main()
