"""The runtime environment of user code: seeded generators, a timeout and a file monitor.

Both monitors detect user code by its `run_user_code` frame, so they add no overhead to a call.
"""

import itertools
import os
import random
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from types import CodeType, FrameType
from typing import Any

import numpy as np

from soccer import limits
from soccer.errors import SoccerError

# This lock protects process-wide state: the generators, `sys.modules` and the working directory.
PYTHON_LOCK = threading.RLock()
_seeded_thread_ids: list[int] = []  # The thread that holds the lock, once per nesting level.
_unseeded_generator = random.Random()
TIMEOUT_VARIABLE, POLL_INTERVAL = "SOCCER_CALL_TIMEOUT", 0.25  # The interval is in seconds.
# Time spent importing, compiling or in a debugger does not count toward the timeout.
_UNTIMED_FILES = re.compile(r"<frozen importlib|[/\\](numba|pydevd|debugpy)[/\\]|[/\\][bp]db\.py")
next_call_id = itertools.count(1).__next__


@contextmanager
def seed_global_generators(key: Any) -> Iterator[None]:
    """Seed the global generators of `random`, NumPy and PyTorch from `key` within the context."""
    with PYTHON_LOCK, ExitStack() as stack:
        _seeded_thread_ids.append(threading.get_ident())
        stack.callback(_seeded_thread_ids.pop)
        # Every function of `random` draws through these two methods.
        for name in ("random", "getrandbits"):
            for owner in (random, random.seed.__self__):  # type: ignore[attr-defined]
                stack.callback(setattr, owner, name, draw := getattr(owner, name))
                setattr(owner, name, _restrict_to_seeded_thread(draw))
        seed = hash(key) % 2**32
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if generator := getattr(sys.modules.get("torch"), "default_generator", None):
            stack.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        yield


def _restrict_to_seeded_thread(seeded_draw: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `seeded_draw` so that other threads, such as Dask's, do not advance its stream."""
    unseeded_draw = getattr(_unseeded_generator, seeded_draw.__name__)

    def draw_random(*arguments: Any) -> Any:
        is_other_thread = _seeded_thread_ids and threading.get_ident() not in _seeded_thread_ids
        return (unseeded_draw if is_other_thread else seeded_draw)(*arguments)

    draw_random.__name__ = seeded_draw.__name__
    return draw_random


class CallTimeout(BaseException):
    """A call exceeded the timeout. As a `BaseException`, it bypasses `except Exception`."""

    def __str__(self) -> str:
        return f"one call took over {get_timeout():g} s, the timeout that {TIMEOUT_VARIABLE} sets"


def run_user_code(source: Any, call_id: int, function: Callable, arguments: Sequence = ()) -> Any:
    """Return `function(*arguments)`, with the files that it opens recorded for `source`.

    A `call_id` from `next_call_id` sets a timeout, and 0 sets none.
    """
    return function(*arguments)


def get_timeout() -> float:
    """Return the maximum duration of one call, in seconds."""
    text = os.environ.get(TIMEOUT_VARIABLE, str(limits.MAX_CALL_SECONDS))
    if not re.fullmatch(r"inf|0*[1-9]\d*(\.\d*)?", text):
        raise SoccerError(f"{TIMEOUT_VARIABLE} must be 1 or more seconds, or inf, not {text!r}.")
    return float(text)


@cache
def start_monitors() -> None:
    """Install the audit hook for opened files, and start the timeout thread, once per process."""
    sys.addaudithook(_record_open)
    threading.Thread(target=_enforce_timeouts, daemon=True).start()


def _find_user_call(frame: FrameType | None) -> tuple[Any, int, bool]:
    """Return the `source` and `call_id` of the innermost call, and whether it is being timed."""
    is_timed = True
    while frame and frame.f_code is not run_user_code.__code__:
        is_timed = is_timed and not _UNTIMED_FILES.search(frame.f_code.co_filename)
        frame = frame.f_back
    if not frame:
        return None, 0, False
    return frame.f_locals["source"], frame.f_locals["call_id"], is_timed


def _record_open(event: str, arguments: tuple[Any, ...]) -> None:
    is_path = event == "open" and not isinstance(arguments[0], int)
    if is_path and (source := _find_user_call(sys._getframe())[0]):
        path, _, flags = arguments
        source.record_open(os.fsdecode(path), bool(flags & (os.O_WRONLY | os.O_RDWR)))


def _enforce_timeouts() -> None:
    """Poll all threads forever, and raise `CallTimeout` in each call that exceeds the timeout."""
    tool_id = next(index for index in (4, 3, 2) if sys.monitoring.get_tool(index) is None)
    sys.monitoring.use_tool_id(tool_id, "soccer")
    line, jump = sys.monitoring.events.LINE, sys.monitoring.events.JUMP
    seconds: dict[int, float] = {}  # Counted in polls, to exclude any suspension.
    expired: set[int] = set()

    def raise_if_expired(code: CodeType, *_: int) -> None:
        """Raise at every line and jump of an expired call, so a bare `except` cannot resume it."""
        if code is not run_user_code.__code__ and _find_user_call(sys._getframe())[1] in expired:
            raise CallTimeout

    for event in (line, jump):
        sys.monitoring.register_callback(tool_id, event, raise_if_expired)
    while True:
        time.sleep(POLL_INTERVAL)
        calls = [_find_user_call(frame)[1:] for frame in sys._current_frames().values()]
        seconds = {key: seconds.get(key, 0) + POLL_INTERVAL * timed for key, timed in calls if key}
        expired = {key for key in seconds if seconds[key] > 1 and seconds[key] > get_timeout()}
        sys.monitoring.set_events(tool_id, line | jump if expired else 0)
