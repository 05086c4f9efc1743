"""Loading of users' files as private modules, and collection of the files for a copy of them."""

import ast
import builtins
import importlib
import linecache
import operator
import os
import re
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import decode_source, module_from_spec, spec_from_file_location
from itertools import accumulate
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from soccer import limits
from soccer.errors import SoccerError, StrategyError, build_name_error
from soccer.migrations import MOVED_NAMES
from soccer.user_code.runtime import PYTHON_LOCK, CallTimeout, next_call_id, run_user_code
from soccer.user_code.signatures import get_signature, select_preferred_functions

# File contents by relative path. The first item is the entry file, which is the one to run.
type Files = dict[str, bytes]
# This file holds the original directory of a copy whose code may locate data through `__file__`.
ORIGIN_FILE = "origin.txt"
_LIBRARY_ROOTS = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib")]
_LIBRARY_ROOTS += [Path(__file__).resolve().parents[1]]
# The original directory for the root of each temporary copy. Messages show the original.
original_directories: dict[Path, Path] = {}


@cache
def is_user_file(file: str | None) -> bool:
    """Return whether `file` is outside this package, the standard library and installed ones."""
    if not isinstance(file, str):
        return False
    path = Path(file).resolve()
    is_installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not is_installed and not any(map(path.is_relative_to, _LIBRARY_ROOTS))


def find_user_modules() -> dict[str, ModuleType]:
    """Return the entries of `sys.modules` that come from the user's files."""

    def get_location(module: Any) -> Any:
        namespace = getattr(module, "__dict__", {})
        with suppress(KeyError):  # A directory without __init__.py has a path but no file.
            return namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), None)

    modules = {}
    for name, module in list(sys.modules.items()):
        location = get_location(module)
        if name != "__main__" and is_user_file(location) and Path(location).exists():
            modules[name] = module
    return modules


def format_path(file: str | Path) -> str:
    """Return the original path of `file`, relative to the working directory if it is inside it."""
    path = Path(file)
    for temporary, original in list(original_directories.items()):
        path = original / path.relative_to(temporary) if path.is_relative_to(temporary) else path
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()


def describe_error(error: BaseException, default_location: str, prefix: str = "") -> str:
    """Return a message for `error`, with the last traceback location that is in user code."""
    frames = traceback.extract_tb(error.__traceback__)
    locations = [(frame.filename, frame.lineno) for frame in frames if is_user_file(frame.filename)]
    locations = [(file, line) for file, line in locations if not file.startswith("<frozen")]
    cause = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        locations = [(error.filename or default_location, error.lineno)]
        cause = f"SyntaxError: {error.msg}"
    if not locations:
        return f"{default_location}: {prefix}{cause}"
    file, line = locations[-1]
    if isinstance(error, SyntaxError) and re.search("null bytes|utf-8|encoding", cause, re.I):
        cause += ". Save the file as UTF-8"
    return f"{format_path(file)}{f', line {line}' if line else ''}: {prefix}{cause}"


class PrivateModules:
    """A set of user modules that are in `sys.modules` only while one of them is being imported.

    With `timed_source`, the `Source` that is being loaded, each module's code has the call timeout.
    """

    def __init__(self, timed_source: Any = None) -> None:
        self.timed_source = timed_source
        self.search_path: list[str] = []
        self.modules: dict[str, ModuleType] = {}
        self.contents: dict[Path, bytes] = {}
        self._listed_names: Any = ()
        self._import_results: dict[tuple[Any, ...], Any] = {}
        self._is_active = False

    def load_function(self, path: Path, name: str) -> Any:
        """Return the callable `name` of the file at `path`, which is executed on first use."""
        module, location = self._load_module(path), format_path(path.absolute())
        try:
            function = operator.attrgetter(name)(module)
        except AttributeError:
            valid_names = [key for key, value in vars(module).items() if callable(value)]
            if not valid_names:
                message = f"{location} must define '{name}', but has no functions."
                raise StrategyError(message) from None
            raise build_name_error(f"function in {location}:", name, valid_names) from None
        if not callable(function):
            actual = type(function).__name__
            raise StrategyError(f"{location}:{name} must be callable, not {actual}.")
        return function

    def select_function(self, path: Path, kind: str, validator: Callable[[Any, str], Any]) -> str:
        """Return the name of the only public function of `path` that is not imported or a helper.

        `validator(function, label)` raises `StrategyError` for one with the wrong signature.
        Among several valid functions, the naming conventions of the function `kind` decide.
        """
        module, location = self._load_module(path), format_path(path.absolute())
        names, errors = [], []
        for name in _find_entry_points(module, self.contents[path.resolve()]):
            try:
                validator(getattr(module, name), f"{location}:{name}")
                names.append(name)
            except StrategyError as error:
                errors.append(str(error))
        names = select_preferred_functions({name: getattr(module, name) for name in names}, kind)
        if len(names) > 1:
            raise StrategyError(
                f"{location} has several suitable functions: {', '.join(names)}. Name one, as in "
                f"{location}:{names[-1]}, or start the other names with an underscore."
            )
        if not names:
            default = f"{location} must define one public function at its top level, but has none."
            raise StrategyError(" ".join(errors) or default)
        return names[0]

    def _load_module(self, path: Path) -> ModuleType:
        try:
            module = self._run_file(path.resolve())
        except (Exception, SystemExit, CallTimeout) as error:
            prefix = "" if isinstance(error, SyntaxError) else "import failed: "
            message = describe_error(error, format_path(path.absolute()), prefix)
            raise StrategyError(message) from None
        self._listed_names = vars(module).get("DATA_FILES", ())
        return module

    def collect_files(self) -> Files:
        """Return the first loaded file, the modules that it imports, and its `DATA_FILES`.

        Relative paths are preserved, but an external module moves to the entry file's directory.
        """
        for path in list(self.contents):
            self._read_deferred_imports(path)
        entry_root, roots = next(iter(self.contents)).parent, set(map(Path, self.search_path))
        for name, module in self.modules.items():
            if file := vars(module).get("__file__"):  # It may be an extension module.
                self.contents.setdefault(path := Path(file).resolve(), path.read_bytes())
                roots.add(path.parents[name.count(".") + (path.stem == "__init__")])
        files = {}
        for path, content in self.contents.items():
            outer_roots = [root for root in roots if path.is_relative_to(root)]
            is_unmoved = path.is_relative_to(entry_root) or not outer_roots
            files[path if is_unmoved else entry_root / path.relative_to(max(outer_roots))] = content
        data_files = self._read_listed_files(entry_root)
        if data_files or any(b"__file__" in content for content in files.values()):
            files |= data_files | {entry_root / ORIGIN_FILE: format_path(entry_root).encode()}
        directories = [path.parent for path in files]
        if data_files and all(path.is_relative_to(Path.cwd()) for path in files):
            directories.append(Path.cwd())  # A copy is imported with this as its working directory.
        root = os.path.commonpath(directories)
        return {path.relative_to(root).as_posix(): content for path, content in files.items()}

    def _read_listed_files(self, directory: Path) -> dict[Path, bytes]:
        """Return the contents of `DATA_FILES`, from `directory` or the working directory."""
        names, contents = self._listed_names, {}
        for name in map(str, names if isinstance(names, list | tuple) else [names]):
            path = (directory / name if (directory / name).is_file() else Path(name)).resolve()
            if not path.is_file():
                raise SoccerError(f"DATA_FILES must list existing files, not {name!r}.")
            if path.stat().st_size > limits.MAX_FILE_BYTES:
                limit = f"{limits.MAX_FILE_BYTES // 10**6} MB"
                raise SoccerError(f"DATA_FILES must list files of up to {limit}, not {name!r}.")
            contents[path] = path.read_bytes()
        return contents

    def _run_file(self, path: Path) -> ModuleType:
        self.search_path += {str(path.parent)} - {*self.search_path}
        with self._activate_modules():
            has_conflict = path.stem in sys.modules.keys() - self.modules.keys() or "." in path.stem
            if (name := "_" * has_conflict + path.stem) in self.modules:
                return self.modules[name]
            spec: Any = spec_from_file_location(name, loader=_Loader(name, path, self))
            sys.modules[name] = module = module_from_spec(spec)
            spec.loader.exec_module(module)
            return module

    def _read_deferred_imports(self, path: Path) -> None:
        """Read the modules of imports that have not run yet: lazy ones, and those in functions."""
        has_lazy_list = b"__lazy_modules__" in self.contents[path]
        for node in ast.walk(ast.parse(self.contents[path])):
            if isinstance(node, ast.FunctionDef) or getattr(node, "is_lazy", None) or has_lazy_list:
                for child in ast.walk(node):
                    if isinstance(child, ast.Import | ast.ImportFrom):
                        self._read_import(child, path)

    def _read_import(self, node: ast.Import | ast.ImportFrom, path: Path) -> None:
        """Read each user module that the import statement `node` in the file `path` may load."""
        level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            for prefix in [path.parents[level - 1]] if level else map(Path, self.search_path):
                for part in f"{package}.{alias.name}".strip(".").split("."):
                    prefix /= part
                    self._read_modules(prefix.with_suffix(".py"), prefix / "__init__.py")

    def _read_modules(self, *paths: Path) -> None:
        for path in paths:
            if path.is_file() and path not in self.contents:
                self.contents[path] = path.read_bytes()
                with suppress(SyntaxError):
                    self._read_deferred_imports(path)

    def import_module(
        self, name: str, scope: Any = None, _: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Implement `__import__` for these modules, so a deferred import finds the same files.

        `scope` holds the importer's globals, and `args` are `fromlist` and `level`.
        """
        name = MOVED_NAMES.get(name, name)
        if self._is_active or _is_library(name, *args[1:2]):
            return builtins.__import__(name, scope, None, *args, **kwargs)
        key = (name, scope and scope.get("__name__"), *args)
        if key not in self._import_results:
            with self._activate_modules():
                self._import_results[key] = builtins.__import__(name, scope, None, *args, **kwargs)
        return self._import_results[key]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Return a spec that loads `name` privately if it is a user module, or else None."""
        spec = None if name in sys.builtin_module_names else PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader) and is_user_file(spec.origin):
            spec.loader = _Loader(name, Path(spec.loader.path).resolve(), self)
            return spec
        return None

    @contextmanager
    def _activate_modules(self) -> Iterator[None]:
        """Install these modules and their search path in `sys` within the context."""
        with PYTHON_LOCK:
            # Hide the user modules that the process has imported, since they may be stale.
            hidden = {name: sys.modules.pop(name) for name in find_user_modules()}
            old_path, old_names = list(sys.path), set(sys.modules)
            sys.modules.update(self.modules)
            sys.path[:0] = self.search_path
            sys.meta_path.insert(0, self)
            importlib.invalidate_caches()
            self._is_active = True
            try:
                yield
            finally:
                self._is_active = False
                names = (name for name in find_user_modules() if name not in old_names)
                self.modules = {name: sys.modules.pop(name) for name in names}
                added = [entry for entry in sys.path if entry not in old_path]
                self.search_path = list(dict.fromkeys(added + self.search_path))
                sys.meta_path.remove(self)
                sys.path[:] = old_path
                sys.modules.update(hidden)


def find_imported_files(path: Path) -> set[Path]:
    """Return the user modules that the file at the absolute `path` imports, without running it."""
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            tree = ast.parse(path.read_bytes())
    except OSError, SyntaxError, ValueError, RecursionError, MemoryError:
        return set()  # Loading the file reports the error.
    files: set[Path] = set()
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
            parts = f"{package}.{alias.name}".strip(".").split(".")
            if not level and parts[0] in {*sys.stdlib_module_names, "numpy", "soccer"}:
                continue
            # A module in a subdirectory imports relative to the directory of the entry file.
            for root in path.parents[level - 1 : level] if level else path.parents:
                names = accumulate(parts, "{}/{}".format)
                if found := [*filter(os.path.isfile, (root / f"{name}.py" for name in names))]:
                    files.update(map(Path.resolve, found))
                    break
    return files


def _find_entry_points(module: ModuleType, content: bytes) -> list[str]:
    """Return the public callables that `module` defines, except those that another one uses.

    A reference from a function without parameters, such as `main`, does not count as a use.
    """
    references, defined_names = dict[str, set[str]](), set()
    statements: list[ast.AST] = [ast.parse(content)]
    for node in statements:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            targets = [node.name]
            defined_names.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = [*_find_names(node, ast.Store)]
        else:
            statements += ast.iter_child_nodes(node)
            continue
        local_names = {child.arg for child in ast.walk(node) if isinstance(child, ast.arg)}
        local_names |= _find_names(node, ast.Store)
        for target in targets:
            references.setdefault(target, set()).update(_find_names(node, ast.Load) - local_names)

    functions = {}
    for name in references:
        value = vars(module).get(name)
        is_local = name in defined_names or getattr(value, "__module__", "") == module.__name__
        is_function = callable(value) and not isinstance(value, type)
        if is_function and name[0] != "_" and (is_local or isinstance(value, partial)):
            functions[name] = value
    helpers: set[str] = set()
    for name, function in functions.items():
        reachable_names = [name] if getattr(get_signature(function), "parameters", True) else []
        for caller in reachable_names:
            reachable_names += references.get(caller, set()).difference(reachable_names)
        helpers.update(reachable_names[1:])
    return [name for name in functions if name not in helpers]


def _find_names(node: ast.AST, context: type) -> set[str]:
    """Return the variables below `node` that are loaded or stored, according to `context`."""
    names = (child for child in ast.walk(node) if isinstance(child, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, context)}


def _is_library(name: str, level: int = 0) -> bool:
    package = sys.modules.get(name.partition(".")[0])
    file = getattr(package, "__file__", None) or None
    return not level and package is not None and not is_user_file(file)


class _Loader(SourceFileLoader):
    """A loader that ignores cached bytecode, whose mtime and size check can miss an edit."""

    def __init__(self, name: str, path: Path, modules: PrivateModules) -> None:
        super().__init__(name, str(path))
        self._modules = modules

    def get_code(self, _: str) -> CodeType:
        content = self._modules.contents[Path(self.path)] = self.get_data(self.path)
        code = self.source_to_code(content, self.path)
        lines = decode_source(content).splitlines(True)
        linecache.cache[self.path] = len(content), Path(self.path).stat().st_mtime, lines, self.path
        return code

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._modules.import_module}
        if source := self._modules.timed_source:  # Frames of importlib would suspend the timeout.
            code = self.get_code(module.__name__)
            run_user_code(source, next_call_id(), exec, (code, vars(module)))
        else:
            super().exec_module(module)
