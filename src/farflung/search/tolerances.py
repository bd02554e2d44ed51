"""The allowances for rounding in the search and the methods, each with its reason.

The first group is part of what a score means. The others only widen bounds or steer arithmetic away from overflow:
too wide a bound costs time, and too narrow a one loses a neighbour. `tree/rounding.py` derives the filter's own error.
"""

import math

# --- What a score means

# Distances within this share of each other are tied, so that 0.3 - 0.2 ties with 0.2 - 0.1.
TIE = 1e-9

# Rounding leaves parallel rows this far apart at most. They count as lying at distance 0.
COSINE_NOISE = 1e-30

# Under some of SciPy's metrics, rounding gives a distance this far below 0. It counts as 0.
METRIC_ROUNDING = 1e-14

# Given distances may come from float32. Down to this share of the largest below 0, they count as 0.
GIVEN_ROUNDING = 1e-4

# Where such a distance is the root of a difference, a row may lie this share of the largest from itself.
GIVEN_DIAGONAL = 0.1

# A constant table has no scale. Its rows are taken to lie this share of their size apart, and at least so far that
# the square of the distance is still an ordinary float.
CONSTANT_SPACING = 1e-12
LEAST_SPACING = 1e-150

# --- Float64

# The share by which a sum may change when it is added up in another order, or kept up to date term by term.
FLOAT64_ROUNDINGS = 1e-9

# The share of its size by which each step of a map may move a point, with room to spare.
MAP_ROUNDING = 1e-15

# Near this size a number starts to lose digits, so that a relative margin no longer covers its error.
FLOAT64_UNDERFLOW = 1e-300

# A cut of 0 asks for no bounds. This one asks for them, and stops no query whose score is above 0.
SMALLEST_CUT = math.ulp(0.0)

# A query that is known to be below the cut reports this share of it, which is above any bound that proved it.
JUST_BELOW = 1 - 1e-7

# A sum of squares between these has neither overflowed nor lost a digit that matters.
LEAST_SAFE_SQUARES, MOST_SAFE_SQUARES = 1e-280, 1e300

# Gaps between these can be squared and added up as they are.
LEAST_SAFE_GAP, MOST_SAFE_GAP = 1e-100, 1e100

# exp() of up to this, with either sign, neither overflows nor gives a denormal.
LARGEST_EXPONENT = 700

# --- Float32, in which the tree filters. One operation is off by a share of up to 6e-8.

# Widens a limit to cover tied rows and the rounding of the limit itself.
MARGIN = 1 + 1e-6

# For a formula of a fixed number of operations, up to about 30.
FLOAT32_ROUNDINGS = 2e-6

# For each term of a running sum, which is multiplied and then added.
FLOAT32_ADDITION = 2e-7

# The same where 16 lanes share the terms.
FLOAT32_LANE_SUM = 1e-8

# The root of the share of |x|² + |q|² by which |x|² + |q|² - 2 x·q may be off, after about ten operations.
FLOAT32_EXPANSION = 1e-3

# Stretches a row of trial limits, so that rounding cannot leave the last one short of the highest value.
RAMP_OVERSHOOT = 1.0001

# Limits and sizes beyond this count as infinite, since their sums could pass float32's largest number, 3e38.
TRUSTED = 1e32

# Float32 loses digits below 1e-38. This covers what a sum of such terms can lose.
FLOAT32_UNDERFLOW = 1e-35

# Limits below this are blurred by that loss.
LEAST_RESOLVED = 1e-30

# The product of two numbers above this is not 0.
LEAST_FLOAT32_FACTOR = 1e-18
