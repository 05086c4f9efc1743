"""Compare the CPU time of each wait with that of another checkout, and measure the sensors' cost.

Each sample is a new process. The checkouts alternate, and have separate compile caches.
"""

import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import peers
from timing import measure_cpu_time, print_header, print_row

import soccer

CHECKOUT = Path(soccer.__file__).parents[1]
FIRST_USE = """
import gymnasium, soccer, soccer.envs
soccer.evaluate("near", "sway")
soccer.train("shooter", "sway")
env = gymnasium.make("soccer/Shooter-v0")
env.reset(seed=0)
env.step(0)
"""
# It prints the CPU seconds of `run(size)`, after a small call has loaded or compiled the code.
TIMED_CALL = """
import soccer, time
{setup}
run(100)
start_time = time.process_time()
run({size})
print(time.process_time() - start_time)
"""
TILES = 'run = lambda size: soccer.train("shooter", "sway", "tiles", size)'
PYTHON_KEEPER = """
class Keeper:  # A callable instance is never compiled.
    def __call__(self, view):
        goal_line, post, velocity = view.pitch.half_length, view.pitch.post, view.ball_velocity
        slope = velocity.y / velocity.x if velocity.x > 0 else 0.0
        return goal_line, max(-post, min(post, view.ball.y + slope * (goal_line - view.ball.x)))
run = lambda size: soccer.evaluate("near", Keeper(), size)
"""
TEXTBOOK_SIZES = (8, 5_000_000), (1, 100_000_000)  # Runs, and episodes in each.
# It compiles the engine for one setup without a long training. Version 0.2 names it `LONG_RUN`.
SPECIALIZE = """
import importlib, soccer
trainer = importlib.import_module(soccer.train.__module__)
trainer.MIN_SPECIALIZED_EPISODES = trainer.LONG_RUN = 1
soccer.train("shooter", "{keeper}", "textbook", 1_000)
"""


def run_process(checkout: Path, cache: Path, arguments: list[str]) -> tuple[float, str]:
    """Return the CPU seconds, with subprocesses, and the output of Python in an empty directory."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "NUMBA_CACHE_DIR": str(cache)}
    start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with tempfile.TemporaryDirectory() as directory:
        process = subprocess.run(
            [sys.executable, *arguments], cwd=directory, env=environment, capture_output=True
        )
    if process.returncode:
        sys.exit(f"{arguments} failed in {checkout}:\n{process.stderr.decode()}")
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds
    return seconds, process.stdout.decode()


def compare_checkouts(directory: Path, baseline: Path, scale: float = 1) -> None:
    """Print the CPU seconds of this checkout and of `baseline`.

    `scale` multiplies the episode and resample counts, except those of first use and the thesis.
    """
    if not (baseline / "soccer" / "__init__.py").is_file():
        sys.exit(f"The baseline must be a checkout of soccer-strategy, not {baseline}.")
    print_header("work", "baseline, CPU s", "this checkout, CPU s", "ratio")
    checkouts = {"baseline": baseline.resolve(), "current": CHECKOUT}

    def run_both(arguments: list[str], cache: str = "thesis") -> list[tuple[float, str]]:
        pairs = checkouts.items()
        return [run_process(path, directory / cache / name, arguments) for name, path in pairs]

    def print_ratio(work: str, old_seconds: float, seconds: float) -> None:
        print_row(work, f"{old_seconds:.2f}", f"{seconds:.2f}", f"{seconds / old_seconds:.2f}")

    def compare_command(work: str, command: str) -> None:
        print_ratio(work, *(seconds for seconds, _ in run_both(["-m", "soccer", *command.split()])))

    samples = run_both(["-c", FIRST_USE], cache="first-use")
    print_ratio("first `evaluate`, `train` and environment", *(seconds for seconds, _ in samples))
    compare_command("`soccer thesis`, first", "thesis")
    compare_command("`soccer thesis`, later", "thesis")
    for work, setup, size in (
        ("`tiles` training", TILES, 1_000_000),
        ("a keeper that runs as Python", PYTHON_KEEPER, 50_000),
    ):
        script = TIMED_CALL.format(setup=setup, size=(episode_count := round(size * scale)))
        samples = run_both(["-c", script])
        print_ratio(f"{work}, {episode_count:,} episodes", *(float(text) for _, text in samples))
    fit = f"shots fit {soccer.RECORDED_SHOTS} --out fit.toml --resamples"
    tune = "tune --keeper guard --vary guard.depth=0:16 --episodes"
    for work, command, warm_up_size, size in (
        ("`soccer exploit`", "exploit --keeper charge --episodes", 100, 100_000),
        ("`soccer tune`", tune, 100, 20_000),
        ("`soccer shots fit`, 4,000 shots", fit, 2, 30),
    ):
        run_both(["-m", "soccer", *command.split(), str(warm_up_size)])
        compare_command(work, f"{command} {max(round(size * scale), warm_up_size)}")

    print_header("`textbook`", "baseline, times as fast as C", "this checkout")
    program = peers.compile_c_baseline(directory)
    for keeper, (run_count, size) in product(("sway", "intercept"), TEXTBOOK_SIZES):
        command = f"-m soccer train shooter --against {keeper} --learner textbook --json --runs"
        arguments = [*command.split(), str(run_count), "--episodes", str(round(size * scale))]
        run_both(["-c", SPECIALIZE.format(keeper=keeper)])
        c_rate = peers.measure_c_episode_rate(program, keeper, round(5_000_000 * scale))
        rates = [run_count * size * scale / seconds for seconds, _ in run_both(arguments)]
        work = f"against `{keeper}`, {run_count} x {round(size * scale):,} episodes"
        print_row(work, *(f"{rate / c_rate:.2f}" for rate in rates))


def compare_sensors(scale: float = 1) -> None:
    """Print the CPU time of an episode with sensor noise and delay, relative to one without.

    The errors are too small to change what a player does, so the episodes are the same work.
    """
    print_header("work", "no sensor error, ns", "the keeper's", "both sides'")
    errors = {"sensor_noise": 1e-11, "sensor_delay": 1e-7}
    all_settings = [
        {f"{role}.{name}": value for role in roles for name, value in errors.items()}
        for roles in ((), ("keeper",), ("keeper", "shooter"))
    ]
    episode_count = round(200_000 * scale)
    calls = {
        f"`evaluate`, `near` against `{keeper}`": partial(soccer.evaluate, "near", keeper)
        for keeper in ("sway", "intercept", "charge", "sweeper")
    } | {
        f"`textbook` against `{keeper}`": partial(soccer.train, "shooter", keeper, "textbook")
        for keeper in ("sway", "intercept")
    }
    for work, call in calls.items():
        runs = [partial(call, episode_count, settings=settings) for settings in all_settings]
        samples = [[measure_cpu_time(run) for run in runs] for _ in range(4)]
        seconds, *others = map(min, zip(*samples, strict=True))
        ratios = (f"{other / seconds:.2f}" for other in others)
        print_row(work, f"{seconds / episode_count * 1e9:.0f}", *ratios)
