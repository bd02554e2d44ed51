"""A job gives its memory back at once. The commands collect garbage rarely, so a cycle would be a leak there."""

import gc
import tracemalloc

import polars as pl
import pytest
from tables import table

import farflung
from farflung._util import threads

NARROW, WIDE = table("gaussian", 40_000, 3), table("gaussian", 6000, 40)
FRAME = pl.DataFrame(NARROW)
JOBS = {
    "top": lambda: farflung.top_outliers(NARROW, n_jobs=2),
    "set": lambda: farflung.SolvingSet(n_jobs=2).fit(NARROW).predict(NARROW),
    "narrow": lambda: farflung.LOF(n_jobs=2).fit(NARROW).predict(NARROW),
    "wide": lambda: farflung.KNN(n_jobs=2).fit(WIDE).predict(WIDE),
    "detect": lambda: farflung.detect(FRAME, n_jobs=2),
    "judge": lambda: farflung.fit(FRAME[:3000], n_jobs=2).judge(FRAME),
}


@pytest.mark.parametrize("name", JOBS)
def test_no_array_waits_for_the_garbage_collector(name):
    JOBS[name]()
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        JOBS[name]()
        threads._pool().shutdown()  # a thread that wakes late holds its finished work until then
        threads._pool.cache_clear()
        before = tracemalloc.get_traced_memory()[0]
        gc.collect()
        assert before - tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()
        gc.enable()
