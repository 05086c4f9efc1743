"""The decorators that compile the package's functions, and their disk cache."""

import hashlib
import pickle
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.core.targetconfig import ConfigStack
from numba.core.typing import templates

from soccer.errors import SoccerError
from soccer.files import compute_package_digest, write_file
from soccer.jit.pipeline import INLINED_OPTIONS, NATIVE_OPTIONS


class DiskCache(FunctionCache):
    """A cache with one file per signature, named by a digest of all that the code depends on.

    numba's cache misses edits to a function's callees, and processes can race for its index file.
    This one uses only the directory that numba selects.
    """

    def __init__(self, function: Any, version: str) -> None:
        super().__init__(function)
        self._version = version

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba's `context.refresh()` would spend 0.2 s on registries that only the compiler needs.
        rtsys.initialize(context)
        try:
            payload = zlib.decompress(self._get_path(signature, context.codegen()).read_bytes())
        except OSError, zlib.error:  # zlib's checksum detects a truncated or corrupt file.
            return None
        return self._impl.rebuild(context, pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # It embeds an address, as of a large array.
            return
        path = self._get_path(signature, result.codegen)
        with suppress(OSError, SoccerError):  # A full or read-only disk only costs a recompilation.
            write_file(path, zlib.compress(dumps(self._impl.reduce(result)), 1))
            for cached_path in path.parent.glob("soccer-*.nbc"):
                if self._version not in cached_path.name:
                    cached_path.unlink()

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        function = self._py_func.__module__, self._py_func.__qualname__
        machine = codegen.magic_tuple(), numba.__version__, sys.version
        digest = hashlib.sha256(repr((function, signature, machine)).encode()).hexdigest()
        return Path(self._cache_path, f"soccer-{self._version}-{digest[:24]}.nbc")


# With NUMBA_DISABLE_JIT=1 all code is interpreted, so that a debugger can step through it.
INTERPRETED = bool(numba.config.DISABLE_JIT)
if INTERPRETED:  # The random number generators overflow intentionally.
    warnings.filterwarnings("ignore", "overflow encountered", module=r"soccer\.engine")

# The engine allocates nothing, so it disables numba's costly reference counting.
UNCHECKED_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
CHECKED_OPTIONS = {"forceinline": True, "boundscheck": True, "error_model": "python"}
# The package's functions that a user's function may call without translation.
USER_CALLABLE: set[Callable[..., Any]] = set()


def _register_overload[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Register `function` as `numba.extending.register_jitable(**options)` does.

    numba would compile it again for each set of options among its callers. It inherits only `_nrt`.
    """
    options |= {"no_cpython_wrapper": True, "nopython": True}
    base = templates.make_overload_template(
        function, lambda *arguments, **keywords: function, options, strict=False, inline="never"
    )

    class Template(base):  # type: ignore[misc, valid-type]
        def _get_impl(self, arguments: Any, keywords: Any) -> Any:
            caller = ConfigStack.top_or_none()
            has_nrt = options.get("_nrt", caller is None or caller.nrt)
            key = has_nrt, tuple(arguments), tuple(keywords.items())
            return self._impl_cache.get(key) or self._build_impl(key, arguments, keywords)

    templates.infer_global(function, numba.types.Function(Template))
    return function


def inline[F: Callable[..., Any]](function: F) -> F:
    """Return `function`, registered so that compiled callers inline it."""
    return _register_overload(function, forceinline=True, **INLINED_OPTIONS, **UNCHECKED_OPTIONS)


def inline_optimized[F: Callable[..., Any]](function: F) -> F:
    """Inline `function` after optimising it separately, which compiles slower but runs faster."""
    return _register_overload(function, forceinline=True, **NATIVE_OPTIONS, **UNCHECKED_OPTIONS)


def inline_ir[F: Callable[..., Any]](function: F) -> F:
    """Inline `function` in numba's IR, which avoids copying the records that it returns."""
    return numba.njit(inline="always")(function)


def inline_with_checks[F: Callable[..., Any]](function: F) -> F:
    """Return `function`, registered for inlining with bounds and zero-division checks."""
    return _register_overload(function, **INLINED_OPTIONS, **CHECKED_OPTIONS)


def compilable[F: Callable[..., Any]](function: F) -> F:
    """Return `inline_with_checks(function)`, callable from user code without translation.

    `function` must not write to any array, because its writes would bypass the undo log.
    """
    USER_CALLABLE.add(function)
    return inline_with_checks(function)


def inline_exported[F: Callable[..., Any]](function: F) -> F:
    """Inline `function` into compiled callers, and also compile it for calls from Python."""
    return compile_cached(function, forceinline=True, **UNCHECKED_OPTIONS)


def kernel[F: Callable[..., Any]](function: F, variant: str = "") -> F:
    """Return an entry point for `function` that releases the GIL, cached under `variant`."""
    return compile_cached(function, variant, nogil=True, **UNCHECKED_OPTIONS)


def copy_function(function: Any, variant: int = 0) -> Any:
    """Return a copy of the global `function`, for which `intrinsics.get_variant` is `variant`."""
    duplicate: Any = FunctionType(function.__code__, function.__globals__)
    duplicate.variant = variant
    return duplicate


def compile_cached[F: Callable[..., Any]](function: F, variant: str = "", **options: Any) -> F:
    """Return a disk-cached dispatcher of `function`, compiled with the `njit` `options`.

    `variant` must be different for each closure that is created from the same definition.
    """
    version = compute_package_digest()
    function.__qualname__ = f"{function.__name__}_{variant}_{version}"
    dispatcher = numba.njit(**NATIVE_OPTIONS, **options)(function)
    if not INTERPRETED:
        with suppress(RuntimeError):  # Without a writable directory, each process compiles.
            dispatcher._cache = DiskCache(function, version)
    return dispatcher


@contextmanager
def notify_first_compile(
    callback: Callable[[], object], include_inlined: bool = False
) -> Iterator[None]:
    """Call `callback` once, when a compilation starts within the context after a cache miss.

    Functions that are decorated with `inline_exported` count only if `include_inlined` is true.
    """

    class Listener(event.Listener):
        has_notified = False

        def on_start(self, start_event: Any) -> None:
            dispatcher = start_event.data["dispatcher"]
            is_relevant = include_inlined or not dispatcher.targetoptions.get("forceinline")
            if is_relevant and isinstance(dispatcher._cache, DiskCache) and not self.has_notified:
                self.has_notified = True
                callback()

        def on_end(self, end_event: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
