"""How Numba compiles, stores and loads the kernels of `jit.py`. Only this file reaches into Numba's internals."""

import contextlib
import gc
import hashlib
import pickle
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
from numba.core import caching, codegen, compiler, config, errors, registry, serialize
from numba.core.compiler_lock import global_compiler_lock

from farflung._util import jit, kernel_cache

_OPTIONS = {"nopython": True, "nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Cache(caching.NullCache):
    """Unlike Numba's, it loads a kernel without the compiler's library, which takes longer than a small job."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._package = function, function.__module__.rpartition(".")[0]

    def _name(self, signature: Any, context: Any) -> str:
        key = signature, context.codegen().magic_tuple(), numba.__version__, sys.version, config.BOUNDSCHECK, config.OPT
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return f"{self._function.__module__}.{self._function.__name__}.{digest}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (content := kernel_cache.read(self._package, self._name(signature, context))) is None:
            jit.start_compiling()
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses in this process
            name = self._name(signature, result.target_context)
            kernel_cache.write(self._package, name, serialize.dumps(result._reduce()))


class _KernelLibrary(codegen.JITCodeLibrary):
    """A kernel's code, optimised once, as a whole, with all that it calls."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Without Numba's first round, which serves to drop reference counts."""
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _InlinedLibrary(_KernelLibrary):
    """Code that never runs by itself, so it is neither optimised nor turned into machine code."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Pipeline(compiler.Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        kind = _InlinedLibrary if self.state.flags.forceinline else _KernelLibrary
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _Kernel(registry.CPUDispatcher):
    @global_compiler_lock
    def compile(self, signature: Any) -> Any:
        """The garbage collector would take a fifth of the time. Without the lock, two threads could leave it off."""
        collects = gc.isenabled()
        gc.disable()
        try:
            return super().compile(signature)
        finally:
            if collects:
                gc.enable()


class _Inlined(registry.CPUDispatcher):
    def get_call_template(self, arguments: Any, named: Any) -> Any:
        """Numba would compile anew for each constant argument. That is only needed for a number of lanes."""
        plain = tuple(map(numba.types.unliteral, arguments))
        with contextlib.suppress(*([errors.TypingError, AttributeError] if plain != tuple(arguments) else [])):
            return super().get_call_template(plain, named)
        return super().get_call_template(arguments, named)


def kernel(function: Callable[..., Any]) -> Any:
    if config.DISABLE_JIT:
        raise jit.CannotCompileError("this job needs compiled code, and NUMBA_DISABLE_JIT forbids that; unset it")
    made = _Kernel(function, targetoptions=_OPTIONS, pipeline_class=_Pipeline)
    made._cache = _Cache(function)
    return made


def entry_point(dispatcher: Any, arguments: tuple[Any, ...]) -> Any:
    return dispatcher.compile(tuple(map(dispatcher.typeof_pyval, arguments)))


def inline(function: Callable[..., Any]) -> Any:
    options = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return _Inlined(function, targetoptions=options, pipeline_class=_Pipeline)


def intrinsic(function: Callable[..., Any], prefer_literal: bool = False) -> Any:
    return numba.extending.intrinsic(prefer_literal=prefer_literal)(function)


def type_of(function: Any) -> Any:
    context = registry.cpu_target.typing_context
    context.refresh()  # an intrinsic has only just been registered
    return context.resolve_value_type(function)
