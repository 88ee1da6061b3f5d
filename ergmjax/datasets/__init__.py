"""The networks of two classic studies."""

from pathlib import Path

from ergmjax.data.network import Network
from ergmjax.data.read import read_network

__all__ = ["florentine_business", "florentine_marriage", "sampson"]
_DATA_DIRECTORY = Path(__file__).parent


def florentine_marriage() -> Network:
    """Marriages among 16 families of Renaissance Florence, collected by John Padgett. Undirected.

    Attributes: `wealth`, `priorates` and `totalties`. Covariate: `business`.
    Cite Breiger and Pattison (1986), Social Networks 8, 215-256, and Padgett (1994), Marriage and Elite Structure in
    Renaissance Florence, 1282-1500.
    """
    return _load_network("florentine", "marriage", "business", directed=False)


def florentine_business() -> Network:
    """Business ties among the families of `florentine_marriage`, with its attributes. Covariate: `marriage`."""
    return _load_network("florentine", "business", "marriage", directed=False)


def sampson() -> Network:
    """Who liked whom among 18 monks, at the third wave of Samuel Sampson's study. Directed.

    Attributes: `group` and `cloisterville`. Covariate: `wave2`, liking at the wave before.
    Cite Sampson (1968), A Novitiate in a Period of Change, Ph.D. dissertation, Cornell University.
    """
    return _load_network("sampson", "wave3", "wave2", directed=True)


def _load_network(study: str, ties: str, covariate: str, directed: bool) -> Network:
    directory = _DATA_DIRECTORY / study
    covariates = {covariate: directory / f"{covariate}.csv"}
    return read_network(
        directory / f"{ties}.csv", nodes=directory / "nodes.csv", directed=directed, covariates=covariates
    )
