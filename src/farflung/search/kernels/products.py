"""Sums of products of small integers, in the narrowest type that the processor multiplies in one instruction.

A 32-bit word holds four int8 where the processor has VNNI, and otherwise two int16. VNNI multiplies unsigned bytes by
signed ones, so a tile's numbers are stored with `SHIFT` added, and a query's sums start at -SHIFT times its own total.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils

from farflung._util.jit import intrinsic
from farflung.search.kernels.simd import add_pair_products


def _has(feature: str) -> bool:
    if config.CPU_FEATURES is not None:
        return f"+{feature}" in config.CPU_FEATURES.split(",")
    return bool(config.ENABLE_AVX and binding.get_host_cpu_features().get(feature))


_VNNI_LANES = 16 if _has("avx512vnni") else 8 if _has("avxvnni") else 0

NARROW: Any = np.int8 if _VNNI_LANES else np.int16
IN_A_WORD = 4 // np.dtype(NARROW).itemsize
LARGEST = float(np.iinfo(NARROW).max)
SHIFT = 128 if _VNNI_LANES else 0


def _lanes(builder: Any, a: Any, b: Any, picks: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), list(picks)))


@intrinsic
def _add_byte_products(typing: Any, sums: Any, tile: Any, query: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        register = ir.VectorType(ir.IntType(32), _VNNI_LANES)
        name = f"llvm.x86.avx512.vpdpbusd.{32 * _VNNI_LANES}"
        instruction = cgutils.get_or_insert_function(builder.module, ir.FunctionType(register, [register] * 3), name)
        words = [builder.bitcast(value, ir.VectorType(ir.IntType(32), sums.lanes)) for value in values]
        pieces = [
            builder.call(instruction, [_lanes(builder, one, one, range(start, start + _VNNI_LANES)) for one in words])
            for start in range(0, sums.lanes, _VNNI_LANES)
        ]
        while len(pieces) > 1:
            both = range(2 * pieces[0].type.count)
            pieces = [_lanes(builder, a, b, both) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
        return builder.bitcast(pieces[0], values[0].type)

    return sums(sums, tile, query), emit


# Add the products of each word of a tile and of a query to that lane of the sums, read as int32.
add_products = _add_byte_products if _VNNI_LANES else add_pair_products


@intrinsic
def joined(typing: Any, low: Any, high: Any) -> Any:
    """The lanes of two vectors in one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _lanes(builder, values[0], values[1], range(2 * low.lanes))

    return type(low)(low.dtype, 2 * low.lanes)(low, high), emit


def _fold_each(combine: Callable[..., Any]) -> Any:
    """An intrinsic that folds as many vectors as each has lanes, half against half, into the lanes of one."""

    def fold(typing: Any, vectors: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            left, both = cgutils.unpack_tuple(builder, values[0]), range(2 * len(vectors))
            while half := len(left) // 2:
                halves = [[lane for lane in both if lane // half % 2 == upper] for upper in (0, 1)]
                pairs = zip(left[::2], left[1::2], strict=True)
                left = [combine(builder, *(_lanes(builder, a, b, picks) for picks in halves)) for a, b in pairs]
            return left[0]

        return vectors.dtype(vectors), emit

    return intrinsic(fold)


total_of_each = _fold_each(lambda builder, a, b: builder.fadd(a, b))
highest_of_each = _fold_each(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def shifted(typing: Any, word: Any) -> Any:
    """A word of a row as a tile holds it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number = builder.bitcast(values[0], ir.IntType(32))
        return builder.bitcast(builder.xor(number, number.type(SHIFT * 0x01010101)), values[0].type)

    return types.float32(types.float32), emit
