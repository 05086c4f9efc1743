"""Worker processes, for jobs that threads would serialize on the GIL or on numba's compiler lock.

A library's process pool is not used, because its workers would outlive a command that is killed.
This module imports nothing slow, so that the workers can start before the rest is loaded.
"""

import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import cloudpickle

MAX_WORKER_COUNT = 3


class WorkerProcess:
    """A subprocess that preloads matplotlib, and exits when its stdin closes or a job fails."""

    def __init__(self) -> None:
        # The process lives for one report, so it needs no garbage collection.
        script = f"import gc; gc.disable(); from {__name__} import serve_jobs; serve_jobs()"
        # With -P, a user's file in the working directory cannot shadow a library.
        command = [sys.executable, "-P", "-c", script]
        paths = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
        env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        self._process: Any = Popen(command, env=env, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        self._lock = threading.Lock()

    def run_job[Result](self, job: Callable[[], Result]) -> Result | None:
        """Return the result of `job`, or None on failure. The caller reruns a failed job."""
        with self._lock, suppress(OSError, ValueError, EOFError, pickle.PickleError):
            self._process.stdin.write(cloudpickle.dumps(job))
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        return None

    def submit_job(self, job: Callable[[], object]) -> None:
        """Run `job` without blocking, and discard its result."""
        threading.Thread(target=self.run_job, args=(job,), daemon=True).start()

    def close(self) -> None:
        """Kill the subprocess, and close its pipes."""
        with suppress(OSError), self._process:
            self._process.kill()


@contextmanager
def start_workers(core_count: int) -> Iterator[list[WorkerProcess]]:
    """Yield up to `core_count` - 1 worker processes, and kill them on exit."""
    with ExitStack() as stack:
        workers = []
        with suppress(OSError):
            for _ in range(min(core_count - 1, MAX_WORKER_COUNT)):
                workers.append(stack.enter_context(closing(WorkerProcess())))
        yield workers


def serve_jobs() -> None:
    """Run the pickled jobs from stdin, and write their pickled results to stdout."""
    output, sys.stdout = sys.stdout.buffer, sys.stderr
    from soccer.figures import rendering, theme

    # The first figure loads the fonts and the backends.
    rendering.render_figure(theme.panels(size=(1, 1))[0], rendering.FORMATS)
    while True:
        job = pickle.load(sys.stdin.buffer)
        output.write(pickle.dumps(job()))
        output.flush()
