"""Snapshots: copies of in-memory objects, such as the functions of a notebook or a script.

cloudpickle stores their values, pruned to the entries that their code reads. Their functions are
stored as source text, which any Python version can compile.
"""

import __future__

import ast
import copy
import dis
import functools
import io
import linecache
import marshal
import pickle
import re
import sys
import warnings
from annotationlib import ForwardRef
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from soccer.errors import StrategyError
from soccer.files import sanitize_file_name
from soccer.migrations import FOREIGN_BYTECODE_WRAPPERS, resolve_moved_name
from soccer.rules.validation import FrozenModel
from soccer.user_code.copies import compute_digest
from soccer.user_code.loader import Files, find_user_modules, is_user_file
from soccer.user_code.runtime import PYTHON_LOCK

_TRACKING_ID = re.compile(r"'[\da-f]{32}'")
_CONSTANT_LOAD = "LOAD_(CONST|SMALL_INT) "
# The header is part of the digest of every stored snapshot, so it must not change.
_HEADER = """# A copy of an object from memory. The values that it uses are in the pickle beside it.
from soccer.user_code.snapshots import restore
"""


def build_copier(objects: Sequence[Any], names: Sequence[str]) -> Callable[[], list[Any]]:
    """Return a function that creates in-process copies of `objects` in their current state."""
    codes: dict[int, CodeType] = {}
    data = _pickle_value([*objects], names[0], lambda c: id(codes.setdefault(id(c), c)), {})
    return lambda: _Unpickler(data, codes.__getitem__).load()


def build_snapshots(objects: Sequence[Any], names: Sequence[str]) -> list[Files]:
    """Return the files of a copy of each of `objects`. Several objects share one module."""
    if len(objects) == 1:
        return [_build_module(objects[0], names[0], sanitize_file_name(names[0]))]
    shared = _build_module(list(objects), names[0], "shared")
    stem = f"shared_{compute_digest(shared)[:8]}"
    shared = {name.replace("shared", stem): content for name, content in shared.items()}
    snapshots = []
    for index, name in enumerate(names):
        text = f"import {stem}\n\n{name} = {stem}.{names[0]}[{index}]\n"
        snapshots.append({f"{sanitize_file_name(name)}_{index}.py": text.encode()} | shared)
    return snapshots


def find_mutable_parts(value: Any, name: str) -> dict[Any, Any]:
    """Return, by identity, the mutable objects and globals that a copy of `value` holds."""
    parts: dict[Any, Any] = {}
    for part in _list_references(value, name):
        if isinstance(part, FunctionType) and is_user_file(part.__code__.co_filename):
            codes, namespace = _walk_code(part.__code__), part.__globals__
            for key in {key for code in codes for key in code.co_names if key in namespace}:
                if not isinstance(namespace[key], FunctionType | ModuleType):
                    parts[id(namespace), key] = namespace
            parts.update({id(part): part} if vars(part) else {})
        elif _is_mutable(part):
            parts[id(part)] = part
    return parts


def _is_mutable(value: Any) -> bool:
    is_container = isinstance(value, CellType | list | dict | set) or hasattr(value, "__setitem__")
    return is_container or (not isinstance(value, FunctionType) and _is_user_object(value))


def restore(file: str, factories: list[FunctionType]) -> Any:
    """Return the object of the snapshot module `file`. Stored snapshots call this function.

    Each of `factories` contains the code of one function that is stored as text.
    """

    def find_code(reference: Any) -> CodeType | str:
        if isinstance(reference, int):
            return list(_walk_code(factories[reference].__code__))[1]
        tag, bytecode = reference
        return marshal.loads(bytecode) if tag == sys.implementation.cache_tag else tag

    return _Unpickler(Path(file).with_suffix(".pickle").read_bytes(), find_code).load()


def _is_user_object(value: Any) -> bool:
    name = getattr(value, "__module__", None) or "builtins"
    owner = value if isinstance(value, ModuleType) else sys.modules.get(name)
    return not owner or name == "__main__" or is_user_file(vars(owner).get("__file__"))


def _build_module(value: Any, name: str, stem: str) -> Files:
    """Return the files `stem`.py and `stem`.pickle of a module that defines `value` as `name`."""
    texts: list[str] = []

    def store_code(code: CodeType) -> Any:
        if not (text := _unparse_code(code, f"_{len(texts)}")):
            return sys.implementation.cache_tag, marshal.dumps(code)
        texts.append(text)
        return len(texts) - 1

    pruned = _build_pruned_values(_list_references(value, name))
    data = _pickle_value(value, name, store_code, pruned)
    factories = ", ".join(f"_{index}" for index in range(len(texts)))
    parts = [_HEADER, *texts, f"{name} = restore(__file__, [{factories}])\n"]
    return {f"{stem}.py": "\n\n".join(parts).encode(), f"{stem}.pickle": data}


def _list_references(value: Any, name: str) -> list[Any]:
    """Return each object in the pickle of `value`, once for each reference to it."""
    references: list[Any] = []
    _pickle_value(value, name, id, {}, references.append)
    return references


def _pickle_value(value: Any, name: str, store_code: Any, pruned: Any, visit: Any = None) -> bytes:
    """Return the pickle of `value`, with user modules by value. See `_Pickler` for the options."""
    with PYTHON_LOCK, ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for key, module in find_user_modules().items():
            if module.__name__ == key and key not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(buffer := io.BytesIO(), store_code, pruned, visit).dump(value)
        except Exception as error:
            advice = f"Define it in a file, and specify it as FILE.py:{name}."
            raise StrategyError(f"{name} cannot be copied ({error}). {advice}") from None
    return buffer.getvalue()


class _Unpickler(pickle.Unpickler):
    """An unpickler that resolves moved names, and loads code objects through `find_code`.

    For bytecode of another Python version, `find_code` returns that version's cache tag.
    """

    def __init__(self, data: bytes, find_code: Callable[[Any], Any]) -> None:
        super().__init__(io.BytesIO(data))
        self.persistent_load = find_code  # type: ignore[method-assign]

    def find_class(self, module: str, name: str) -> Any:
        value = super().find_class(*resolve_moved_name(module, name))
        wrapper = FOREIGN_BYTECODE_WRAPPERS.get(name) if module.startswith("cloudpickle") else None
        return functools.partial(wrapper, value) if wrapper else value


class _Pickler(cloudpickle.Pickler):
    """A deterministic pickler, so that an experiment with equal objects reuses its directory.

    `store_code` returns the persistent ID of a code object, `pruned` maps the `id` of a global to
    its replacement, and `visit`, unless it is None, is called for every reference.
    """

    def __init__(self, file: io.BytesIO, store_code: Any, pruned: Any, visit: Any) -> None:
        super().__init__(file, protocol=5)
        self._store_code, self._pruned, self._visit = store_code, pruned, visit

    def persistent_id(self, value: Any) -> Any:
        if self._visit:
            self._visit(value)
        return self._store_code(value) if isinstance(value, CodeType) else None

    def _dynamic_function_reduce(self, function: FunctionType) -> Any:
        """Reduce `function` without annotations, whose evaluation could raise `NameError`."""
        clone = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        for name in ("name", "qualname", "module", "doc", "defaults", "kwdefaults", "dict"):
            setattr(clone, f"__{name}__", getattr(function, f"__{name}__"))
        return super()._dynamic_function_reduce(clone)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ForwardRef):  # It holds all globals of its module.
            return str, (value.__forward_arg__,)
        if hasattr(value, "py_func") and type(value).__module__.startswith("numba."):
            return _return_argument, (value.py_func,)
        if isinstance(value, functools._lru_cache_wrapper) and _is_user_object(value):
            return _add_cache, (value.__wrapped__, value.cache_parameters())
        if isinstance(
            value, FrozenModel
        ):  # The order of a set of strings differs between processes.
            names = _SortedSet(value.model_fields_set)
            return (
                object.__new__,
                (type(value),),
                value.__getstate__() | {"__pydantic_fields_set__": names},
            )
        reduced = super().reducer_override(value)
        if not isinstance(reduced, tuple):
            return reduced
        if isinstance(value, FunctionType):
            reduced[1][1].pop("__file__", None)
            namespace = reduced[2][1]["__globals__"]
            namespace |= {key: self._pruned.get(id(item), item) for key, item in namespace.items()}
            return reduced
        if isinstance(value, ModuleType) and len(reduced[1]) > 1:  # Omit its loader.
            variables = {key: item for key, item in vars(value).items() if not key.startswith("__")}
            return reduced[0], (value.__name__, variables)
        if isinstance(value, type) and len(reduced) > 2:
            reduced[2][0].pop("__firstlineno__", None)
        # cloudpickle's random tracking ID would merge all copies of a class within a process.
        arguments = (None if _TRACKING_ID.fullmatch(repr(item)) else item for item in reduced[1])
        return (reduced[0], tuple(arguments), *reduced[2:])


class _SortedSet(set):
    """A set that is pickled as a plain one, with its items in order."""

    def __reduce__(self) -> tuple[Any, ...]:
        return set, (sorted(self),)


def _return_argument(value: Any) -> Any:
    """Return `value`. Stored pickles call this function to unwrap a numba dispatcher."""
    return value


def _add_cache(function: Any, options: dict[str, Any]) -> Any:
    """Return `function` wrapped in `lru_cache(**options)`. Stored pickles call this function."""
    return functools.lru_cache(**options)(function)


def _unparse_code(code: CodeType, factory_name: str) -> str | None:
    """Return the source of `code`, nested in a factory whose parameters are its free variables.

    The result is None if the source is unavailable, or would compile to different names.
    """
    if not (tree := _find_definition(code)):
        return None
    tree.name = f"{tree.name}_" if tree.name in (*code.co_names, *code.co_freevars) else tree.name
    factory: Any = ast.parse(f"def {factory_name}({', '.join(code.co_freevars)}): pass").body[0]
    factory.body = [tree]
    text = ast.unparse(ast.fix_missing_locations(factory))
    _, _, recompiled, *_ = _walk_code(compile(text, "", "exec", dont_inherit=True))
    if (recompiled.co_freevars, {*recompiled.co_names}) != (code.co_freevars, {*code.co_names}):
        return None  # Python has mangled the private names of a class.
    return f"# From {Path(code.co_filename).name}, line {code.co_firstlineno}.\n{text}\n"


def _find_definition(code: CodeType) -> ast.FunctionDef | None:
    """Return the syntax tree of `code`, without decorators, annotations and defaults.

    The result is None if the source text is missing, or was edited after `code` was compiled.
    """
    for is_reread in (False, True):
        if is_reread:  # `checkcache` evicts only files, never a notebook's cell.
            linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename))
        flags = code.co_flags & __future__.annotations.compiler_flag
        if node := _find_node(text, flags, code):
            return _strip_definition(copy.deepcopy(node))
    return None


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and all code objects that are nested in it, depth first."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


@functools.lru_cache(256)
def _find_node(text: str, flags: int, code: CodeType) -> Any:
    """Return the `def` or `lambda` node in `text` that compiles to `code`, or None."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            line = code.co_firstlineno
            enclosing = [node for node in tree.body if (node.end_lineno or 0) >= line][:1]
            # A notebook compiles each statement separately, which changes the bytecode slightly.
            trees = [ast.Module(body, []) for body in (tree.body, enclosing)]
            modules = (compile(module, "", "exec", flags, dont_inherit=True) for module in trees)
            if not any(code in _walk_code(module) for module in modules):
                return None
    except SyntaxError, ValueError:
        return None
    matches = [node for node in ast.walk(enclosing[0]) if _matches_code(node, code)]
    return matches[-1] if matches else None


def _matches_code(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = (node.decorator_list[0] if node.decorator_list else node).lineno
        return (node.name, first_line) == (code.co_name, code.co_firstlineno)
    if not isinstance(node, ast.Lambda) or code.co_name != "<lambda>":
        return False
    # One line may hold several lambdas, so compare the columns of the instructions.
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    positions = [(line, column) for line, _, column, stop in code.co_positions() if stop]
    return bool(positions) and all(start <= position < end for position in positions)


def _strip_definition(node: Any) -> ast.FunctionDef:
    if isinstance(node, ast.Lambda):
        definition: Any = ast.parse("def anonymous(): return").body[0]
        definition.args = node.args
        definition.body = [ast.copy_location(ast.Return(node.body), node)]
        node = ast.copy_location(definition, node)
    node.decorator_list, node.type_params, node.returns = [], [], None
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    return node


def _build_pruned_values(references: list[Any]) -> dict[int, Any]:
    """Return, by `id`, pruned copies of the dictionaries and modules read only by constant keys.

    A script that reads CONFIG["depth"] must not leak CONFIG["api_key"] into a result. `references`
    lists each object of a pickle, once for each reference to it.
    """
    reference_counts, values = Counter(map(id, references)), {id(item): item for item in references}
    referrers: dict[int, set[tuple[int, Any]]] = defaultdict(set)
    used_keys: dict[int, set[Any]] = defaultdict(set)
    unprunable_ids: set[int] = set()
    for function in (item for item in values.values() if isinstance(item, FunctionType)):
        for name, ops in _iterate_global_reads(function):
            referrer, value = (id(function), name), function.__globals__[name]
            while access := _parse_access(value, ops):
                referrers[id(value)].add(referrer)
                used_keys[id(value)].add(key := access[0])
                referrer, value, ops = (id(value), key), _get_items(value).get(key), access[1]
            unprunable_ids.add(id(value))

    def is_prunable(key: int) -> bool:
        is_direct = key not in unprunable_ids and reference_counts[key] == len(referrers[key])
        owners = (owner for owner, _ in referrers[key] if owner in used_keys)
        return key in used_keys and is_direct and all(map(is_prunable, owners))

    pruned = {key: _create_container(values[key]) for key in list(used_keys) if is_prunable(key)}
    for key, container in pruned.items():
        items = (item for item in _get_items(values[key]).items() if item[0] in used_keys[key])
        _get_items(container).update((name, pruned.get(id(item), item)) for name, item in items)
    return pruned


def _iterate_global_reads(function: FunctionType) -> Iterator[tuple[str, list[dis.Instruction]]]:
    """Yield each global name that `function` loads, with the instructions that follow."""
    is_user_code = is_user_file(function.__code__.co_filename)
    for code in _walk_code(function.__code__) if is_user_code else ():
        ops = [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]
        for index, op in enumerate(ops):
            if op.opname in ("LOAD_GLOBAL", "LOAD_NAME") and op.argval in function.__globals__:
                yield op.argval, ops[index + 1 :]


def _parse_access(value: Any, ops: list[dis.Instruction]) -> tuple[Any, list[Any]] | None:
    """Return the constant key by which `ops` read from `value`, and the remaining instructions."""
    opnames = "".join(f"{op.opname} " for op in ops[:4])
    if isinstance(value, ModuleType) and opnames.startswith("LOAD_ATTR "):
        is_user_global = is_user_file(vars(value).get("__file__")) and ops[0].argval in vars(value)
        return (ops[0].argval, ops[1:]) if is_user_global else None
    if type(value) is not dict:
        return None
    if re.match(f"{_CONSTANT_LOAD}BINARY_OP ", opnames) and ops[1].argrepr == "[]":
        return ops[0].argval, ops[2:]
    is_call = re.match(f"LOAD_ATTR ({_CONSTANT_LOAD}){{1,2}}CALL ", opnames)
    return (ops[1].argval, []) if is_call and ops[0].argval == "get" else None


def _get_items(container: Any) -> dict[Any, Any]:
    return vars(container) if isinstance(container, ModuleType) else container


def _create_container(original: Any) -> Any:
    return ModuleType(original.__name__) if isinstance(original, ModuleType) else {}
