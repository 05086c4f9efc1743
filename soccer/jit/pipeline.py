"""Variants of numba's compiler pipeline that omit work which the package's functions do not need.

numba optimises every function together with all of its callees, and emits machine code for it. Here
a function that only compiled code calls remains LLVM IR, and is optimised as part of its caller.
"""

import gc
import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

from llvmlite import binding as llvm
from numba import extending
from numba.core import (
    codegen,
    compiler,
    ir,
    ir_utils,
    lowering,
    typed_passes,
    untyped_passes,
)
from numba.core.compiler_machinery import PassManager, register_pass
from numba.cpython import builtins

# The passes for language features that the package's own functions do not use, or for diagnostics.
UNUSED_PASSES = dict.fromkeys(
    (
        "InlineClosureLikes",
        "RewriteDynamicRaises",
        "MakeFunctionToJitFunction",
        "FindLiterallyCalls",
        "LiteralUnroll",
        "LiteralPropagationSubPipelinePass",
        "InlineOverloads",
        "NopythonRewrites",
        "NoPythonSupportedFeatureValidation",
        "AnnotateTypes",
        "DumpParforDiagnostics",
    )
)
# The constant that `intrinsics.get_variant` reads. Each library with machine code defines its own.
VARIANT_SYMBOL = "soccer.variant"


@cache
def _create_pass_builder(generator: Any) -> Any:
    return generator._pass_builder()


class _NativeLibrary(codegen.JITCodeLibrary):
    """A code library that inlines its callees, and then runs LLVM's full pipeline only once."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, _create_pass_builder(self._codegen))

    def define_variant(self, variant: int) -> None:
        """Define `VARIANT_SYMBOL`, which overrides the weak definitions that are linked later."""
        definition = f'@"{VARIANT_SYMBOL}" = weak_odr constant i64 {variant}'
        self.add_llvm_module(llvm.parse_assembly(definition))

    def _optimize_final_module(self) -> None:
        self._final_module.get_global_variable(VARIANT_SYMBOL).linkage = "internal"
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, _create_pass_builder(self._codegen))
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _IRLibrary(_NativeLibrary):
    """A code library that remains LLVM IR, without machine code or a bound environment."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)
    _shared_module: Any

    def define_variant(self, variant: int) -> None:
        pass

    def finalize(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """Return a module with this function and, once each, all that it calls."""
        if self._shared_module is None:
            libraries, self._shared_module = [self], self._final_module.clone()
            for library in libraries:
                callees = library._linking_libraries if isinstance(library, _IRLibrary) else ()
                libraries.extend(item for item in dict.fromkeys(callees) if item not in libraries)
            for library in libraries[1:]:
                is_ir = isinstance(library, _IRLibrary)
                module = library._final_module if is_ir else library._get_module_for_linking()
                self._shared_module.link_in(module, preserve=True)
            for function in self._shared_module.functions:
                if not function.is_declaration and function.linkage == llvm.Linkage.external:
                    function.linkage = "linkonce_odr"
        return self._shared_module

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _Lower(lowering.Lower):
    def lower_block(self, block: Any) -> None:
        """Lower `block` without an error context for each statement, or any needless `del`."""
        self.pre_block(block)
        for statement in block.body:
            if self.context.enable_nrt or not isinstance(statement, ir.Del):
                self.loc = statement.loc
                self.lower_inst(statement)
        self.post_block(block)


@register_pass(mutates_CFG=True, analysis_only=False)
class NativeLowering(typed_passes.NativeLowering):
    """The lowering pass for functions that get machine code."""

    lowering_class, library_class = _Lower, _NativeLibrary
    _name = "soccer_native_lowering"

    def run_pass(self, state: Any) -> bool:
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.library.define_variant(getattr(state.func_id.func, "variant", 0))
        return super().run_pass(state)


@register_pass(mutates_CFG=True, analysis_only=False)
class InlineLowering(NativeLowering):
    """The lowering pass for functions that only other compiled code calls."""

    library_class = _IRLibrary
    _name = "soccer_inline_lowering"


def _define_extremum(compare: Any) -> Any:
    """Return an intrinsic that selects its second argument if `compare(second, first)` is true."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builtins.do_minmax(context, builder, signature.args, values, compare)

    return extending.intrinsic(lambda typing, a, b: (typing.unify_types(a, b)(a, b), generate_code))


# By built-in function and argument count. numba would compile a function for each argument type.
_INTRINSICS = {
    (max, 2): _define_extremum(operator.gt),
    (min, 2): _define_extremum(operator.lt),
    (int, 1): builtins.cast_int,
}


@register_pass(mutates_CFG=False, analysis_only=False)
class _IntrinsicsPass(untyped_passes.WithLifting):
    """A pass that replaces calls by `_INTRINSICS`, in code that handles no user's values."""

    _name = "soccer_intrinsics"

    def run_pass(self, state: Any) -> bool:
        for block in () if state.flags.nrt else state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                callee = ir_utils.guard(ir_utils.get_definition, state.func_ir, call.func)
                if isinstance(callee, ir.Global) and callee.value in (max, min, int):
                    callee.value = _INTRINSICS.get((callee.value, len(call.args)), callee.value)
        return True


class _PassManager(PassManager):
    def _runPass(self, index: int, compiler_pass: Any, state: Any) -> None:
        """Run the pass without numba's event, whose description takes longer than most passes."""
        compiler_pass.analysis = self._analysis
        compiler_pass.run_pass(state)


@contextmanager
def pause_garbage_collector() -> Iterator[None]:
    """Disable the cyclic garbage collector within the context."""
    with ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        yield


def build_pipeline_options(lowering_pass: type, **replacements: type | None) -> dict[str, Any]:
    """Return `njit` options for numba's pipeline with `lowering_pass` as its lowering pass.

    `replacements` maps the class name of any other pass to its substitute, or to None to remove it.
    """
    replacements["NativeLowering"] = lowering_pass

    class Compiler(compiler.CompilerBase):
        def define_pipelines(self) -> list[Any]:
            passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state).passes
            pipeline = _PassManager("nopython")
            # That pass inserts `del` statements, which only reference counting needs.
            substitutes = replacements | ({} if self.state.flags.nrt else {"IRLegalization": None})
            pipeline.passes = [
                (replacement, description)
                for compiler_pass, description in passes
                if (replacement := substitutes.get(compiler_pass.__name__, compiler_pass))
            ]
            pipeline.finalize()
            return [pipeline]

        def compile_extra(self, function: Any) -> Any:
            with pause_garbage_collector():  # Compiling allocates millions of long-lived objects.
                return super().compile_extra(function)

    # CPython maps and unmaps a chunk of its frame stack whenever calls cross the chunk's boundary,
    # which numba's do constantly. A huge frame forces one chunk that also holds all of its callees.
    method = Compiler.compile_extra
    method.__code__ = method.__code__.replace(co_stacksize=2**15)
    return {"pipeline_class": Compiler, "no_cfunc_wrapper": True}


NATIVE_OPTIONS = build_pipeline_options(
    NativeLowering, WithLifting=_IntrinsicsPass, **UNUSED_PASSES
)
INLINED_OPTIONS = build_pipeline_options(
    InlineLowering, WithLifting=_IntrinsicsPass, **UNUSED_PASSES
)
