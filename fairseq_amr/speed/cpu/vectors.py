"""Operations that Numba lacks, or would not vectorize: its vectorizer is slow on loops as short as an attention head.

A head's size is the length of the tuple `lanes`, which makes it part of the type, and so known when compiling.
A pointer to `uint16` points to bf16.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, register_model

from fairseq_amr.speed.cpu.jit import helper

# Callers leave out the first parameter, which a type checker cannot know.
intrinsic: Any = _intrinsic

FLOAT, WORD = ir.FloatType(), ir.IntType(32)
_FAST = ("fast",)


class Vector(types.Type):
    """Floats that stay in registers."""

    def __init__(self, size: int) -> None:
        super().__init__(f"Vector({size})")
        self.size = size


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(FLOAT, kind.size))


def call(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **options)


def repeated(builder: Any, value: Any, size: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, size)(None), value, WORD(0))
    return builder.shuffle_vector(single, single, ir.VectorType(WORD, size)(None))


def prefetch_lines(builder: Any, address: Any, size: int) -> None:
    for offset in range(0, size, 64):
        line = builder.inttoptr(builder.add(address, address.type(offset)), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), line, WORD(0), WORD(3), WORD(1))


def _vector_at(context: Any, builder: Any, kind: Any, values: Any, size: int) -> Any:
    vector = ir.VectorType(context.get_data_type(kind.dtype), size)
    return builder.bitcast(builder.gep(values[0], [values[1]]), vector.as_pointer())


@intrinsic
def load(typing: Any, start: Any, offset: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        loaded = builder.load(_vector_at(context, builder, start, values, len(lanes)), align=2)
        if start.dtype == types.float32:
            return loaded
        words = ir.VectorType(WORD, len(lanes))  # a bf16 is the upper half of a float32
        widened = builder.shl(builder.zext(loaded, words), words([16] * len(lanes)))
        return builder.bitcast(widened, ir.VectorType(FLOAT, len(lanes)))

    return Vector(len(lanes))(start, types.intp, lanes), build


@intrinsic
def store(typing: Any, start: Any, offset: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        stored, size = values[2], vector.size
        if start.dtype != types.float32:
            words = ir.VectorType(WORD, size)
            rounded = builder.add(builder.bitcast(stored, words), words([0x8000] * size))
            stored = builder.trunc(builder.lshr(rounded, words([16] * size)), ir.VectorType(ir.IntType(16), size))
        builder.store(stored, _vector_at(context, builder, start, values, size), align=2)

    return types.void(start, types.intp, vector), build


@intrinsic
def prefetch(typing: Any, start: Any, offset: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.ptrtoint(builder.gep(values[0], [values[1]]), values[1].type)
        prefetch_lines(builder, address, len(lanes) * start.dtype.bitwidth // 8)

    return types.void(start, types.intp, lanes), build


@intrinsic
def zeros(typing: Any, lanes: Any) -> Any:
    return Vector(len(lanes))(lanes), lambda *_: ir.VectorType(FLOAT, len(lanes))(None)


@intrinsic
def dot(typing: Any, first: Any, second: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        products = builder.fmul(*values, flags=_FAST)
        return call(builder, f"llvm.vector.reduce.fadd.v{first.size}f32", FLOAT, FLOAT(0), products, fastmath=_FAST)

    return types.float32(first, second), build


@intrinsic
def add_scaled(typing: Any, total: Any, part: Any, scale: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        scaled = builder.fmul(values[1], repeated(builder, values[2], total.size), flags=_FAST)
        return builder.fadd(values[0], scaled, flags=_FAST)

    return total(total, part, types.float32), build


@intrinsic
def data_of(typing: Any, array: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), build


@intrinsic
def pointer(typing: Any, address: Any, kind: Any) -> Any:
    """To the values at an address, given their type or one like them."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(getattr(kind, "instance_type", kind))(types.intp, kind), build


@intrinsic
def larger(typing: Any, first: Any, second: Any) -> Any:
    """Unlike `max`, it vectorizes."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return call(builder, "llvm.maxnum.f32", FLOAT, *values, fastmath=("nnan", "nsz"))

    return types.float32(types.float32, types.float32), build


@helper
def exp(x: Any) -> Any:
    """For x <= 0, within 1e-6. Unlike the library's, it vectorizes: a power of two times a short series."""
    x = larger(x, np.float32(-80))
    power = np.int32(x * np.float32(1.442695041) - np.float32(0.5))
    r = x - np.float32(power) * np.float32(0.693147181)
    series = np.float32(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * r + np.float32(coefficient)
    return series * np.int32((power + np.int32(127)) << np.int32(23)).view(np.float32)
