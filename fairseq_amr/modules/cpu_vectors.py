"""Vector operations on one attention head, for Numba. Its own vectorizer is slow on loops as short as a head.

Offsets count elements from the start of a contiguous array. The head's size is the length of the tuple `lanes`,
which makes it part of the type, and so known when compiling.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic

# Callers leave out the first parameter, which a type checker cannot know.
intrinsic: Any = _intrinsic

_FLOAT = ir.FloatType()
_FAST = ("fast",)


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, size: int) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(
        builder.gep(data, [offset]), ir.VectorType(context.get_data_type(kind.dtype), size).as_pointer()
    )


def _floats(context: Any, builder: Any, kind: Any, array: Any, offset: Any, size: int) -> Any:
    loaded = builder.load(_address(context, builder, kind, array, offset, size), align=2)
    if kind.dtype == types.float32:
        return loaded
    # A bf16 is the upper half of a float32.
    words = ir.VectorType(ir.IntType(32), size)
    return builder.bitcast(builder.shl(builder.zext(loaded, words), words([16] * size)), ir.VectorType(_FLOAT, size))


@intrinsic
def dot(typing: Any, first: Any, first_at: Any, second: Any, second_at: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        one = _floats(context, builder, first, values[0], values[1], len(lanes))
        other = _floats(context, builder, second, values[2], values[3], len(lanes))
        kind = ir.FunctionType(_FLOAT, [_FLOAT, one.type])
        total = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{len(lanes)}f32")
        return builder.call(total, [_FLOAT(0), builder.fmul(one, other, flags=_FAST)], fastmath=_FAST)

    return types.float32(first, types.intp, second, types.intp, lanes), build


@intrinsic
def add_scaled(typing: Any, total: Any, total_at: Any, part: Any, part_at: Any, scale: Any, lanes: Any) -> Any:
    """`total += scale * part`, where `total` is float32."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        size = len(lanes)
        before = _floats(context, builder, total, values[0], values[1], size)
        added = _floats(context, builder, part, values[2], values[3], size)
        single = builder.insert_element(before.type(None), values[4], ir.IntType(32)(0))
        scales = builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), size)(None))
        after = builder.fadd(before, builder.fmul(scales, added, flags=_FAST), flags=_FAST)
        builder.store(after, _address(context, builder, total, values[0], values[1], size), align=2)

    return types.void(total, types.intp, part, types.intp, types.float32, lanes), build
