"""The innermost loop of a product: `ROWS` rows by one panel of `PANEL` outputs, summed in registers.

A panel is its biases and then, in float32, each input's weights. In int8 the inputs come in blocks of `BLOCK`, and a
block is its weights' units, their sums, and their codes, four inputs at a time. A block of a row is its codes, its
unit, and the value of code 0.
"""

from itertools import product
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from fairseq_amr.speed.cpu.vectors import FLOAT, WORD, call, intrinsic, prefetch_lines, repeated

_CHOSEN = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = set((binding.get_host_cpu_features().flatten() if _CHOSEN is None else _CHOSEN).split(","))
_IS_WIDE = {"+avx512f", "+avx512bw"} <= _FEATURES
_HAS_VNNI = ("+avx512vnni" if _IS_WIDE else "+avxvnni") in _FEATURES
SUITS_THIS_CPU = {"+avx2", "+fma"} <= _FEATURES

_LANES, _VECTORS = (16, 4) if _IS_WIDE else (8, 2)
ROWS, PANEL, BLOCK = 5, _LANES * _VECTORS, 128
ROW_BLOCK_BYTES, PANEL_BLOCK_BYTES = BLOCK + 8, PANEL * (BLOCK + 8)
# Without VNNI, pairs of products are summed in 16 bits, which 8-bit weights would overflow.
LARGEST_CODE = 127 if _HAS_VNNI else 63

_ADDRESS = ir.IntType(64)
_FLOATS, _WORDS = ir.VectorType(FLOAT, _LANES), ir.VectorType(WORD, _LANES)
_CELLS = list(product(range(ROWS), range(_VECTORS)))
_AHEAD = 4096


class _Tile:
    """Writes one tile's instructions. A tile that overhangs the last row repeats it."""

    def __init__(self, builder: Any, values: Any) -> None:
        x, x_stride, y, y_stride, count, self.panel, self.depth, self.floor = values
        self.builder, last = builder, builder.sub(count, _ADDRESS(1))
        rows = [call(builder, "llvm.smin.i64", _ADDRESS, _ADDRESS(row), last) for row in range(ROWS)]
        self.x, self.y = ([self.at(start, row, step) for row in rows] for start, step in ((x, x_stride), (y, y_stride)))
        self.totals = self.cells(self.vectors(self.panel, _FLOATS))
        self.panel = self.at(self.panel, 4 * PANEL)

    def at(self, address: Any, count: Any, size: Any = 1) -> Any:
        count, size = (_ADDRESS(each) if isinstance(each, int) else each for each in (count, size))
        return self.builder.add(address, self.builder.mul(count, size))

    def load(self, address: Any, kind: Any) -> Any:
        return self.builder.load(self.builder.inttoptr(address, kind.as_pointer()), align=4)

    def spread(self, address: Any, kind: Any) -> Any:
        return repeated(self.builder, self.load(address, kind), _LANES)

    def vectors(self, address: Any, kind: Any) -> list[Any]:
        return [self.load(self.at(address, vector, 4 * _LANES), kind) for vector in range(_VECTORS)]

    def cells(self, first: list[Any]) -> dict[tuple[int, int], Any]:
        return {cell: cgutils.alloca_once_value(self.builder, first[cell[1]]) for cell in _CELLS}

    def fused(self, one: Any, other: Any, total: Any) -> Any:
        return call(self.builder, f"llvm.fma.v{_LANES}f32", _FLOATS, one, other, total)

    def four_products(self, codes: Any, weights: Any, total: Any) -> Any:
        builder = self.builder
        if _HAS_VNNI:
            return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * _LANES}", _WORDS, total, codes, weights)
        octets, halves = ir.VectorType(ir.IntType(8), 4 * _LANES), ir.VectorType(ir.IntType(16), 2 * _LANES)
        names = ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512") if _IS_WIDE else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
        pairs = call(builder, f"llvm.x86.{names[0]}", halves, *(builder.bitcast(v, octets) for v in (codes, weights)))
        return builder.add(total, call(builder, f"llvm.x86.{names[1]}", _WORDS, pairs, halves([1] * halves.count)))

    def accumulate(self, rows: list[Any], panel: Any, steps: Any, kind: Any, add: Any, totals: Any) -> None:
        builder = self.builder
        with cgutils.for_range(builder, steps) as loop:
            address = self.at(panel, loop.index, 4 * PANEL)
            weights = self.vectors(address, kind)
            prefetch_lines(builder, self.at(address, _AHEAD), 4 * PANEL)
            for row, start in enumerate(rows):
                inputs = self.spread(self.at(start, loop.index, 4), kind.element)
                for vector, weight in enumerate(weights):
                    builder.store(add(inputs, weight, builder.load(totals[row, vector])), totals[row, vector])

    def accumulate_codes(self) -> None:
        builder = self.builder
        with cgutils.for_range(builder, self.depth) as loop:
            block = self.at(self.panel, loop.index, PANEL_BLOCK_BYTES)
            rows = [self.at(start, loop.index, ROW_BLOCK_BYTES) for start in self.x]
            counts = self.cells([_WORDS(None)] * _VECTORS)
            self.accumulate(rows, self.at(block, 8 * PANEL), _ADDRESS(BLOCK // 4), _WORDS, self.four_products, counts)
            units, sums = self.vectors(block, _FLOATS), self.vectors(self.at(block, 4 * PANEL), _FLOATS)
            for (row, vector), total in self.totals.items():
                unit, lowest = (self.spread(self.at(rows[row], BLOCK + offset), FLOAT) for offset in (0, 4))
                scaled = builder.fmul(builder.sitofp(builder.load(counts[row, vector]), _FLOATS), units[vector])
                builder.store(self.fused(scaled, unit, self.fused(lowest, sums[vector], builder.load(total))), total)

    def write(self) -> None:
        builder, floor = self.builder, repeated(self.builder, self.floor, _LANES)
        for (row, vector), total in self.totals.items():
            value, address = builder.load(total), self.at(self.y[row], vector, 4 * _LANES)
            floored = builder.select(builder.fcmp_ordered("<", value, floor), floor, value)
            builder.store(floored, builder.inttoptr(address, _FLOATS.as_pointer()), align=4)


def _tile(on_codes: bool) -> Any:
    def tile(
        typing: Any, x: Any, x_stride: Any, y: Any, y_stride: Any, rows: Any, panel: Any, depth: Any, floor: Any
    ) -> Any:
        """Addresses and strides are in bytes. `depth` counts inputs, or their blocks. No output is below `floor`."""

        def build(context: Any, builder: Any, _: Any, values: Any) -> None:
            own = _Tile(builder, values)
            if on_codes:
                own.accumulate_codes()
            else:
                own.accumulate(own.x, own.panel, own.depth, _FLOATS, own.fused, own.totals)
            own.write()

        return types.void(*[types.intp] * 7, types.float32), build

    return intrinsic(tile)


float_tile, code_tile = _tile(False), _tile(True)
