"""Reports: one HTML file each, which works offline."""

from farflung.report.evaluation import write_evaluation
from farflung.report.findings import findings_page, write_findings
from farflung.report.scored import write_scored
from farflung.report.view import view_of

__all__ = ["findings_page", "view_of", "write_evaluation", "write_findings", "write_scored"]
