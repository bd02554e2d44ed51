"""A hint to the processor, for rows that are read out of order."""

from typing import Any

lazy from llvmlite import ir
lazy from numba.core import cgutils, types

from farflung._util.jit import intrinsic


@intrinsic
def prefetch(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """Start to bring `array[row, column]` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields = context.make_array(array)(context, builder, values[0])
        item = builder.bitcast(cgutils.get_item_pointer(context, builder, array, fields, values[1:]), cgutils.voidptr_t)
        for_reading, keep_close, is_data = map(cgutils.int32_t, (0, 3, 1))
        declared = ir.FunctionType(ir.VoidType(), [item.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        builder.call(function, [item, for_reading, keep_close, is_data])

    return types.void(array, types.int64, types.int64), emit
