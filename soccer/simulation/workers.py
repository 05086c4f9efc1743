"""Running jobs on threads or a Dask cluster, in batches that Ctrl-C can interrupt."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from queue import Empty, SimpleQueue
from typing import Any

from soccer import limits
from soccer.errors import SoccerError, require_count

type Jobs[Result] = Sequence[Callable[[], Result]]
type Completions[Result] = Generator[tuple[int, Result]]
CONNECT_TIMEOUT_SECONDS = 10
# Compiled code cannot be interrupted, so it is entered in batches of about this duration.
BATCH_SECONDS = 0.05
FIRST_BATCH_SIZE = 2_000
_thread_state = threading.local()


class JobCancelled(Exception):
    """Raised in a worker thread whose job is no longer needed."""


def run_interruptibly[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`, which runs on another thread while the main one waits.

    Only the main thread receives SIGINT, so it must stay responsive while numba compiles.
    """
    if threading.current_thread() is not threading.main_thread():
        return function()
    future: Future[Result] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run_function, daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(0.1)  # On Windows, a wait without a timeout cannot be interrupted.
    return future.result()


def generate_batches(start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Yield ranges from `start` to `stop`, sized to take about `BATCH_SECONDS` each."""
    size = FIRST_BATCH_SIZE
    while start < stop:
        if (event := getattr(_thread_state, "event", None)) and event.is_set():
            raise JobCancelled
        end, start_time = min(start + size, stop), time.perf_counter()
        yield start, end
        growth = BATCH_SECONDS / max(time.perf_counter() - start_time, 1e-6)
        start, size = end, max(1, int(size * min(growth, 16)))


class Workers:
    """A pool of `count` threads, or the Dask cluster at the address `scheduler`.

    Threads need no start-up time or `__main__` guard, and none outlives the process.
    """

    def __init__(self, count: int | None = None, scheduler: str | None = None) -> None:
        from joblib import cpu_count  # Deferred: `soccer --help` imports this module.

        self.scheduler = scheduler
        if count is not None:
            require_count("workers", count, limits.MAX_WORKERS)
        self.count = count or cpu_count()
        if scheduler is not None:
            if count is not None:
                raise SoccerError(f"workers has no effect with scheduler={scheduler!r}.")
            with _silence_client_logs():
                self._connect_client().close()

    def run_as_completed[Result](self, jobs: Jobs[Result]) -> Completions[Result]:
        """Yield each job's index and result as it completes. `close` cancels the rest."""
        return self._run_on_threads(jobs) if self.scheduler is None else self._run_on_cluster(jobs)

    def run_in_order[Result](self, jobs: Jobs[Result]) -> list[Result]:
        """Return the results of `jobs`, in their order."""
        results = dict(self.run_as_completed(jobs))
        return [results[index] for index in range(len(jobs))]

    def _run_on_threads[Result](self, jobs: Jobs[Result]) -> Completions[Result]:
        # Not a library's pool: `concurrent.futures` joins its threads at exit, and the pool of
        # `multiprocessing`, which joblib uses, leaks semaphores on Ctrl-C.
        cancellation, pending = threading.Event(), enumerate(jobs)
        finished: SimpleQueue[Any] = SimpleQueue()

        def run_pending_jobs() -> None:
            try:
                for index, job in takewhile(lambda _: not cancellation.is_set(), pending):
                    finished.put(_run_job(index, job, cancellation))
            except BaseException as error:
                finished.put(error)

        try:
            for _ in range(min(self.count, remaining_count := len(jobs))):
                threading.Thread(target=run_pending_jobs, daemon=True).start()
            while remaining_count:
                try:  # On Windows, a wait without a timeout cannot be interrupted.
                    result = finished.get(timeout=0.1)
                except Empty:
                    continue
                if isinstance(result, BaseException):
                    raise result
                remaining_count -= 1
                yield result
        finally:
            cancellation.set()

    def _run_on_cluster[Result](self, jobs: Jobs[Result]) -> Completions[Result]:
        # Not joblib's Dask backend: that waits for ever for a job whose workers all died, and
        # plays on this machine if the cluster has one thread.
        with _silence_client_logs(), self._connect_client() as client:
            from distributed import KilledWorker

            # Nor `as_completed`: a job submitted just after the scheduler died never completes.
            finished: SimpleQueue[Any] = SimpleQueue()
            pending = set()
            try:
                for index, job in enumerate(jobs):
                    pending.add(future := client.submit(_run_job, index, job, None, pure=False))
                    future.add_done_callback(finished.put)
                while pending:
                    if client.status != "running":
                        raise CancelledError
                    try:
                        pending.remove(future := finished.get(timeout=0.2))
                    except Empty:
                        continue
                    yield future.result()
            except Exception as error:
                # With the scheduler gone, even `submit` fails, and with a bare Exception.
                is_lost = client.status != "running" or isinstance(error, CancelledError)
                if not (is_lost or isinstance(error, KilledWorker | OSError)):
                    raise
                cause = f"the scheduler at {self.scheduler} was lost" if is_lost else error
                raise SoccerError(
                    f"The cluster failed: {str(cause).rstrip('.')}. "
                    "Finished jobs are kept; run it again to resume."
                ) from None

    def _connect_client(self) -> Any:
        try:
            from distributed import Client
        except ImportError:
            raise SoccerError(
                'scheduler requires Dask. In your clone of soccer-strategy: pip install ".[dask]"'
            ) from None
        if not isinstance(self.scheduler, str) or not self.scheduler.strip():
            raise SoccerError(f"scheduler must be an address, not {self.scheduler!r}.")
        try:
            return Client(self.scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise SoccerError(f"Cannot reach a scheduler at {self.scheduler}: {error}") from None


@contextmanager
def _silence_client_logs() -> Iterator[None]:
    """Hide Dask's tracebacks of a lost connection, which is reported here in one line."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno == logging.WARNING

    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("distributed.client", "distributed.batched")):
            logger.addFilter(is_warning)
            stack.callback(logger.removeFilter, is_warning)
        yield


def _run_job(index: int, job: Callable[[], Any], cancellation: threading.Event | None) -> Any:
    """Return `index` and the result of `job`, whose batches stop once `cancellation` is set."""
    _thread_state.event = cancellation  # The thread runs nothing but jobs.
    return index, job()
