"""Reports: one HTML file each, which works offline."""

from farflung.report.evaluation import write_evaluation
from farflung.report.findings import write_findings

__all__ = ["write_evaluation", "write_findings"]
