"""The cut's threshold, which a sample helps to find, equals that of a sort."""

import numpy as np
import pytest

from farflung.methods.cut import nth_largest


@pytest.mark.parametrize("n", [1, 50, 700, 39_000, 200_000])
@pytest.mark.parametrize("shape", ["random", "rising", "tied", "in step with the sample"])
def test_it_equals_a_sort(shape, n):
    random = np.random.default_rng(0)
    scores, counts = random.random(40_000), random.integers(1, 3, 40_000)
    scores = {"rising": np.sort(scores), "tied": scores.round(1)}.get(shape, scores)
    scores[::61] += shape == "in step with the sample"
    ranked = np.sort(np.repeat(scores, counts))[::-1]
    assert nth_largest(scores, counts, n) == (ranked[n - 1] if n <= len(ranked) else 0)
