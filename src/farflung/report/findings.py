"""The report of `farflung detect`."""

from farflung._util.files import PathLike
from farflung.jobs.detect import Findings
from farflung.report.map import map_figure
from farflung.report.page import write_page
from farflung.report.rows import listed_rows
from farflung.report.scores import score_figure
from farflung.report.text import plot_text, score_text


def write_findings(findings: Findings, path: PathLike, title: str, made_by: str) -> None:
    top, rows = findings.top, listed_rows(findings)
    labels = [f"{rank}. {plot_text(row['name'])}<br>score {row['score']}" for rank, row in enumerate(rows, 1)]
    outliers = findings.numbers[findings.places(top.indices[: len(rows)])]
    figures = {
        "scores": score_figure(findings.sample_scores, top.scores[: len(rows)], top.threshold, labels),
        "map": map_figure(findings.plan, findings.sample, outliers, labels),
    }
    details = [{key: value for key, value in row.items() if key != "why"} for row in rows]
    write_page(
        "findings",
        path,
        title=title,
        made_by=made_by,
        plan_lines=findings.plan.lines(),
        notes=findings.notes,
        findings=findings,
        cut=score_text(top.threshold),
        rows=rows,
        data={"figures": figures, "rows": details},
    )
