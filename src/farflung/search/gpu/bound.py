"""What a product of two points says about the distance between their rows.

A row's *point* is the row less a centre, times a power of two, pulled in to a ball if it lies beyond it, and rounded.
Four more columns hold the halved squares of the lengths, so that the product of points q and x is -|q - x|² / 2.
Let `span` be |q| + |x|. Then:

1. Pulling in never moves two points apart. So every distance has a lower bound, and one within the ball an upper one.
2. Rounding moves a point by at most `rounding` times its length. Coordinates too small for the type are set to 0
   beforehand, since devices differ on those, which moves it by at most `blur` more. By the triangle inequality the
   distance changes by at most `rounding * span + 2 * blur`.
3. The terms' sizes add up to at most span² / 2, so a sum in any order is off by at most `adding * span² / 2`.
4. The sum is rounded to the points' type. It and the low parts of the two squares may each lose `least`.

No row's own length is needed, since |x| is at most |q| + |q - x|, and at most that of the longest point.
"""

import math
from typing import NamedTuple

from farflung._util.arrays import Array
from farflung._util.jit import inline, kernel
from farflung.search.kernels.rows import COSINE
from farflung.search.tolerances import COSINE_NOISE, FLOAT64_ROUNDINGS

MOST_COLUMNS = 1 << 18  # `adding` must stay well below 1
_WITHIN_THE_BALL = 0.99  # of its radius: no rounding leaves a point that was pulled in so short


class Precision(NamedTuple):
    name: str
    rounding: float
    adding: float  # for each term
    least: float
    radius: float  # of the ball, in which no sum overflows
    headroom: float  # how many times the median length the ball may span, before usual points lose digits


# Half precision has 11 bits, and PyTorch reaches it by way of float32. Products of halves are exact in float32, but
# tensor cores truncate as they add: each term loses up to 2⁻²³ of the largest, and each group of four or more terms
# as much again (Fasi, Higham, Mikaitis and Pranesh, "Numerical behavior of NVIDIA tensor cores", 2021).
HALF = Precision("float16", 1.01 * 2.0**-11, 2.0**-22, 2.0**-14, 128.0, 64.0)
DOUBLE = Precision("float64", 2.0**-51, 2.0**-51, 2.0**-170, 2.0**300, 2.0**200)

# At this scale, what a subnormal distance has lost is still below `least`.
HIGHEST_EXPONENT = 900


class Bound(NamedTuple):
    metric: int
    scale: float
    rounding: float
    blur: float
    adding: float
    least: float
    radius: float
    longest: float


def bound_for(precision: Precision, metric: int, width: int, scale: float) -> Bound:
    """For any points in the ball."""
    terms, least, radius = width + 8, precision.least, precision.radius
    rounding = precision.rounding + terms * DOUBLE.adding  # pulling in needs a length, which is a sum too
    blur, adding = least * math.sqrt(width), terms * precision.adding
    return Bound(metric, scale, rounding, blur, adding, least, radius, radius / _WITHIN_THE_BALL)


@inline
def lowest_product(bound: Bound, length: float, distance: float) -> float:
    """The least that a point of this length can have as its product with that of a row within `distance`."""
    gap = math.sqrt(2 * (distance + COSINE_NOISE)) if bound.metric == COSINE else distance
    gap = gap * bound.scale * (1 + FLOAT64_ROUNDINGS) + 2 * bound.blur
    span = length + min((length + gap) * (1 + 3 * bound.rounding), bound.longest)
    gap += bound.rounding * span
    return -((gap * gap + bound.adding * span * span) / 2 + 4 * bound.least) * (1 + bound.rounding)


@inline
def highest_distance(bound: Bound, length: float, product: float) -> float:
    """How far a row can be, given its product with a point of this length."""
    square, root = max(-2 * product, 0.0) * (1 + 2 * bound.rounding) + 8 * bound.least, math.sqrt(bound.adding)
    other = min(length + (math.sqrt(square) + 2 * root * length) / (1 - root), bound.longest)
    if max(length, other) >= _WITHIN_THE_BALL * bound.radius:
        return math.inf
    span = length + other
    gap = math.sqrt(square + bound.adding * span * span) + bound.rounding * span + 2 * bound.blur
    gap *= (1 + FLOAT64_ROUNDINGS) / bound.scale
    return gap * gap / 2 if bound.metric == COSINE else gap


@kernel
def lowest_products(bound: Bound, lengths: Array, distances: Array, products: Array) -> None:
    for place in range(len(products)):
        products[place] = lowest_product(bound, lengths[place], distances[place])
