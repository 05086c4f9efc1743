"""Timing of function calls and commands, and Markdown table output."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable


def measure_cpu_time(function: Callable[[], object]) -> float:
    """Return the CPU seconds of one call of `function`."""
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def measure_command_time(command: str, cold_cache: bool = False) -> float:
    """Return the wall-clock seconds of `soccer COMMAND` in a new process and an empty directory.

    With `cold_cache`, the process starts with an empty compile cache.
    """
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | ({"NUMBA_CACHE_DIR": directory} if cold_cache else {})
        arguments = [sys.executable, "-m", "soccer", *command.split()]
        start_time = time.perf_counter()
        subprocess.run(arguments, cwd=directory, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start_time


def print_row(name: str, *cells: str) -> None:
    print("| " + " | ".join((name, *cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))
