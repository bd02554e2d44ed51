"""The column plan as a scikit-learn transformer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from farflung._util.arrays import Array
from farflung._util.checks import column_names
from farflung.encoding.plan import Choices
from farflung.io.frames import as_frame, numbered_categories
from farflung.io.source import Source


@dataclass(kw_only=True, eq=False, repr=False)
class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a mixed table into scaled numbers. After `fit`, `print(encoder.plan_)` shows each column's role.

    Parameters
    ----------
    columns : list of str, optional
        Compare only these columns.
    ignore : list of str, optional
        Leave these columns out.
    id : str, optional
        The column that names the rows.
    categories : list of str, optional
        Treat these columns as categories, whatever they look like.
    numbers : list of str, optional
        Treat these columns as numbers, and not as dates, codes or identifiers.
    scale : {"robust", "standard", "minmax", "none"}, default "robust"
        How number columns are scaled.
    weights : dict, optional
        A factor for some columns' coordinates.
    decimal : {"point", "comma"}, optional
        The decimal mark of numbers held as text, where they leave it open.
    dates : {"day-first", "month-first"}, optional
        The order of dates held as text, where they leave it open.
    """

    columns: Sequence[str] | None = None
    ignore: Sequence[str] | None = None
    id: str | None = None
    categories: Sequence[str] | None = None
    numbers: Sequence[str] | None = None
    scale: str = "robust"
    weights: Mapping[str, float] | None = None
    decimal: str | None = None
    dates: str | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        frame = as_frame(X)
        self.plan_ = Source(frame, numbered_categories(X)).plan(Choices(**self.get_params()))
        self.roles_ = {column.name: column.role for column in self.plan_.columns}
        self.n_features_in_ = frame.width
        if names := column_names(X):
            self.feature_names_in_ = np.array(names, object)
        return self

    def transform(self, X: Any) -> Array:
        """Columns are matched by name, in any order."""
        check_is_fitted(self)
        return self.plan_.encode(as_frame(X), Choices(**self.get_params()).spelling)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self)
        columns = [column for column, _ in self.plan_.used]
        return np.array([c.name + f"[{axis}]" * (c.width > 1) for c in columns for axis in range(c.width)], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags
