"""The files in models/, and the rows whose scores are kept beside them."""

from pathlib import Path

import polars as pl
from scipy.sparse import csr_array

MODELS = Path(__file__).parent / "models"
SAVED = sorted(path for path in MODELS.rglob("*.farflung") if (path.parent / "scores.csv").exists())


def new_rows(model):
    rows = pl.read_csv(model.parent / "new_rows.csv")
    return csr_array(rows.to_numpy()) if model.parent.name == "sparse" else rows
