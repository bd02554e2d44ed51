"""Outlier methods. They know nothing of which searcher ran, of files or of scikit-learn."""

from farflung._util.checks import check_choice
from farflung.methods.base import Method
from farflung.methods.db_outlier import DBOutlier
from farflung.methods.ensemble import Ensemble
from farflung.methods.knn import KNN
from farflung.methods.local.cof import COF
from farflung.methods.local.ddpos import DDPOS
from farflung.methods.local.inflo import INFLO
from farflung.methods.local.ldof import LDOF
from farflung.methods.local.lof import LOF
from farflung.methods.local.rdos import RDOS
from farflung.methods.solving import SolvingSet

# A method that is listed here is a --method of every command.
METHODS: dict[str, type[Method]] = {
    method.name: method for method in (KNN, SolvingSet, DBOutlier, LOF, INFLO, LDOF, COF, RDOS, DDPOS, Ensemble)
}


def method_named(name: str) -> type[Method]:
    spellings = {known.replace("-", ""): known for known in METHODS}
    name = spellings.get(str(name).lower().replace("-", "").replace("_", ""), name)
    check_choice("method", name, METHODS)
    return METHODS[name]
