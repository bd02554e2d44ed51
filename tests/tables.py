"""Seeded tables of the shapes that break neighbour searches, and a short way to read one."""

import numpy as np

from farflung.io.batch import Reading
from farflung.io.places import parts_at
from farflung.io.source import joined


def _with_huge_value(random, rows, columns, value):
    table = random.normal(size=(rows, columns))
    table[random.integers(rows), random.integers(columns)] = value
    return table


def _copies(random, rows, columns):
    distinct = random.normal(size=(max(2, rows // 4), columns))
    return distinct[(len(distinct) * random.random(rows) ** 3).astype(int)]


SHAPES = {
    "gaussian": lambda random, *size: random.normal(size=size),
    "sorted": lambda random, *size: np.sort(random.normal(size=size), axis=0),
    "heavy tails": lambda random, *size: random.standard_cauchy(size),
    "clusters": lambda random, *size: random.normal(size=size) + 1e5 * random.integers(3, size=(size[0], 1)),
    "offset": lambda random, *size: random.normal(size=size) + 1e12,
    "half offset": lambda random, *size: random.normal(size=size) + 1e12 * random.integers(2, size=(size[0], 1)),
    "tiny unit": lambda random, *size: random.normal(size=size) * 1e-150,
    "huge unit": lambda random, *size: random.normal(size=size) * 1e150,
    "every scale": lambda random, *size: random.normal(size=size) * 10 ** random.uniform(-200, 200, (size[0], 1)),
    "one 1e30": lambda random, *size: _with_huge_value(random, *size, 1e30),
    "one 1e299": lambda random, *size: _with_huge_value(random, *size, -1e299),
    "copies": _copies,
    "grid": lambda random, *size: random.integers(1, 5, size).astype(float),
    "decimal grid": lambda random, *size: random.integers(1, 30, size) / 10,
    "float32": lambda random, *size: random.normal(size=size).astype(np.float32),
}
FAST_METRICS = ["euclidean", "manhattan", "chebyshev", "cosine"]


def table(shape, rows, columns, seed=0):
    return SHAPES[shape](np.random.default_rng(seed), rows, columns)


def column(*values):
    return np.array(values, float)[:, None]


def read(content, **options):
    """The cells of a file's content, and the reader's notes."""
    parts = parts_at(content if isinstance(content, bytes) else content.encode(), Reading(**options))
    batches = [batch for part in parts for batch in part.batches()]
    cells = joined([batch.cells for batch in batches if len(batch.cells)] or [batches[0].cells])
    return cells, [note for batch in batches for note in batch.notes]
