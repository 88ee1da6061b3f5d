"""`FitResult`: the estimates of any model family, with their table, summary, diagnostics and storage."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr

from ergmjax.inference.serialization import build_dataset, open_record
from ergmjax.inference.summary import Summary, format_summary
from ergmjax.mcmc.diagnostics import compute_nested_r_hat, estimate_effective_sample_size
from ergmjax.runtime.netcdf import save_dataset
from ergmjax.runtime.output_files import PathLike

MAX_TRACE_CHAIN_COUNT, MAX_TRACE_DRAW_COUNT = 32, 512


@dataclass(frozen=True)
class Estimate:
    """An estimator's result. The arrays cover only the estimated coefficients."""

    coef: np.ndarray
    covariance: np.ndarray
    monte_carlo_se: np.ndarray
    # "exact" or "Monte Carlo".
    computation: str
    loglik: float = np.nan
    loglik_se: float = np.nan
    pseudo_loglik: float = np.nan
    # The simulated minus the observed statistics of the final sample, (draw_count, chain_count, estimated_count).
    draws: np.ndarray | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitResult:
    """The result of an estimator. Coefficients are indexed by name, and include the fixed ones of offset terms.

    A model family subclasses it, and extends the methods that describe and serialize it.

    Attributes:
        coef, se, mc_se, cov: The estimates, their standard errors, their Monte Carlo errors, and their covariance.
        loglik, loglik_se, aic, bic: The log-likelihood, its Monte Carlo error, and the information criteria. They are
            NaN if the estimator does not compute the likelihood.
        pseudo_loglik: The log pseudo-likelihood, if the estimator maximizes it.
        diagnostics: A data frame with the effective sample size `ess` and the nested R-hat `r_hat` of each estimated
            coefficient's statistic in the final sample. Both are NaN if the fit has no trace.
        trace: A subsample of the simulated minus the observed statistics, with shape (draws, chains, estimated
            coefficients), or None.
    """

    # The name under which files record the class.
    family: ClassVar[str] = "generic"
    # The key in a file's JSON record for each field that needs no conversion.
    stored_keys: ClassVar[dict[str, str]] = {
        "formula": "formula",
        "method": "method",
        "observation_count": "observation_count",
        "offset_coef": "offset_coef",
        "settings": "settings",
        "seed": "seed",
        "l2": "l2",
        "computation": "computation",
        "loglik": "loglik",
        "loglik_se": "loglik_se",
        "pseudo_loglik": "pseudo_loglik",
    }

    formula: str
    method: str
    # The sample size in the BIC.
    observation_count: int
    offset_coef: dict[str, float] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    l2: float = 0.0
    computation: str
    coef: pd.Series
    cov: pd.DataFrame
    mc_se: pd.Series
    loglik: float
    loglik_se: float
    pseudo_loglik: float
    diagnostics: pd.DataFrame
    trace: np.ndarray | None

    @classmethod
    def from_estimate(
        cls, estimate: Estimate, names: Sequence[str], offset_coef: Mapping[str, float], **fields: Any
    ) -> Self:
        """Labels `estimate`. Those of `names` that are in `offset_coef` have fixed values, and errors of 0."""
        embedding, draws = np.eye(len(names))[:, [name not in offset_coef for name in names]], estimate.draws
        coef = embedding @ estimate.coef + [offset_coef.get(name, 0) for name in names]
        covariance, monte_carlo_se = embedding @ estimate.covariance @ embedding.T, embedding @ estimate.monte_carlo_se
        return cls(
            **fields,
            **_label_estimates(names, coef, covariance, monte_carlo_se),
            offset_coef=dict(offset_coef),
            computation=estimate.computation,
            loglik=float(estimate.loglik),
            loglik_se=float(estimate.loglik_se),
            pseudo_loglik=float(estimate.pseudo_loglik),
            diagnostics=_label_diagnostics(names, offset_coef, *_compute_diagnostics(draws)),
            trace=None
            if draws is None
            else draws[:: math.ceil(len(draws) / MAX_TRACE_DRAW_COUNT), :MAX_TRACE_CHAIN_COUNT].copy(),
        )

    @property
    def se(self) -> pd.Series:
        return pd.Series(np.sqrt(np.diag(self.cov)), self.coef.index, name="se")

    @property
    def table(self) -> pd.DataFrame:
        """Each coefficient's estimate, standard error, Monte Carlo error, z-value and p-value, as a data frame."""
        z = (self.coef / self.se).where(self.se > 0)
        return pd.DataFrame(
            {"estimate": self.coef, "se": self.se, "mc_se": self.mc_se, "z": z, "p": 2 * ndtr(-z.abs())}
        )

    @property
    def df(self) -> float:
        """The number of estimated coefficients or, under a penalty, the effective degrees of freedom."""
        return float(len(self._estimated_names) - 2 * self.l2 * np.trace(self.cov))

    @property
    def aic(self) -> float:
        return 2 * self.df - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.observation_count) * self.df - 2 * self.loglik

    def summary(self) -> Summary:
        """Returns the coefficient table and the measures of fit as a printable string."""
        header = {"Formula": " ".join(self.formula.split()), "Data": self._describe_data()}
        return format_summary(header, self._describe_estimator(), self.table, self._list_measures(), self._list_notes())

    def __repr__(self) -> str:
        return str(self.summary())

    def plot_trace(self) -> Any:
        """Draws the final chains' statistics relative to the observed ones, and returns the figure."""
        from ergmjax.plot.fits import draw_traces

        if self.trace is None:
            raise ValueError("This fit has no trace, because its estimator ran no chains on the full model.")
        return draw_traces(self.trace, self._estimated_names)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Writes the fit and its data as NetCDF, which `ergmjax.load` reads. The write is atomic.

        An existing result of ergmjax at `path` is replaced. Any other file raises a ValueError, unless `overwrite`
        is set.
        """
        arrays: dict[str, Any] = {}
        save_dataset(build_dataset(self.family, self._serialize_fields(arrays), arrays), path, overwrite)

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset, path: Path) -> Self:
        """Returns the fit that `save` wrote, in any format up to the current one. `path` is for error messages."""
        with open_record(dataset, path) as record:
            return cls(**cls._deserialize_fields(record, dataset))

    @property
    def _estimated_names(self) -> list[str]:
        return [name for name in self.coef.index if name not in self.offset_coef]

    def _describe_data(self) -> str:
        return f"{self.observation_count:,} observations"

    def _describe_estimator(self) -> str:
        return self.method

    def _list_measures(self) -> list[str]:
        if np.isnan(self.loglik):
            return [] if np.isnan(self.pseudo_loglik) else [f"Log pseudo-likelihood: {self.pseudo_loglik:.3f}"]
        error = f" (MC error {self.loglik_se:.2g})" if self.loglik_se else ""
        return [f"Log-likelihood: {self.loglik:.3f}{error}   AIC: {self.aic:.2f}   BIC: {self.bic:.2f}"]

    def _list_notes(self) -> list[str]:
        return []

    def _serialize_fields(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """Returns the JSON record of this fit, and adds its arrays to `arrays`."""
        arrays |= {"term": ("term", list(self.coef.index)), "cov": (("term", "other_term"), self.cov.to_numpy())}
        arrays |= {"coef": ("term", self.coef.to_numpy()), "mc_se": ("term", self.mc_se.to_numpy())}
        arrays |= {key: ("estimated_term", self.diagnostics[key].to_numpy()) for key in ("ess", "r_hat")}
        if self.trace is not None:
            arrays["trace"] = ("draw", "chain", "estimated_term"), self.trace
        return {key: getattr(self, name) for name, key in self.stored_keys.items()}

    @classmethod
    def _deserialize_fields(cls, record: dict[str, Any], dataset: xr.Dataset) -> dict[str, Any]:
        names, trace = dataset["term"].values.tolist(), dataset["trace"].values if "trace" in dataset else None
        # An older file has no diagnostics, so they are computed from the subsample in its trace.
        ess, r_hat = (
            (dataset["ess"].values, dataset["r_hat"].values) if "ess" in dataset else _compute_diagnostics(trace)
        )
        return {
            **{name: record[key] for name, key in cls.stored_keys.items()},
            **_label_estimates(names, dataset["coef"].values, dataset["cov"].values, dataset["mc_se"].values),
            "diagnostics": _label_diagnostics(names, record["offset_coef"], ess, r_hat),
            "trace": trace,
        }


def _label_estimates(names: Sequence[str], coef: np.ndarray, cov: np.ndarray, mc_se: np.ndarray) -> dict[str, Any]:
    index = pd.Index(names)
    series = {"coef": pd.Series(coef, index, name="coef"), "mc_se": pd.Series(mc_se, index, name="mc_se")}
    return series | {"cov": pd.DataFrame(cov, index, index)}


def _compute_diagnostics(draws: np.ndarray | None) -> tuple[Any, Any]:
    """Returns the effective sample sizes and the nested R-hats of `draws`, or NaN without draws."""
    return (np.nan, np.nan) if draws is None else (estimate_effective_sample_size(draws), compute_nested_r_hat(draws))


def _label_diagnostics(names: Sequence[str], offset_coef: Mapping[str, float], ess: Any, r_hat: Any) -> pd.DataFrame:
    return pd.DataFrame({"ess": ess, "r_hat": r_hat}, [name for name in names if name not in offset_coef])
