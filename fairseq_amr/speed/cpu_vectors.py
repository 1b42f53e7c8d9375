"""Vector operations for Numba. Its own vectorizer is slow on loops as short as an attention head or a layer's width.

Offsets count elements from the start of a contiguous array. A head's size is the length of the tuple `lanes`,
which makes it part of the type, and so known when compiling.
"""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic

# Callers leave out the first parameter, which a type checker cannot know.
intrinsic: Any = _intrinsic

PRODUCT_LANES = 8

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
    if kind.dtype.bitwidth == 8:  # the unsigned codes of inputs lie around 128
        signed = loaded if kind.dtype.signed else builder.xor(loaded, loaded.type([-128] * size))
        return builder.sitofp(signed, ir.VectorType(_FLOAT, size))
    # A bf16 is the upper half of a float32.
    words = ir.VectorType(ir.IntType(32), size)
    return builder.bitcast(builder.shl(builder.zext(loaded, words), words([16] * size)), ir.VectorType(_FLOAT, size))


def _sum(builder: Any, vector: Any) -> Any:
    kind, name = ir.FunctionType(_FLOAT, [_FLOAT, vector.type]), f"llvm.vector.reduce.fadd.v{vector.type.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [_FLOAT(0), vector], fastmath=_FAST)


@intrinsic
def dot(typing: Any, first: Any, first_at: Any, second: Any, second_at: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        one = _floats(context, builder, first, values[0], values[1], len(lanes))
        other = _floats(context, builder, second, values[2], values[3], len(lanes))
        return _sum(builder, builder.fmul(one, other, flags=_FAST))

    return types.float32(first, types.intp, second, types.intp, lanes), build


@intrinsic
def dots(typing: Any, first: Any, first_rows: Any, second: Any, second_rows: Any, width: Any) -> Any:
    """Each of some rows of `first` with each of some rows of `second`. `width` is a multiple of `PRODUCT_LANES`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def read(kind: Any, array: Any, rows: Any) -> list[Any]:
            starts = [builder.mul(row, values[4]) for row in cgutils.unpack_tuple(builder, rows)]
            return [_floats(context, builder, kind, array, builder.add(at, column), PRODUCT_LANES) for at in starts]

        zeros, whole = ir.VectorType(_FLOAT, PRODUCT_LANES)(None), values[4].type
        totals = [cgutils.alloca_once_value(builder, zeros) for _ in signature.return_type]
        with cgutils.for_range_slice(builder, whole(0), values[4], whole(PRODUCT_LANES)) as (column, _):
            pairs = product(read(first, *values[:2]), read(second, *values[2:4]))
            for total, pair in zip(totals, pairs, strict=True):
                builder.store(builder.fadd(builder.load(total), builder.fmul(*pair, flags=_FAST), flags=_FAST), total)
        return context.make_tuple(
            builder, signature.return_type, [_sum(builder, builder.load(each)) for each in totals]
        )

    result = types.UniTuple(types.float32, len(first_rows) * len(second_rows))
    return result(first, first_rows, second, second_rows, types.intp), build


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
