"""The origin of a user's function (`Source`), and its instances within one run (`Scope`)."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import chdir, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from soccer import trust_store
from soccer.errors import SoccerError, StrategyError
from soccer.files import Writer, read_json, sanitize_file_name
from soccer.jit.allowlist import CompileError
from soccer.user_code import copies, runtime, snapshots
from soccer.user_code.loader import ORIGIN_FILE, Files, PrivateModules, format_path

# While this is true, importing a user's file has the timeout of one call.
IMPORT_HAS_TIMEOUT = ContextVar("import_has_timeout", default=False)


@dataclass(eq=False)
class Source:
    """The code of a user's function: `in_memory_object`, or the name `function` in a file.

    Stored pickles pass the fields by position, so their order must not change.
    """

    function: str
    in_memory_object: Any = None
    path: Path | None = None
    copied_files: Files | None = None
    # For a detached object: a function that copies all related objects, and this object's index.
    copier: tuple[Callable[[], Sequence[Any]], int] | None = None
    data_files: dict[str, str] = field(default_factory=dict)  # Digests by path.
    is_trusted: bool = True
    is_generated: bool = False  # The package created it, so a compile warning would not help.
    is_stored: bool = False  # It was loaded with a policy, and its states are not yet verified.

    def __post_init__(self) -> None:
        self.translations: dict[Any, Any] = {}
        self._prototype: Any = self.in_memory_object
        self._digest: str | None = None
        self._written_paths: set[Path] = set()

    @classmethod
    def from_file(cls, path: Path, function: str, selector: Any = None) -> Self:
        """Return the source of `function` in the file `path`, which the user named or trusted.

        The file is executed. If `function` is empty, `selector(modules, path)` returns its name.
        """
        if not path.is_file():
            raise SoccerError(f"Cannot read {format_path(path)}: the file does not exist.")
        source = cls(function, path=path.resolve(), copied_files=copies.find_copy(path.resolve()))
        modules = PrivateModules(source if IMPORT_HAS_TIMEOUT.get() else None)
        if source.copied_files:
            record_path = copies.get_record_path(copies.get_root(path, source.copied_files))
            source.data_files = read_json(record_path) if record_path.is_file() else {}
            source.verify_integrity()
            location = copies.locate_code(source.path, source.files, source.data_files)
            source._prototype = source._load_function(modules, *location, selector)
        else:
            source._prototype = source._load_function(modules, path, None, selector)
            source.copied_files = modules.collect_files()
            root = copies.get_root(path.resolve(), source.copied_files)
            for name in source.copied_files:  # Files in DATA_FILES are in the code's digest.
                source.data_files.pop(format_path(root / name), None)
            trust_store.grant_trust(path)
        return source

    @property
    def files(self) -> Files:
        """Return the files of a copy. An in-memory object is copied in its current state."""
        objects, names = [self.in_memory_object], [self.function]
        return self.copied_files or snapshots.build_snapshots(objects, names)[0]

    @property
    def digest(self) -> str:
        """Return the digest of `files`, which is cached except for an in-memory object."""
        if self._digest is None or self.in_memory_object is not None:
            self._digest = copies.compute_digest(self.files)
        return self._digest

    def find_digest(self) -> str | None:
        """Return `digest`, or None if the function cannot be copied."""
        with suppress(StrategyError):
            return self.digest
        return None

    @property
    def directory_name(self) -> str:
        """Return the name of the directory that holds the copy."""
        return f"{sanitize_file_name(self.function)}_{self.digest}"

    def detach_object(self) -> Source:
        """Return a source that later changes to the in-memory object do not affect."""
        return self if self.in_memory_object is None else detach_sources([self])[0]

    def get_prototype(self) -> Any:
        """Return an instance for inspection and compilation, which callers must not modify."""
        if self._prototype is None:
            self._prototype = self.create_instance(PrivateModules(), {})
        return self._prototype

    def create_instance(self, modules: PrivateModules, object_copies: dict[Any, Any]) -> Any:
        """Return the callable, sharing `modules` or `object_copies` with related sources."""
        if self.in_memory_object is not None:
            return self.in_memory_object
        if self.copier:
            copy_objects, index = self.copier
            if copy_objects not in object_copies:
                object_copies[copy_objects] = copy_objects()
            return object_copies[copy_objects][index]
        self.verify_integrity()
        path, directory = copies.locate_code(self.path, self.files, self.data_files)
        return self._load_function(modules, path, directory)

    def verify_integrity(self) -> None:
        """Raise `SoccerError` if the code is not trusted, or if a data file has changed."""
        self.verify_trust()
        if self.data_files:
            with runtime.PYTHON_LOCK:  # Another thread may have changed the working directory.
                copies.verify_data_files(self.data_files, self.function)

    def verify_trust(self) -> None:
        """Raise `SoccerError` if the code is not trusted."""
        if not self.is_trusted:
            path = Path(format_path(self.path or self.function))
            trust_store.require_trust(copies.serialize_files(self.files), path)
            self.is_trusted = True

    def is_related(self, other: Source) -> bool:
        """Return whether this function and `other` would share state in a Python script."""
        if self.in_memory_object is not None or other.in_memory_object is not None:
            return self.in_memory_object is not None and other.in_memory_object is not None
        if self.copier or other.copier:
            return bool(self.copier and other.copier and self.copier[0] is other.copier[0])
        first, second = copies.normalize_files(self.files), copies.normalize_files(other.files)
        common = first.keys() & second.keys()
        return bool(common - {ORIGIN_FILE}) and all(first[name] == second[name] for name in common)

    def record_open(self, file: str, is_write: bool) -> None:
        """Record that the code opened `file`. A file that it also writes is output, not data."""
        path = Path(file).resolve()
        if is_write:
            self._written_paths.add(path)
        elif path not in self._written_paths and not self._is_part_of_copy(path):
            copies.record_data_file(self.data_files, path, self.path, self.function)

    def save(self, directory: Path, writer: Writer) -> Path:
        """Write the copy to a subdirectory of `directory` with `writer`, and return its path."""
        copies.write_copy(self.files, root := directory / self.directory_name, writer)
        if self.is_trusted:
            trust_store.grant_trust(copies.serialize_files(self.files))
        return root

    def _load_function(
        self, modules: PrivateModules, path: Path, directory: Path | None, selector: Any = None
    ) -> Any:
        """Load the function from `path`, with `directory`, if given, as the working directory."""
        runtime.start_monitors()
        # Seeding gives all instances the same initial state, and preserves other threads' draws.
        with runtime.seed_global_generators(0), chdir(directory) if directory else nullcontext():
            if not self.function:
                self.function = runtime.run_user_code(self, 0, selector, (modules, path))
            return runtime.run_user_code(self, 0, modules.load_function, (path, self.function))

    def _is_part_of_copy(self, path: Path) -> bool:
        root = self.path and self.copied_files and copies.get_root(self.path, self.copied_files)
        is_listed = root and path in (root / name for name in self.files)
        return bool(is_listed) or any(map(path.is_relative_to, list(copies.roots_in_use)))

    def __reduce__(self) -> tuple[Any, ...]:
        with suppress(SoccerError):  # So that a pickle is the same before and after the first call.
            self.verify_trust()
        flags = self.is_trusted, self.is_generated
        return Source, (self.function, None, self.path, self.files, None, self.data_files, *flags)

    def __deepcopy__(self, _: Any) -> Self:
        return self


def detach_sources(sources: Sequence[Source]) -> list[Source]:
    """Return detached copies of in-memory `sources`, which preserve the state that they share."""
    objects = [source.in_memory_object for source in sources]
    names = [source.function for source in sources]
    all_files = snapshots.build_snapshots(objects, names)
    copy_objects = snapshots.build_copier(objects, names)
    return [
        replace(source, in_memory_object=None, copied_files=files, copier=(copy_objects, index))
        for index, (source, files) in enumerate(zip(sources, all_files, strict=True))
    ]


class Scope:
    """The instances of one run's functions, which share module globals only within that run.

    A compiled function has no state, so it needs no instance.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Discard all instances and their state, so that the run can restart."""
        self._instances: dict[Source, Any] = {}
        self._modules: dict[Source, PrivateModules] = {}
        self._compile_errors: dict[Source, CompileError | None] = {}
        self._object_copies: dict[Any, list[Any]] = {}
        self._callbacks: weakref.WeakSet[Any] = weakref.WeakSet()

    @property
    def python_sources(self) -> list[Source]:
        """Return the sources of the functions that run as Python, and so may modify state."""
        return list(self._instances)

    def register_callback(self, callback: Any) -> None:
        """Verify the source of `callback`, and track it for `reject_unsafe_translations`."""
        runtime.get_timeout()  # Reject an invalid timeout before any call.
        runtime.start_monitors()
        callback.function.source.verify_integrity()
        self._callbacks.add(callback)

    def get_instance(self, source: Source, error: CompileError | None = None) -> Any:
        """Return this run's callable for `source`, which runs as Python because of `error`."""
        self._compile_errors.setdefault(source, error)
        if source not in self._instances:
            related = next(filter(source.is_related, self._modules), None)
            self._modules[source] = self._modules[related] if related else PrivateModules()
            self._instances[source] = source.create_instance(
                self._modules[source], self._object_copies
            )
            self.reject_unsafe_translations()
        return self._instances[source]

    def reject_unsafe_translations(self) -> None:
        """Switch to Python each compiled function whose constants Python code could change."""
        for callback in list(self._callbacks):
            source, translation = callback.function.source, callback.translation
            reads_globals = translation and translation.captured
            if reads_globals and any(map(source.is_related, self._instances)):
                cause = "it reads globals that another function, which runs as Python, could modify"
                callback.reject_translation(self._compile_errors.get(source) or CompileError(cause))

    def __deepcopy__(self, _: Any) -> Self:  # Gymnasium copies the keywords of an environment.
        return self
