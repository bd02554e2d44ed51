"""The tables that the speed benchmark runs on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl


def _clustered(random, rows, columns):
    cluster = random.integers(30, size=rows)
    spread = random.uniform(0.3, 1.5, (30, 1))
    return 3 * random.normal(size=(30, columns))[cluster] + spread[cluster] * random.normal(size=(rows, columns))


def _sorted(random, rows, columns):
    table = random.normal(size=(rows, columns))
    return table[table[:, 0].argsort()]


def _embeddings(random, rows, columns):
    """Overlapping topics, a falling spectrum and a shared offset, in float32, as text embeddings have."""
    mixing = (random.normal(size=(columns, columns)) / np.sqrt(np.arange(4, columns + 4))[:, None]).astype(np.float32)
    topics = random.standard_normal((200, columns), np.float32)
    hidden = random.standard_normal((rows, columns), np.float32)
    hidden += topics[random.integers(200, size=rows)] / 2 + topics[0] / 2
    return hidden @ mixing


GENERATED = {
    "gaussian": lambda random, *size: random.normal(size=size),
    "clustered": _clustered,
    "heavy-tailed": lambda random, *size: random.standard_t(1.5, size),
    "sorted": _sorted,
    "tie-ridden": lambda random, *size: random.poisson(2 if size[1] > 4 else 2000, size).astype(float),
    "embeddings": _embeddings,
}


def _public(name, folder):
    if name == "kdd":
        frame = pl.read_csv(
            folder / "solving-set-paper/kddcup.data_10_percent.gz", has_header=False, infer_schema_length=None
        )
        table = frame.select(pl.selectors.numeric()).to_numpy().astype(float)
    else:
        table = np.load(next(folder.glob(f"adbench/*_{name}.npz")))["X"].astype(float)
    spread = table.std(axis=0)
    return np.ascontiguousarray((table - table.mean(axis=0)) / np.where(spread > 0, spread, 1))


def _new_rows(columns):
    return 50_000 if columns <= 64 else 10_000


@dataclass(frozen=True)
class Case:
    source: str
    rows: int = 0
    columns: int = 0
    k: int = 20
    metric: str = "euclidean"

    def load(self, folder: Path):
        """The training rows, and a batch of new ones: fresh if generated, and a jittered sample if public."""
        random = np.random.default_rng(0)
        if self.source not in GENERATED:
            table = np.load(self._vectors(folder)) if self.is_embedding else _public(self.source, folder)
            sample = table[random.choice(len(table), min(len(table), _new_rows(table.shape[1])), replace=False)]
            return table, sample + random.normal(0, 1e-3, sample.shape).astype(table.dtype)
        new = min(self.rows, _new_rows(self.columns))
        table = GENERATED[self.source](random, self.rows + new, self.columns)
        is_new = np.zeros(len(table), bool)
        is_new[random.choice(len(table), new, replace=False)] = True
        return table[~is_new], table[is_new]

    @property
    def is_embedding(self):
        return self.source not in GENERATED and self.metric == "cosine"

    def is_at_hand(self, folder: Path | None):
        if folder is None:
            return self.source in GENERATED
        return not self.is_embedding or self._vectors(folder).exists()

    def _vectors(self, folder: Path):
        return folder / f"embeddings/{self.source}.npy"

    def label(self, table):
        notes = [f"k={self.k}"] * (self.k != 20) + [self.metric] * (self.metric != "euclidean")
        return ", ".join([f"{self.source} {len(table):,} × {table.shape[1]}", *notes])


def _embedded(*names):
    return [Case(name, metric="cosine") for name in names]


COPY_RIDDEN = [Case("celeba"), Case("kdd")]
QUICK = [
    Case("gaussian", 100_000, 2),
    *map(Case, ["http", "shuttle", "cover", "ALOI", "campaign"]),
    Case("gaussian", 20_000, 384),
]
FULL = [
    *QUICK,
    *COPY_RIDDEN,
    Case("gaussian", 1_000_000, 2),
    Case("gaussian", 10_000_000, 2, k=5),
    Case("sorted", 300_000, 2, k=100),
    Case("tie-ridden", 1_000_000, 2, metric="manhattan"),
    Case("gaussian", 200_000, 8),
    Case("heavy-tailed", 100_000, 8, k=5, metric="chebyshev"),
    Case("tie-ridden", 100_000, 8),
    Case("gaussian", 50_000, 16),
    Case("clustered", 100_000, 16, k=100, metric="cosine"),
    Case("gaussian", 40_000, 64, k=5),
    Case("clustered", 40_000, 64, metric="manhattan"),
    Case("clustered", 20_000, 384),
    *_embedded("tweets-minilm", "titles-e5", "titles-mpnet"),
]
# No setting was chosen with these in view. They show whether the gains carry over.
ASIDE = [
    Case("clustered", 500_000, 2),
    Case("heavy-tailed", 100_000, 3),
    Case("clustered", 200_000, 8, k=100, metric="manhattan"),
    Case("sorted", 60_000, 16, k=5),
    Case("tie-ridden", 40_000, 32),
    Case("heavy-tailed", 30_000, 64, k=100),
    Case("tie-ridden", 30_000, 64, metric="cosine"),
    Case("clustered", 40_000, 200),
    *_embedded("tweets-e5", "sentences-minilm", "sentences-distilbert"),
]
SUITES = {"quick": QUICK, "full": FULL, "aside": ASIDE}
