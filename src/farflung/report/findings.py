"""The report of `farflung detect`."""

from farflung._util.files import PathLike
from farflung.jobs.detect import Findings
from farflung.report.lead import headline, sentences
from farflung.report.listing import listing
from farflung.report.map import map_figure
from farflung.report.marks import marking
from farflung.report.odd_cells import odd_cell_axes
from farflung.report.page import render, write_page
from farflung.report.scores import score_figure
from farflung.report.text import plot_text, prose, shown
from farflung.report.view import View, view_of

_SCRIPTS = ["marks", "download", "list", "neighbors", "odd_cell", "overview", "chosen", "keys", "print", "findings"]


def findings_page(view: View, title: str, made_by: str) -> str:
    data = listing(view)
    data |= {"axes": odd_cell_axes(view, data["rows"]), "marks": marking(view, title), "title": shown(title, 200)}
    if len(view.rows):
        data["labels"] = [
            f"{rank}. {plot_text(prose(row['id']))} row {row['row']:,}<br>score {row['score']}"
            for rank, row in enumerate(data["rows"], 1)
        ]
        data["figures"] = {
            "map": map_figure(view.plan, view.sample_points, view.points, view.standing_out),
            "scores": score_figure(view.sample_scores, view.scores, view.standing_out),
        }
    return render(
        "findings",
        _SCRIPTS if len(view.rows) else [],
        title=title,
        made_by=made_by,
        plan_lines=view.plan.lines(),
        notes=view.notes,
        view=view,
        headline=headline(view),
        sentences=sentences(view),
        data=data,
    )


def write_findings(findings: Findings, path: PathLike, title: str, made_by: str) -> None:
    write_page(findings_page(view_of(findings), title, made_by), path)
