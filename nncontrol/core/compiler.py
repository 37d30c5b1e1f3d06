"""Numba's compiler, without the work that it would do twice.

Numba optimises every function and makes machine code of it, and then does both again inside each caller. Here a kernel
that allocates nothing is optimised once, with its callees, and one that is only linked into others skips its own turn.
"""

import gc
from types import SimpleNamespace
from typing import Any

from llvmlite import binding as llvm
from numba import config
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

STACK_WORDS = 2**15


class _Library(JITCodeLibrary):
    """Numba's several rounds serve to remove the counting of references, so code that counts them keeps those."""

    counts_references = True

    def _pass_builder(self) -> Any:
        tuning = llvm.create_pipeline_tuning_options(int(config.OPT))
        tuning.loop_vectorization, tuning.slp_vectorization = bool(config.LOOP_VECTORIZE), False
        tuning.loop_unrolling = False  # it takes a tenth of the time, and gains nothing on loops as short as ours
        return llvm.create_pass_builder(self._codegen._tm, tuning)

    def _optimize_functions(self, module: Any) -> None:
        if self.counts_references:
            super()._optimize_functions(module)
            return
        module.data_layout = self._codegen._data_layout
        shrinking = llvm.create_new_module_pass_manager()
        shrinking.add_sroa_pass()
        shrinking.add_simplify_cfg_pass()
        shrinking.run(module, self._pass_builder())

    def _optimize_final_module(self) -> None:
        if self.counts_references:
            super()._optimize_final_module()
            return
        builder = self._pass_builder()
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()  # for a callee that counts them
        passes.run(self._final_module, builder)


class _LinkedLibrary(_Library):
    @property
    def codegen(self) -> Any:
        """Numba asks for it only to hand machine code its Python environment."""
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class KernelCompiler(Compiler):
    """A ``pipeline_class`` for ``numba.njit``."""

    library = _Library

    def define_pipelines(self) -> Any:
        state = self.state
        state.library = self.library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.counts_references = state.flags.nrt
        state.library.enable_object_caching()
        return super().define_pipelines()

    def compile_extra(self, function: Any) -> Any:
        collecting = gc.isenabled()
        gc.disable()  # searching the compiler's many objects for cycles takes a tenth of its time
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()

    # CPython maps a small block of memory whenever its frames outgrow the last, and frees it on return. That takes
    # another tenth in the compiler's deep recursions. A large frame gets a large block, with room for those after it.
    compile_extra.__code__ = compile_extra.__code__.replace(co_stacksize=STACK_WORDS)


class OnlyLinked(KernelCompiler):
    """Such a kernel has no address, and nothing to keep on disk."""

    library = _LinkedLibrary
