"""The column plan as a scikit-learn transformer."""

from collections import Counter
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from farflung._util.arrays import Array
from farflung._util.checks import column_names
from farflung._util.errors import InputError
from farflung._util.threads import thread_count
from farflung.encoding.choices import Choices, PlanParameters
from farflung.io.frames import as_frame
from farflung.io.source import Source
from farflung.jobs.prepare import plan_for
from farflung.methods.knn import KNN


class TableEncoder(PlanParameters, TransformerMixin, BaseEstimator):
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
    scale : {"learned", "robust", "standard", "minmax", "none"}, optional
        How columns become coordinates. The default, "learned", also finds cells that contradict their row.
    weights : dict, optional
        A factor for some columns' coordinates.
    decimal : {"point", "comma"}, optional
        The decimal mark of numbers held as text, where they leave it open.
    dates : {"day-first", "month-first"}, optional
        The order of dates held as text, where they leave it open.
    by : str or list of str, optional
        Judge each number within the group that these columns put its row in.
    accept : table or path, optional
        Rows that were checked and found fine. They, and rows like them, are placed among ordinary rows.

    Attributes
    ----------
    plan_ : Plan
        Each column's role, and what was measured of it.
    roles_ : dict
        The roles, by column.
    n_features_in_ : int
        The number of columns of the training table.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they have any.

    Examples
    --------
    >>> import farflung
    >>> table = {"amount": [12.5, 9.0, 480.0, 11.0], "channel": ["web", "shop", "web", "web"]}
    >>> encoder = farflung.TableEncoder().fit(table)
    >>> print(encoder.plan_)
    number: amount
    category: channel
    >>> encoder.transform(table).shape
    (4, 4)
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Plan from a table of shape (n_samples, n_features). `y` is ignored."""
        source = Source.in_memory(X)
        sample = source.sample()
        if sample.n_rows == 1:  # in scikit-learn's words
            raise InputError("the table has only one row: 1 sample, where at least 2 are needed")
        self.plan_ = plan_for(source, sample, Choices(**self.get_params()), KNN())
        self.roles_ = {column.name: column.role for column in self.plan_.columns}
        self.n_features_in_ = sample.cells.width
        if names := column_names(X):
            self.feature_names_in_ = np.array(names, object)
        return self

    def transform(self, X: Any) -> Array:
        """Numbers of shape (n_samples, n_coordinates). Columns are matched by name, in any order."""
        check_is_fitted(self)
        cells = as_frame(X)
        if isinstance(X, np.ndarray) and not X.dtype.names and cells.width < len(self.plan_.names):
            raise InputError(
                f"X has {cells.width} features, but TableEncoder is expecting {self.n_features_in_} features as input"
            )
        return self.plan_.encode(cells, Choices(**self.get_params()).spelling, threads=thread_count(None))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self)
        names, seen = self.plan_.axis_names, Counter[str]()
        widths, numbered = Counter(names), []
        for name in names:
            numbered.append(f"{name}[{seen[name]}]" if widths[name] > 1 else name)
            seen[name] += 1
        return np.array(numbered, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags
