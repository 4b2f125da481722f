"""Arrays as an address and a length, which Numba compiles much sooner than its own, and to tighter loops.

A span has `len`, indices and slices. They are never negative and are not checked.
"""

from __future__ import annotations

import hashlib
import operator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing import templates
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    lower_cast,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

_I64 = ir.IntType(64)
_WORDS_PER_SPAN = 3


class Span(types.Type):
    """With two dimensions, its items are rows."""

    def __init__(self, dtype: Any, ndim: int = 1) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"Span({dtype}, {ndim})")

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        return "Span", (self.dtype, self.ndim)


class BundleType(types.Type):
    def __init__(self, spans: dict[str, Span]) -> None:
        self.spans = spans
        super().__init__(f"Bundle_{hashlib.sha256(repr(spans).encode()).hexdigest()[:16]}")


class Bundle:
    """Contiguous arrays that compiled code receives as one pointer, and sees as attributes that are spans."""

    def __init__(self, **arrays: np.ndarray) -> None:
        if not all(array.flags.c_contiguous for array in arrays.values()):
            raise ValueError("A bundle's arrays must be contiguous.")
        vars(self).update(arrays)
        self._table = np.array([(a.ctypes.data, len(a), a.shape[-1]) for a in arrays.values()], np.uint64)
        self._address = self._table.ctypes.data
        self._numba_type_ = BundleType({name: Span(numba.from_dtype(a.dtype), a.ndim) for name, a in arrays.items()})


@register_model(Span)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: Span) -> None:
        sizes = [(name, types.int64) for name in ("length", "width")[: span.ndim]]
        super().__init__(manager, span, [("data", types.CPointer(span.dtype)), *sizes])


register_model(BundleType)(models.OpaqueModel)


def element_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Point at `array[index]`, given a call's first two arguments."""
    kind, index = signature.args[0], context.cast(builder, arguments[1], signature.args[1], types.int64)
    if not isinstance(kind, Span):
        return builder.gep(context.make_array(kind)(context, builder, arguments[0]).data, [index])
    if kind.ndim == 2:
        index = builder.mul(index, builder.extract_value(arguments[0], 2))
    return builder.gep(builder.extract_value(arguments[0], 0), [index], inbounds=True)


def _flat_span(context: Any, builder: Any, span: Span, data: Any, length: Any) -> Any:
    value = builder.insert_value(ir.Constant(context.get_value_type(span), ir.Undefined), data, 0)
    return builder.insert_value(value, length, 1)


@lower_cast(types.Array, Span)
def _span_of_array(context: Any, builder: Any, source: Any, span: Span, value: Any) -> Any:
    array = context.make_array(source)(context, builder, value)
    return _flat_span(context, builder, span, array.data, array.nitems)


@intrinsic
def span(_: Any, array: Any) -> Any:
    """See a flat, contiguous array as a span."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], array, signature.return_type)

    return Span(array.dtype)(array), emit


@templates.infer_global(operator.getitem)
class _GetItem(templates.AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        span, index = arguments
        if isinstance(span, Span) and isinstance(index, types.Integer):
            return templates.signature(span.dtype if span.ndim == 1 else Span(span.dtype), span, types.int64)
        if isinstance(span, Span) and span.ndim == 1 and index == types.slice2_type:
            return templates.signature(span, span, index)
        return None


@templates.infer_global(operator.setitem)
class _SetItem(templates.AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        span, index, _ = arguments
        if isinstance(span, Span) and span.ndim == 1 and isinstance(index, types.Integer):
            return templates.signature(types.none, span, types.int64, span.dtype)
        return None


@templates.infer_global(len)
class _Length(templates.AbstractTemplate):
    def generic(self, arguments: Any, _: Any) -> Any:
        return templates.signature(types.int64, *arguments) if isinstance(arguments[0], Span) else None


@lower_builtin(operator.getitem, Span, types.Integer)
def _get_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    span, address = signature.args[0], element_address(context, builder, signature, arguments)
    if span.ndim == 1:
        return context.unpack_value(builder, span.dtype, address)
    return _flat_span(context, builder, signature.return_type, address, builder.extract_value(arguments[0], 2))


@lower_builtin(operator.getitem, Span, types.SliceType)
def _get_slice(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data, length = (builder.extract_value(arguments[0], field) for field in range(2))
    start, stop = (builder.extract_value(arguments[1], field) for field in range(2))
    stop = builder.select(builder.icmp_signed("<", stop, length), stop, length)
    return _flat_span(context, builder, signature.args[0], builder.gep(data, [start]), builder.sub(stop, start))


@lower_builtin(operator.setitem, Span, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = element_address(context, builder, signature, arguments)
    context.pack_value(builder, signature.args[0].dtype, arguments[2], address)
    return context.get_dummy_value()


@lower_builtin(len, Span)
def _length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_value(arguments[0], 1)


@templates.infer_getattr
class _BundleAttributes(templates.AttributeTemplate):
    key = BundleType

    def generic_resolve(self, bundle: BundleType, name: str) -> Span | None:
        return bundle.spans.get(name)


@lower_getattr_generic(BundleType)
def _get_span(context: Any, builder: Any, bundle: BundleType, table: Any, name: str) -> Any:
    kind = context.get_value_type(bundle.spans[name])
    entry = builder.gep(table, [_I64(8 * _WORDS_PER_SPAN * list(bundle.spans).index(name))])
    span = builder.load(builder.bitcast(entry, kind.as_pointer()))
    span.set_metadata("invariant.load", builder.module.add_metadata([]))
    return span


@unbox(BundleType)
def _unbox_bundle(_: BundleType, bundle: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(bundle, "_address")
    table = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(table)
