"""A vector type for Numba kernels, in portable LLVM IR that compiles for any processor.

Vectors take `+ - * >> < <= > >=`; a scalar on the right is repeated in every lane. Nothing is
reordered or fused unless asked for, so a result is the same on every processor.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
lazy from llvmlite import binding, ir
lazy from numba import extending
lazy from numba.core import cgutils, config, types

from farflung._util.jit import before_compiling, intrinsic
lazy from farflung.search.kernels import vectors

Vec = Any  # a vector as kernels see it

DOUBLES = 8
FLOATS = 16

# Casts for kernels. An unsigned index spares Numba its check for negative ones.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
unsigned: Callable[[Any], int] = np.uint64  # type: ignore[assignment]


def has_wide_registers() -> bool:
    """Whether kernels are being compiled for 512-bit registers."""
    if config.CPU_FEATURES is not None:
        return "+avx512f" in config.CPU_FEATURES
    return bool(binding.get_host_cpu_features().get("avx512f"))


def _shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    picks = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector, picks)


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, ir.IntType(32)(0))
    return _shuffle(builder, single, [0] * lanes)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: Any) -> Any:
    if isinstance(given, vectors.Vector):
        return value
    return _repeat(builder, context.cast(builder, value, given, vector.dtype), vector.lanes)


def _llvm(builder: Any, name: str, *values: Any) -> Any:
    """Call the LLVM intrinsic `name` named after the type of its first vector."""
    kind = values[0].type
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _is_float(value: Any) -> bool:
    return not isinstance(value.type.element, ir.IntType)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, "f" + name if _is_float(a) else name)(a, b)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: (builder.fcmp_ordered if _is_float(a) else builder.icmp_signed)(sign, a, b)


def _choice(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(_comparison(sign)(builder, a, b), a, b)


def _define(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    """Teach Numba `function(vector, vector or scalar)`."""

    def typer(a: Any, b: Any) -> Any:
        if isinstance(a, vectors.Vector) and (a == b or isinstance(b, types.Number)):
            return vectors.Vector(types.boolean, a.lanes) if compares else a
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, other = signature.args
        return emit(builder, values[0], _as_vector(context, builder, values[1], other, vector))

    extending.type_callable(function)(lambda context: typer)
    for other in (vectors.Vector, types.Number):
        extending.lower_builtin(function, vectors.Vector, other)(lower)


def lower_of(a: Vec, b: Vec) -> Vec:
    """Lane by lane, `a if a < b else b`: a NaN in `a` gives `b`."""
    return a if a < b else b


def higher_of(a: Vec, b: Vec) -> Vec:
    """Lane by lane, `a if a > b else b`: a NaN in `a` gives `b`."""
    return a if a > b else b


@before_compiling
def _define_operators() -> None:
    for name in ("add", "sub", "mul"):
        _define(getattr(operator, name), _arithmetic(name))
        _define(getattr(operator, "i" + name), _arithmetic(name))
    for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
        _define(getattr(operator, name), _comparison(sign), compares=True)
    _define(operator.rshift, lambda builder, a, b: builder.lshr(a, b))
    _define(lower_of, _choice("<"))
    _define(higher_of, _choice(">"))


def _fold(combine: Callable[..., Any]) -> Any:
    """An intrinsic that combines all lanes into one value, half against half."""

    def fold(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = values[0]
            while half := value.type.count // 2:
                halves = (_shuffle(builder, value, range(start, start + half)) for start in (0, half))
                value = combine(builder, *halves)
            return builder.extract_element(value, ir.IntType(32)(0))

        return vector.dtype(vector), emit

    return intrinsic(fold)


total = _fold(_arithmetic("add"))
lowest = _fold(_choice("<"))
highest = _fold(_choice(">"))


def _simple(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """The signature and code of an intrinsic that needs only the builder and its arguments' values."""
    return result(*arguments), lambda context, builder, signature, values: emit(builder, *values)


def _address(context: Any, builder: Any, signature: Any, values: Any, kind: Any) -> Any:
    """A pointer to `kind` at `array[index]`, the first two arguments."""
    array, index = signature.args[:2]
    given = zip(cgutils.unpack_tuple(builder, values[1]), index, strict=True)
    indices = [context.cast(builder, value, its_type, types.intp) for value, its_type in given]
    fields = context.make_array(array)(context, builder, values[0])
    item = cgutils.get_item_pointer(context, builder, array, fields, indices, boundscheck=config.BOUNDSCHECK)
    return builder.bitcast(item, kind.as_pointer())


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The vector that starts at `array[index]`, where `index` is a tuple."""
    vector = vectors.Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(vector)
        return builder.load(_address(context, builder, signature, values, kind), align=1, typ=kind)

    return vector(array, index, lanes), emit


@intrinsic
def load_as(typing: Any, array: Any, index: Any, dtype: Any, count: Any) -> Any:
    """Up to eight numbers of `dtype` from an array of bytes. Lanes from `count` on are 0 and are not read."""
    vector = vectors.Vector(dtype.instance_type, DOUBLES)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(vector)
        address = _address(context, builder, signature, values, kind)
        numbers = ir.VectorType(ir.IntType(64), DOUBLES)(list(range(DOUBLES)))
        wanted = builder.icmp_signed("<", numbers, _repeat(builder, values[3], DOUBLES))
        arguments = [address, ir.IntType(32)(1), wanted, kind(None)]
        declared = ir.FunctionType(kind, [argument.type for argument in arguments])
        name = f"llvm.masked.load.v{DOUBLES}{kind.element.intrinsic_name}.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), arguments)

    return vector(array, index, dtype, types.int64), emit


@intrinsic
def number_as(typing: Any, array: Any, index: Any, dtype: Any) -> Any:
    """One number of `dtype` from an array of bytes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(dtype.instance_type)
        return builder.load(_address(context, builder, signature, values, kind), align=1, typ=kind)

    return dtype.instance_type(array, index, dtype), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector's bytes from `array[index]` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values, values[2].type), align=1)

    return types.void(array, index, vector), emit


@intrinsic(prefer_literal=True)
def repeat(typing: Any, value: Any, lanes: Any) -> Any:
    count = lanes.literal_value
    return _simple(vectors.Vector(value, count), (value, lanes), lambda builder, x, _: _repeat(builder, x, count))


@intrinsic
def lane(typing: Any, vector: Any, number: Any) -> Any:
    return _simple(vector.dtype, (vector, number), lambda builder, *values: builder.extract_element(*values))


@intrinsic
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """Change each lane's type: floats to wider or narrower ones, to the nearest integers, or back."""
    source, target = vector.dtype, dtype.instance_type

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        if isinstance(source, types.Integer):
            return builder.sitofp(values[0], kind)
        if isinstance(target, types.Integer):
            return builder.fptosi(_llvm(builder, "rint", values[0]), kind)
        return (builder.fpext if target.bitwidth > source.bitwidth else builder.fptrunc)(values[0], kind)

    return vectors.Vector(target, vector.lanes)(vector, dtype), emit


@intrinsic
def reinterpret(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another type of the same size."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(signature.return_type))

    return vectors.Vector(dtype.instance_type, vector.lanes)(vector, dtype), emit


@intrinsic
def magnitude(typing: Any, vector: Any) -> Any:
    return _simple(vector, (vector,), lambda builder, value: _llvm(builder, "fabs", value))


@intrinsic
def square_root(typing: Any, vector: Any) -> Any:
    return _simple(vector, (vector,), lambda builder, value: _llvm(builder, "sqrt", value))


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused where the processor can. For filters only, since the rounding differs."""
    return _simple(a, (a, b, c), lambda builder, *values: _llvm(builder, "fmuladd", *values))


@intrinsic
def add_pair_products(typing: Any, sums: Any, a: Any, b: Any) -> Any:
    """Read each lane of `a` and `b` as two int16, and add both products to that lane of `sums`, read as int32."""

    def emit(builder: Any, so_far: Any, *factors: Any) -> Any:
        count = 2 * sums.lanes
        pairs, wide = (ir.VectorType(ir.IntType(width), count) for width in (16, 32))
        products = builder.mul(*(builder.sext(builder.bitcast(factor, pairs), wide) for factor in factors))
        added = builder.add(*(_shuffle(builder, products, range(first, count, 2)) for first in (0, 1)))
        return builder.bitcast(builder.add(builder.bitcast(so_far, added.type), added), so_far.type)

    return _simple(sums, (sums, a, b), emit)


@intrinsic
def where(typing: Any, chosen: Any, vector: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], values[1], _as_vector(context, builder, values[2], otherwise, vector))

    return vector(chosen, vector, otherwise), emit


@intrinsic
def bits(typing: Any, chosen: Any) -> Any:
    """A comparison's lanes as the bits of an integer, lane 0 lowest."""

    def emit(builder: Any, value: Any) -> Any:
        return builder.zext(builder.bitcast(value, ir.IntType(chosen.lanes)), ir.IntType(64))

    return _simple(types.int64, (chosen,), emit)


@intrinsic
def first_bit(typing: Any, mask: Any) -> Any:
    return _simple(types.int64, (types.int64,), lambda builder, value: builder.cttz(value, ir.IntType(1)(0)))


@intrinsic
def without_first_bit(typing: Any, mask: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        return builder.and_(value, builder.sub(value, value.type(1)))

    return _simple(types.int64, (types.int64,), emit)


@intrinsic
def low_bits(typing: Any, count: Any) -> Any:
    """A mask of `count` ones, for a count from 1 to 64."""

    def emit(builder: Any, value: Any) -> Any:
        return builder.lshr(value.type(-1), builder.sub(value.type(64), value))

    return _simple(types.int64, (types.int64,), emit)


@intrinsic
def bit_count(typing: Any, mask: Any) -> Any:
    return _simple(types.int64, (types.int64,), lambda builder, value: builder.ctpop(value))


def _lanes_in(builder: Any, mask: Any, lanes: int) -> Any:
    return builder.bitcast(builder.trunc(mask, ir.IntType(lanes)), ir.VectorType(ir.IntType(1), lanes))


@intrinsic
def only(typing: Any, vector: Any, mask: Any) -> Any:
    """The lanes whose bits are set in `mask`, and zeros in the others."""

    def emit(builder: Any, value: Any, wanted: Any) -> Any:
        return builder.select(_lanes_in(builder, wanted, vector.lanes), value, value.type(None))

    return _simple(vector, (vector, types.int64), emit)


def _packed_by_table(context: Any, builder: Any, words: Any, mask: Any) -> Any:
    """Eight lanes, packed by one shuffle whose order is looked up."""
    orders = bytes(lane for bits in range(256) for lane in sorted(range(8), key=lambda lane: ~bits >> lane & 1))
    table = context.insert_unique_const(builder.module, "packing_orders", cgutils.make_bytearray(orders))
    order_type = ir.VectorType(ir.IntType(8), 8)
    address = builder.gep(builder.bitcast(table, order_type.as_pointer()), [mask])
    order = builder.zext(builder.load(address, align=1, typ=order_type), words.type)
    result = words.type(None)
    for place in map(ir.IntType(32), range(8)):
        picked = builder.extract_element(words, builder.extract_element(order, place))
        result = builder.insert_element(result, picked, place)
    return result


@intrinsic
def store_packed(typing: Any, array: Any, index: Any, vector: Any, mask: Any) -> Any:
    """Write those of sixteen 32-bit lanes whose bits are set in `mask`, and then anything, up to sixteen in all."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words, wanted = builder.bitcast(values[2], ir.VectorType(ir.IntType(32), FLOATS)), values[3]
        address = _address(context, builder, signature, values, ir.IntType(32))

        def write(lanes: Any, target: Any) -> None:
            builder.store(lanes, builder.bitcast(target, lanes.type.as_pointer()), align=1)

        if has_wide_registers():
            chosen = _lanes_in(builder, wanted, FLOATS)
            return write(_llvm(builder, "experimental.vector.compress", words, chosen, words.type(None)), address)
        for start in (0, 8):  # here LLVM would compress lane by lane
            half = builder.and_(builder.lshr(wanted, wanted.type(start)), wanted.type(255))
            write(_packed_by_table(context, builder, _shuffle(builder, words, range(start, start + 8)), half), address)
            address = builder.gep(address, [builder.ctpop(half)])
        return None

    return types.void(array, index, vector, types.int64), emit
