"""The numba pipeline for users' functions: it checks the allowlist and inserts the guards."""

import copy
import math
import operator
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, ir, ir_utils, lowering, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import register_pass
from numba.cpython.mathimpl import call_fp_intrinsic

from soccer.jit import guards
from soccer.jit.allowlist import CompileError, check_statement, get_type_code, is_lossless
from soccer.jit.decorators import CHECKED_OPTIONS
from soccer.jit.intrinsics import unwrap_optional
from soccer.jit.pipeline import InlineLowering, build_pipeline_options

# After this many loop iterations a call falls back to Python, where the timeout can interrupt it.
MAX_ITERATION_COUNT = 10_000_000
# By function, the indices of the arguments for which -0.0 and 0.0 give different results.
_SIGNED_ZERO_ARGUMENTS = {math.atan2: [0, 1], np.arctan2: [0, 1], math.copysign: [1]}


def compile_guarded(function: Any) -> Any:
    """Return a dispatcher that compiles `function`, a copy from `Translation`, with guards."""
    options = _PIPELINE_OPTIONS | CHECKED_OPTIONS
    return numba.njit(function, no_cpython_wrapper=True, _nrt=True, **options)


def _get_options(function_id: Any) -> Any:
    """Return the options that `Translation` stored in the globals of a translated function."""
    return function_id.func.__globals__["__options__"]


def _append_call(block: Any, function: Any, argument: Any, target: Any = None) -> Any:
    """Append `target = function(argument)` to a block, and return the target."""
    location = argument.loc
    callee, target = block.scope.make_temp(location), target or block.scope.make_temp(location)
    block.append(ir.Assign(ir.Global("inserted", function, location), callee, location))
    block.append(ir.Assign(ir.Expr.call(callee, [argument], (), location), target, location))
    return target


@register_pass(mutates_CFG=False, analysis_only=False)
class _RewritePass(untyped_passes.WithLifting):
    """A pass that converts return values, and makes `raise` and unassigned reads fall back."""

    _name = "soccer_rewriting"

    def run_pass(self, state: Any) -> bool:
        options = _get_options(state.func_id)
        unassigned, unguarded = {name for name, _ in options.unsafe_reads}, {*options.unsafe_reads}
        for block in state.func_ir.blocks.values():
            statements, block.body = block.body, []
            if isinstance(statements[-1], ir.Raise):
                statements = [ir.StaticRaise(guards.PythonFallback, None, block.loc)]
            for statement in statements:
                value = statement.value if isinstance(statement, ir.Assign) else statement
                for operand in value.list_vars() if isinstance(value, ir.Inst) else [value]:
                    if isinstance(operand, ir.Var) and operand.name in unassigned:
                        _append_call(block, unwrap_optional, operand, operand)
                        unguarded.discard((operand.name, statement.loc.line))
                if options.convert and isinstance(value, ir.Expr) and value.op == "cast":
                    value.value = _append_call(block, options.convert, value.value)
                block.append(statement)
        for name, line in unguarded:  # numba has dropped the read, as in `x = x`.
            raise CompileError(f"`{name}` may be unassigned", state.func_ir.loc.filename, line)
        entry = state.func_ir.blocks[min(state.func_ir.blocks)]
        for name in unassigned:  # numba would read such a variable as 0.
            variable = entry.scope.get_exact(name)
            entry.prepend(ir.Assign(ir.Const(None, entry.loc), variable, entry.loc))
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _TypeInferencePass(typed_passes.NopythonTypeInference):
    """A type inference that rejects lossy unification and operations outside the allowlist."""

    _name = "soccer_checked_type_inference"

    def run_pass(self, state: Any) -> bool:
        context = state.typingctx = copy.copy(state.typingctx)
        unify_pairs = context.unify_pairs

        def unify_losslessly(*pair: Any) -> Any:
            """Return the common type of `pair`, or None. A `Point` and a tuple give a tuple."""
            unnamed = (types.Tuple(t) if isinstance(t, types.BaseNamedTuple) else t for t in pair)
            unified = pair[0] if pair[0] == pair[1] else unify_pairs(*unnamed)
            return unified if unified and all(is_lossless(t, unified) for t in pair) else None

        context.unify_pairs = unify_losslessly
        super().run_pass(state)
        uses_numpy = _get_options(state.func_id).translation.uses_numpy
        for block in state.func_ir.blocks.values():
            for statement in block.body:
                check_statement(statement, state, guards.get_operation, uses_numpy)
        return True


class _GuardedLower(lowering.Lower):
    """A lowering that emits guards for loops, array writes, arithmetic and library calls."""

    def pre_lower(self) -> None:
        super().pre_lower()
        self._iteration_count = cgutils.alloca_once(self.builder, cgutils.intp_t)
        self._loops = ir_utils.compute_cfg_from_blocks(self.blocks).loops()

    def pre_block(self, block: Any) -> None:
        super().pre_block(block)
        if any(block is self.blocks[header] for header in self._loops):
            count = cgutils.increment_index(self.builder, self.builder.load(self._iteration_count))
            self.builder.store(count, self._iteration_count)
            self._emit_guard(self.builder.icmp_signed("<", count, count.type(MAX_ITERATION_COUNT)))

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        if get_type_code(self.typeof(target.name)) in "ak":
            self._emit_call(guards.log_write, types.none, target, index)
        return super().lower_setitem(target, index, value, signature)

    def lower_binop(self, type_: Any, expr: Any, op: Any) -> Any:
        if op in (operator.pow, operator.ipow):
            return self._emit_call(guards.compute_power, type_, expr.lhs, expr.rhs)
        if get_type_code(type_) == "a" and op in guards.IN_PLACE_OPERATORS:
            return self._emit_call(guards.IN_PLACE_OPERATORS[op], type_, expr.lhs, expr.rhs)
        if op in (operator.mul, operator.imul) and get_type_code(type_) == "i":  # It may overflow.
            operands = (self._cast_var(side, types.float64) for side in (expr.lhs, expr.rhs))
            self._guard_magnitude(self.builder.fmul(*operands), types.float64)
        result = super().lower_binop(type_, expr, op)
        return result if op is operator.mod else self._guard_magnitude(result, type_)

    def lower_call(self, type_: Any, expr: Any) -> Any:
        operation = guards.get_operation(self.typeof(expr.func.name))
        if operation in (None, float, abs, min, max, len):  # These cannot overflow.
            return super().lower_call(type_, expr)
        signature = self.fndesc.calltypes[expr]
        codes = "".join(map(get_type_code, (signature.return_type, *signature.args)))
        values = self.fold_call_args(None, signature, expr.args, expr.vararg, expr.kws)
        for index, (value, value_type) in enumerate(zip(values, signature.args, strict=False)):
            if value_type == types.float64 and codes[0] == "i":
                self._guard_magnitude(value, value_type)
            elif value_type == types.float64 and index in _SIGNED_ZERO_ARGUMENTS.get(operation, ()):
                self._emit_guard(self.builder.fcmp_unordered("!=", value, value.type(0)))
        if operation is sum and codes[:2] in ("ft", "fl"):
            uses_numpy = _get_options(self.func_ir.func_id).translation.uses_numpy
            return self._emit_call(guards.FLOAT_SUMS[uses_numpy], type_, *expr.args)
        result = super().lower_call(type_, expr)
        return result if operation is int else self._guard_magnitude(result, type_)

    def _emit_call(self, function: Any, result_type: Any, *variables: Any) -> Any:
        """Emit a call of `function` on the IR `variables`, and cast its result to `result_type`."""
        typing, values = self.context.typing_context, [self.loadvar(v.name) for v in variables]
        function_type, names = typing.resolve_value_type(function), [v.name for v in variables]
        signature = function_type.get_call_type(typing, tuple(map(self.typeof, names)), {})
        result = self.context.get_function(function_type, signature)(self.builder, values)
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def _guard_magnitude(self, value: Any, type_: Any) -> Any:
        """Return `value`, with a guard that a number is below `MAX_EXACT_INTEGER` and not NaN."""
        if get_type_code(type_) in "if":
            number = self.context.cast(self.builder, value, type_, types.float64)
            magnitude = call_fp_intrinsic(self.builder, "llvm.fabs.f64", [number])
            limit = number.type(guards.MAX_EXACT_INTEGER)
            self._emit_guard(self.builder.fcmp_ordered("<", magnitude, limit))
        return value

    def _emit_guard(self, condition: Any) -> None:
        """Emit code that raises `PythonFallback` unless `condition` is true."""
        with cgutils.if_unlikely(self.builder, self.builder.not_(condition)):
            self.return_exception(guards.PythonFallback)


@register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(InlineLowering):
    _name = "soccer_guarded_lowering"
    lowering_class = _GuardedLower


# numba's rewrites would fuse array expressions, and so hide them from `_GuardedLower`.
_PASSES = {"WithLifting": _RewritePass, "NopythonTypeInference": _TypeInferencePass}
_PIPELINE_OPTIONS = build_pipeline_options(_LoweringPass, NopythonRewrites=None, **_PASSES)
