from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from farflung._util.errors import InputError
from farflung._util.files import refuse_overwriting
from farflung.api.sources import fit_on
from farflung.cli.options import Cluster, Count, Data, MethodName, Neighbors, TableOptions, Tuning, input_paths
from farflung.cli.terminal import about, long_running, say
from farflung.model.file import save_model


@long_running
def fit(
    data: Data,
    /,
    *,
    output: Annotated[Path, Parameter(name=["-o", "--output"])],
    method: MethodName = "knn",
    k: Neighbors = 20,
    top: Count | None = None,
    contamination: float | Literal["auto"] | None = None,
    last: str | None = None,
    last_by: str | None = None,
    cluster: Cluster = None,
    table: TableOptions | None = None,
    tuning: Tuning | None = None,
) -> None:
    """
    Parameters
    ----------
    output
        The model file to write. It holds real rows of the table.
    top
        Set the threshold to flag this many of the table's rows.
    contamination
        Set the threshold to flag this share of the table's rows, or `auto`. The default is 0.01.
    last
        Fit on the newest rows alone: a number of them, or a time such as `30d`, `12h`, `6w`, `3mo` or `1y`.
    last_by
        The column that dates the rows, if there are several.
    """
    if top is not None and contamination is not None:
        raise InputError("give --top or --contamination, not both")
    table = table or TableOptions()
    refuse_overwriting([output], *input_paths(data), *table.inputs)
    share = {} if contamination is None else {"contamination": contamination}
    detector = (tuning or Tuning()).method(method, n_neighbors=k, n_outliers=top, **share)
    with about(data):
        model = fit_on(table.source(data), table.choices(), detector, cluster, last, last_by)
    say(*model.table_plan.lines())
    save_model(model, output)
    learned = model.learned
    say(
        f"Saved {output}: {detector.name}, k={learned.k}, keeps {len(model.rows):,} of {model.n_trained:,} rows. "
        f"The threshold, {learned.cut.threshold:.6g}, flags {len(learned.outliers):,}."
    )
    if "extra_alarm_rate" in learned.facts:
        say(f"It should flag about {learned.facts['extra_alarm_rate']:.2%} of new rows that the whole table would not.")
