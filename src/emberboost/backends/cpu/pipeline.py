"""A shorter way through Numba's compiler.

Numba optimises each function and makes machine code of it, and then again in each of its callers, and once more for
each literal that it is called with. Here a callee stops at LLVM's IR, and only an entry point goes further.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from numba import types
from numba.core import codegen, compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import lower_builtin
from numba.np.numpy_support import from_dtype

from emberboost.backends.cpu.spans import Span
from emberboost.formulas.language import is_formula
from emberboost.formulas.signatures import SCALARS, signature_of

OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)
_DECLARED = {"bool": types.boolean} | {name: from_dtype(kind(0).dtype) for name, kind in SCALARS.items()}
_call_types: dict[Any, Any] = {}


class _RememberingTyper:
    """Numba's typing context, which would try all of an operator's overloads at each use and in each pass."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        key = (function, tuple(arguments), tuple(dict(keywords).items()))
        if _call_types.get(key) is None:
            _call_types[key] = self._context.resolve_function_type(function, arguments, keywords)
        return _call_types[key]

    def resolve_value_type(self, value: Any) -> Any:
        if not callable(value):
            return self._context.resolve_value_type(value)
        if _call_types.get(value) is None:
            _call_types[value] = self._context.resolve_value_type(value)
        return _call_types[value]

    def resolve_setitem(self, *kinds: Any) -> Any:
        if _call_types.get(kinds) is None:
            _call_types[kinds] = self._context.resolve_setitem(*kinds)
        return _call_types[kinds]


@cache
def _size_of(kind: Any) -> int:
    """Numba would have LLVM parse a module for each variable."""
    return int(kind.get_abi_size(cpu_target.target_context.target_data))


class _CalleeLibrary(codegen.JITCodeLibrary):
    """Holds one function's IR as it was lowered."""

    attribute: str | None = None

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if self.attribute and not function.is_declaration and not function.linkage:  # Not Numba's own helpers.
                function.attributes.add(self.attribute)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        return self._final_module


class _EntryLibrary(codegen.JITCodeLibrary):
    _optimize_functions = _CalleeLibrary._optimize_functions
    _linking_libraries: list[Any]

    def finalize(self) -> None:
        self._own_names = {function.name for function in self.get_defined_functions()}
        libraries = list(dict.fromkeys(self._linking_libraries))
        for library in libraries:
            if isinstance(library, _CalleeLibrary):
                libraries += [other for other in dict.fromkeys(library._linking_libraries) if other not in libraries]
        # Numba's own come last: the linker takes from them only what has been asked for.
        self._linking_libraries = sorted(libraries, key=lambda library: not isinstance(library, _CalleeLibrary))
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self.get_defined_functions():
            if function.name not in self._own_names:
                function.linkage = "internal"
        manager, builder = self._codegen._module_pass_manager(opt=2)
        manager.run(self._final_module, builder)


class Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        state, manager = self.state, PassManager("nopython")
        state.typingctx = _RememberingTyper(state.typingctx)
        state.targetctx.get_abi_sizeof = _size_of  # This context is a copy for one function.
        if state.library is None:
            state.library = _EntryLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
            state.library.enable_object_caching()
        for step in _PASSES:
            manager.add_pass(step)
        manager.finalize()
        return [manager]


def register_callee(callee: Any, attribute: str | None) -> None:
    """Let compiled code call a plain function, by position. `attribute` is LLVM's word on whether to inline it."""
    compiled: dict[tuple[Any, ...], Any] = {}

    class Template(templates.AbstractTemplate):
        key = callee

        def generic(self, arguments: Any, keywords: Any) -> Any:
            if keywords or len(arguments) != callee.__code__.co_argcount:
                return None
            kinds = _parameter_types(callee, arguments)
            if kinds not in compiled:
                compiled[kinds] = _compile_callee(callee, kinds, attribute)
            return compiled[kinds].signature

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compiled[signature.args]
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    templates.infer_global(callee, types.Function(Template))
    lower_builtin(callee, types.VarArg(types.Any))(call)


def _parameter_types(callee: Any, arguments: Any) -> tuple[Any, ...]:
    """Choose one version of a callee for all like calls. A formula takes scalars as it declares them, as in C."""
    kinds = [types.unliteral(argument) for argument in arguments]
    if not is_formula(callee):
        return tuple(types.int64 if kind == types.int32 else kind for kind in kinds)
    return tuple(
        Span(kind.dtype) if isinstance(kind, types.Array) and kind.layout == "C" else _DECLARED.get(str(declared), kind)
        for kind, declared in zip(kinds, signature_of(callee).parameters.values(), strict=True)
    )


def _compile_callee(callee: Any, kinds: tuple[Any, ...], attribute: str | None) -> Any:
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, {**OPTIONS, "nopython": True, "no_cpython_wrapper": True})
    flags.no_compile = True
    library = _CalleeLibrary(cpu_target.target_context.codegen(), callee.__qualname__)
    library.attribute = attribute
    contexts = (cpu_target.typing_context, cpu_target.target_context)
    return compiler.compile_extra(*contexts, callee, kinds, None, flags, {}, library, Pipeline)
