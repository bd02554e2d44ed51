"""`min` and `max` for kernels, of two floats or signed integers. Numba compiles its own anew for each pair of types."""

from typing import Any

from farflung._util.jit import intrinsic


def _choice(typing: Any, first: Any, second: Any, comparison: str) -> Any:
    kind = typing.unify_types(first, second)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compare = builder.fcmp_ordered if kind.name.startswith("float") else builder.icmp_signed
        return builder.select(compare(comparison, values[1], values[0]), values[1], values[0])

    return kind(kind, kind), generate


@intrinsic
def lesser(typing: Any, first: Any, second: Any) -> Any:
    return _choice(typing, first, second, "<")


@intrinsic
def greater(typing: Any, first: Any, second: Any) -> Any:
    return _choice(typing, first, second, ">")
