"""Reports: one HTML file each, which works offline."""

from farflung.detection import Findings
from farflung.evaluation import Evaluation
from farflung.files import PathLike


def write_findings(findings: Findings, path: PathLike, title: str, made_by: str) -> None:
    raise NotImplementedError


def write_evaluation(evaluation: Evaluation, path: PathLike, title: str, made_by: str) -> None:
    raise NotImplementedError
