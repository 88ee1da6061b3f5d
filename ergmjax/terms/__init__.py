"""Term families, one per module. A term defines names and a local function, which its family evaluates on graphs."""

from ergmjax.terms.base import TERMS, Statistic, term
from ergmjax.terms.context import TermContext
from ergmjax.terms.cycles import FourCycles
from ergmjax.terms.degree import Degree
from ergmjax.terms.dyadic import Dyadic
from ergmjax.terms.reciprocity import Reciprocity
from ergmjax.terms.shared_partners import SharedPartners
from ergmjax.terms.triad import Triad
from ergmjax.terms.whole_graph import WholeGraph
from ergmjax.terms.within import Within

__all__ = [
    "TERMS",
    "Degree",
    "Dyadic",
    "FourCycles",
    "Reciprocity",
    "SharedPartners",
    "Statistic",
    "TermContext",
    "Triad",
    "WholeGraph",
    "Within",
    "term",
]
