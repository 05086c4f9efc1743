"""The allowlist of compiled code: syntax, calls, and the operand types of each operation.

Each type has a one-letter code, and an operation is listed with a regular expression over the
codes of its operands:

    i  int          b  Python's bool                t  tuple of numbers    a  array of floats
    f  float        B  Python's or NumPy's bool     l  list of numbers     k  array of ints
    s  str          n  None                         m  sequence of bools   r  range or iterator
    z  slice        x  index with a slice           c  other sequence      v  view or agent
"""

import math
import re
from typing import Any

import numpy as np
from numba.core import ir, types, utils

# The compile error for each opcode that numba would accept, or would miss in an exception handler.
UNLISTED_OPCODES = {
    **dict.fromkeys(("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"), "it sets a global or a field"),
    **dict.fromkeys(("DELETE_FAST", "DELETE_GLOBAL", "DELETE_ATTR"), "it has `del` or `except as`"),
    **dict.fromkeys(("BUILD_MAP", "BUILD_SET"), "it uses a dictionary or a set"),
    **dict.fromkeys(("IMPORT_NAME", "RETURN_GENERATOR"), "it uses `import` or `yield`"),
    **dict.fromkeys(("MAKE_CELL", "MAKE_FUNCTION"), "it has a nested function or a generator"),
}
# NumPy adds two of its booleans as `or`, so the other operand of a "B" must be a number.
_ARITHMETIC_PATTERN = "[bif][bif]|B[if]|[if]B|[ak][ifak]|[if][ak]"
# Each operand pattern, with its functions, operator symbols, attributes and IR operations.
_OPERATION_GROUPS: list[tuple[str, tuple[Any, ...]]] = [
    ("[bif][bif]|B[if]|[if]B|a[ifak]", ("+=", "-=", "*=", "/=")),
    (f"{_ARITHMETIC_PATTERN}|[bifa]|ll|li", ("+", "-", "*", "/")),
    ("[if][if]", ("//", "%", "**", "//=", "%=", "**=", pow, divmod)),
    ("[bB][bB]|ii", ("&", "|", "^", "&=", "|=", "^=")),
    ("[bBif][bBif]|ss", ("<", "<=", ">", ">=", "==", "!=")),
    ("[^?]n|bb", ("is", "is not")),
    ("[tl][if]|m[bB]", ("in", ".index")),
    ("[bBifntl]", (bool, "not")),
    ("[tlmcs]i|[tlmc]z|[ak][itzx]", ("getitem",)),
    ("[lmc]i[^?]|a[itzx][bBiftlak]|k[itzx][bBik]", ("setitem",)),
    ("[lmc][^?]", (".append",)),
    ("[tlmcakr]+i?", ("getiter", "exhaust_iter", len, zip, enumerate)),
    ("", ("build_list", "build_tuple", "cast", "phi", "null", "undef")),
    ("", ("iternext", "pair_first", "pair_second")),
    ("[in]+", (range, slice)),
    ("[bBifs]", (int, float, ord)),
    ("[tlr]", (list, np.array)),
    ("m", (any, all)),
    ("[tlmak]", (sum,)),
    ("[if][if]+|[tlak]", (min, max)),
    ("[if]", (abs, round, math.floor, math.ceil, math.trunc, math.fabs, math.sqrt, np.sign)),
    ("[if]", (math.exp, math.log, math.log2, math.log10, math.log1p, math.tanh, math.isfinite)),
    ("[if]", (math.sin, math.cos, math.tan, math.asin, math.acos, math.atan, math.isinf)),
    ("[if]", (math.degrees, math.radians, np.degrees, np.radians, np.deg2rad, np.rad2deg)),
    ("[if][if]|tt", (math.atan2, math.hypot, math.copysign, math.pow, math.dist)),
    ("f", (np.floor, np.ceil, math.isnan)),
    ("[if][if][if]", (np.clip,)),
    ("[if][tlak][tlak]", (np.interp,)),
    ("[tlak]", (np.max, np.min, np.argmax, np.argmin)),
    ("[ak]", (".max", ".min", ".argmax", ".argmin", ".copy", ".shape", ".size")),
    ("[ifak]", (np.abs, np.sqrt)),
    ("[ifak][ifak]", (np.minimum, np.maximum)),
    # These may differ in the last digit, as NumPy's own results do between processors and layouts.
    ("[ifak]", (np.exp, np.log, np.tanh, np.sin, np.cos, np.tan)),
    ("[if][if]", (np.hypot, np.arctan2)),
    ("aa", (np.dot,)),
    ("[tlak]", (np.sum, np.mean, ".sum", ".mean", np.linalg.norm)),
]
OPERATIONS = {operation: pattern for pattern, group in _OPERATION_GROUPS for operation in group}
_SCALAR_CODES = {types.int64: "i", types.float64: "f", types.boolean: "b", types.none: "n"}
_SCALAR_CODES |= {types.string: "s", types.slice2_type: "z", types.slice3_type: "z"}


class CompileError(Exception):
    """The `cause` for which a function runs as Python, with its source `file` and `line`."""

    def __init__(self, cause: str, file: str = "", line: int = 0) -> None:
        super().__init__(f"[{cause}|{file}|{line}]")  # numba propagates only the message.
        self.cause, self.file, self.line = cause, file, line


def parse_numba_error(error: Exception, files: dict[str, int]) -> CompileError:
    """Return the cause and location of `error`. `files` maps each user file to a default line."""
    message = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    if regex_match := re.search(r"\[([^\[\n]+?)\|(.*?)\|(\d+)\]", message):
        return CompileError(regex_match[1], regex_match[2], int(regex_match[3]))
    locations = re.findall(r'File "(.+?)", line (\d+)', message)
    matches = [(f, line) for name, line in locations for f in files if f.endswith(name.strip("./"))]
    file, line = (matches or list(files.items()))[0]
    cause = "a variable has several types" if "unify" in message else "an operation is not listed"
    if re.search(r">>> (setitem|i\w+)\((readonly|\w*Tuple)|'append' of type \w*Tuple", message):
        cause = "it modifies a global, a default or a tuple"
    return CompileError(cause, file, int(line))


def get_type_code(type_: Any) -> str:
    """Return the code of a numba type, or "?" for a type that is not listed."""
    type_ = types.unliteral(type_.type if isinstance(type_, types.Optional) else type_)
    if isinstance(type_, types.Array):
        return {types.float64: "a", types.int64: "k"}.get(type_.dtype, "?")
    if isinstance(type_, types.BaseTuple | types.List):
        is_list = isinstance(type_, types.List)
        codes = set(map(get_type_code, [type_.dtype] if is_list else type_))
        if codes <= set("if"):
            return "l" if is_list else "t"
        return "v" if "?" in codes else "x" if "z" in codes else "m" if codes == {"b"} else "c"
    is_iterable = isinstance(type_, types.RangeType | types.IteratorType)
    return "r" if is_iterable else _SCALAR_CODES.get(type_, "?")


def is_lossless(source: Any, target: Any) -> bool:
    """Return whether numba's cast from type `source` to `target` preserves a value's meaning."""
    if isinstance(source, types.BaseTuple) and isinstance(target, types.BaseTuple):
        is_renamed = isinstance(target, types.BaseNamedTuple) and source != target
        return not is_renamed and all(map(is_lossless, source, target, strict=False))
    return get_type_code(source) + get_type_code(target) not in ("bi", "bf", "fi", "fb", "ib")


def check_statement(statement: Any, state: Any, get_operation: Any, uses_numpy: bool) -> None:
    """Raise `CompileError` if a statement of numba's typed `state` is not in `OPERATIONS`."""

    def get_type(operand: Any) -> Any:
        return state.typemap[operand.name] if isinstance(operand, ir.Var) else operand

    def get_code(operand: Any) -> str:
        # Any bool may be a NumPy bool, except for a field of a `View` or an `Outcome`.
        definitions = state.func_ir._definitions.get(getattr(operand, "name", None), ())
        is_field = len(definitions) == 1 and getattr(definitions[0], "op", None) == "getattr"
        is_native = is_field and re.match(r"(View|Outcome)\(", get_type(definitions[0].value).name)
        code = get_type_code(get_type(operand))
        return "B" if code == "b" and uses_numpy and not is_native else code

    match node := statement.value if isinstance(statement, ir.Assign) else statement:
        case ir.Expr(op="binop" | "inplace_binop" | "unary"):
            operation = utils.OPERATORS_TO_BUILTINS[node.fn]
            operands = [node.value] if node.op == "unary" else [node.lhs, node.rhs]
        case ir.Expr(op="getitem" | "static_getitem"):
            index = node.index if node.op == "getitem" else node.index_var or types.int64
            operation, operands = "getitem", [node.value, index]
        case ir.SetItem() | ir.StaticSetItem():
            index = getattr(node, "index_var", node.index)
            operation, operands = "setitem", [node.target, index, node.value]
        case ir.Expr(op="getattr") if get_code(node.value) in "bBifakr":
            operation, operands = f".{node.attr}", [node.value]
        case ir.Expr(op="call"):
            callee = get_type(node.func)
            operands = [*node.args, *get_type(node.vararg or ()), *dict(node.kws).values()]
            operation = get_operation(callee)
            if isinstance(callee, types.BoundFunction):
                name = f".{state.func_ir.get_definition(node.func).attr}"
                operation = None if get_code(callee.this) == "v" else name
                operands = [callee.this, *operands]
        case ir.Expr(op=name) if name != "getattr":
            operation, operands = name, [node.value] if name in ("getiter", "exhaust_iter") else []
        case _:
            return
    location, codes = (statement.loc.filename, statement.loc.line), "".join(map(get_code, operands))
    if operation and not re.fullmatch(OPERATIONS.get(operation, "unlisted"), codes):
        name, hint = getattr(operation, "__name__", operation), " without int()" * ("B" in codes)
        raise CompileError(f"`{name}` is not compiled for operands of these types{hint}", *location)
    stores_item = operation in ("setitem", ".append", ".index", "in") and codes[0] in "lmc"
    if stores_item and not is_lossless(get_type(operands[-1]), get_type(operands[0]).dtype):
        raise CompileError("it mixes item types in a list. Write 0.0 for a float", *location)
