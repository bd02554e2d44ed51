from farflung.api.sources import find_in
from farflung.cli.options import (
    Cluster,
    Count,
    Data,
    MaxPer,
    MethodName,
    Neighbors,
    Output,
    Report,
    TableOptions,
    Tuning,
    check_outputs,
)
from farflung.cli.output import emit
from farflung.cli.terminal import about, command_line, long_running, say
from farflung.io.places import title_of
from farflung.io.write import has_types, output_format
from farflung.model.reasons import Explained
lazy from farflung.report import write_findings


@long_running
def detect(
    data: Data,
    /,
    *,
    top: Count = 20,
    max_per: MaxPer = None,
    k: Neighbors = 20,
    method: MethodName = "knn",
    output: Output = None,
    report: Report = None,
    cluster: Cluster = None,
    table: TableOptions | None = None,
    tuning: Tuning | None = None,
) -> None:
    """
    Parameters
    ----------
    top
        How many rows to list.
    """
    table = table or TableOptions()
    check_outputs(output, report, data, *table.inputs)
    detector = (tuning or Tuning()).method(method, n_neighbors=k, n_outliers=top)
    with about(data):
        findings = find_in(table.source(data), table.choices(), detector, cluster, max_per)
    plan, result = findings.plan, findings.table
    say(f"{findings.n_rows:,} rows", *(f"  {line}" for line in plan.lines()))
    if report is not None:
        write_findings(findings, report, title_of(data), command_line())
    if output is not None and has_types(output):
        result = findings.typed_table(dates=output_format(output) == ".xlsx")
    own = findings.own_columns
    id = [result.columns[len(own) + place] for place, column in enumerate(plan.columns) if column.name == plan.id]
    emit([Explained(result, dict(enumerate(findings.reasons)))], output, ["rank", "row", *id, "score", *own[4:], "why"])
    if tied := findings.top.n_tied:
        say(f"{tied:,} more {'row ties' if tied == 1 else 'rows tie'} with the last one listed.")
    listed, count = len(result), findings.standing_out
    if count == 0:
        say("No gap sets these rows apart from the rest. Read on until they look ordinary.")
    elif listed == 1:
        say("This row really stands out.")
    else:
        say(f"{count:,} of the {listed:,} listed rows really {'stands' if count == 1 else 'stand'} out.")
