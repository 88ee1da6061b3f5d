"""`Fit`: an ERGM's estimates, with methods for simulation, goodness of fit and phase diagrams."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

from ergmjax.data.network import Network
from ergmjax.inference.ergm.cross_validation import build_validation_curve
from ergmjax.inference.ergm.migration import FORMAT_1_COLLATION, Format1Network
from ergmjax.inference.ergm.problem import build_models
from ergmjax.inference.ergm.serialization import deserialize_norm, serialize_norm
from ergmjax.inference.ergm.simulation import simulate_completions, simulate_networks
from ergmjax.inference.ergm.summary import describe_networks, list_model_notes
from ergmjax.inference.execution import open_fit_context
from ergmjax.inference.goodness_of_fit import Gof, tabulate_graphs
from ergmjax.inference.result import FitResult
from ergmjax.inference.serialization import deserialize_network, serialize_network
from ergmjax.model.coefficients import convert_named_to_mapping, validate_coefficients
from ergmjax.model.model import Model
from ergmjax.model.norms.norm import Norm, describe_norm
from ergmjax.model.norms.offsets import NORM_TERM
from ergmjax.runtime.argument_format import format_argument
from ergmjax.runtime.execution_context import ExecutionContext
from ergmjax.runtime.validation import validate_choice, validate_integer, validate_positive


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(FitResult):
    """The result of `fit`. Coefficients are indexed by name in the model's order, and include those of offset terms.

    Attributes:
        coef, se, mc_se, cov: The estimates, their standard errors, their Monte Carlo errors, and their covariance.
        loglik, loglik_se, aic, bic: The log-likelihood, its Monte Carlo error, and the information criteria. They are
            NaN if the estimator does not compute the likelihood.
        pseudo_loglik: The log pseudo-likelihood of an MPLE.
        l2, cv: The penalty and, if it was cross-validated, the held-out log pseudo-likelihood at each l2.
        diagnostics: A data frame with each statistic's effective sample size `ess` and nested R-hat `r_hat`.
        trace: The simulated minus the observed statistics, with shape (draws, chains, estimated coefficients).
        model, networks: The fitted model and the observed networks.
    """

    family: ClassVar[str] = "ergm"
    # The observations are the dyads that are free and observed.
    stored_keys: ClassVar[dict[str, str]] = FitResult.stored_keys | {
        "observation_count": "dyads",
        "is_list": "is_list",
        "reference": "reference",
        "is_dyad_independent": "is_dyad_independent",
        "collation": "collation",
    }

    networks: tuple[Network, ...]
    # Whether the networks were passed as a list. If so, methods return a list with one result for each network.
    is_list: bool
    norm: str | Norm
    reference: str
    # The mask of free dyads, or the name of the covariate that holds it.
    free: np.ndarray | str | None
    cv: pd.Series | None
    is_dyad_independent: bool
    # The sort order of string levels in the names of `coef`: the Unicode collation, or FORMAT_1_COLLATION.
    collation: str = "UCA 10.0.0"

    @cached_property
    def models(self) -> list[Model]:
        """The model of each network."""
        options: dict[str, Any] = {
            "norm": self.norm,
            "reference": self.reference,
            "offset_coef": self.offset_coef,
        }
        networks = [Format1Network(item) if self.collation == FORMAT_1_COLLATION else item for item in self.networks]
        models = build_models(self.formula, networks, free=self.free, **options)
        if list(models[0].names) != list(self.coef.index):
            raise ValueError(f"The formula {self.formula!r} now has other coefficients than when it was fitted.")
        return models

    @property
    def model(self) -> Model:
        if len(self.networks) > 1:
            raise ValueError(f"This fit has {len(self.networks)} networks, so it has no single model. Use fit.models.")
        return self.models[0]

    def simulate(
        self, count: int | None = None, seed: int = 0, *, coef: Any = None, norm: str | Norm | None = None
    ) -> Any:
        """Returns one adjacency matrix (n, n), or `count` of them, drawn from the fitted model's equilibrium.

        `coef` overrides some coefficients by name. `norm` replaces the norm, and keeps the utilities.
        """
        with open_fit_context(progress=False) as (context, _):
            graphs = self._simulate_graphs(
                validate_integer("count", 1 if count is None else count, 1), seed, coef, norm, context
            )
        return self._package_results([(y[0] if count is None else y).astype(np.float32) for y in graphs])

    def gof(self, count: int = 200, seed: int = 0, *, coef: Any = None, norm: str | Norm | None = None) -> Gof:
        """Compares the observed network with `count` simulated ones. Missing ties are imputed from the fit."""
        with open_fit_context(progress=False) as (context, _):
            graphs = self._simulate_graphs(validate_integer("count", count, 2), seed, coef, norm, context)
            overrides = ["changed coefficients" * (coef is not None), "" if norm is None else describe_norm(norm)]
            title = ", with ".join(filter(None, [" ".join(self.formula.split()), *overrides]))
            return self._build_gof(graphs, seed, f"Goodness of fit of {title}", context)

    def compare(self, graphs: Any, seed: int = 0, *, title: str = "Simulated networks and the observed one") -> Gof:
        """Returns the tables of `gof` for given `graphs` (..., n, n), as from `simulate` or `choice_process`."""
        if self.is_list and (not isinstance(graphs, list | tuple) or len(graphs) != len(self.networks)):
            raise ValueError(
                f"graphs must be a list of {len(self.networks)} stacks of graphs, one for each network of this fit."
            )
        stacks = [
            np.asarray(model.validate_graphs(y, "graphs")).reshape(-1, model.n, model.n) != 0
            for model, y in zip(self.models, graphs if self.is_list else [graphs], strict=True)
        ]
        graph_counts = [len(y) for y in stacks]
        if len(set(graph_counts)) > 1 or graph_counts[0] < 2:
            raise ValueError(
                f"graphs must have at least two graphs, and the same number for each network, not {graph_counts}."
            )
        with open_fit_context(progress=False) as (context, _):
            return self._build_gof(stacks, seed, title, context)

    def tie_probabilities(self, seed: int = 0) -> Any:
        """Returns each tie's probability given the other observed dyads, as a data frame (n, n) with a NaN diagonal."""
        matrices = []
        with open_fit_context(progress=False) as (context, _):
            all_completions = simulate_completions(self.models, self.coef, seed, context)
            for model, completions in zip(self.models, all_completions, strict=True):
                parameters, space = model.parameter_map(self.coef[self._estimated_names].values), model.terms.space
                log_odds = (parameters.compute_log_odds(np.asarray(model.change_statistics(y))) for y in completions)
                probabilities = sum(map(expit, log_odds)) / len(completions)
                probabilities = np.where(space.get_free_dyads(), probabilities, space.get_fixed_graph())
                np.fill_diagonal(probabilities, np.nan)
                matrices.append(probabilities)
        return self._package_results(
            [pd.DataFrame(matrix, net.labels, net.labels) for matrix, net in zip(matrices, self.networks, strict=True)]
        )

    def sweep(
        self,
        x: str | None = None,
        y: str | None = None,
        *,
        width: float = 3,
        points: int = 21,
        network: int = 0,
        **options: Any,
    ) -> Any:
        """Returns a parameter sweep over coefficients `x` and `y`, with the others fixed at their estimates.

        Each axis has `points` values, and extends `width` standard errors to each side of the estimate. By default, the
        axes are the first and the last estimated coefficient. `network` is the index of the network whose nodes are
        used. `options` are passed to `ergmjax.sweep`.
        """
        from ergmjax.phases.sweep import sweep

        x, y = select_diagram_axes(self._estimated_names, x, y)
        steps = np.linspace(-1, 1, validate_integer("points", points, 2)) * validate_positive("width", width)
        axes = {name: self.coef[name] + steps * self.se[name] for name in (x, y)}
        return sweep(
            self.models[validate_integer("network", network, 0, len(self.networks) - 1)],
            axes | self.coef.drop([x, y]).to_dict(),
            **options,
        )

    def plot_phases(
        self, x: str | None = None, y: str | None = None, *, variable: str = "density", ax: Any = None, **options: Any
    ) -> Any:
        """Draws `Fit.sweep` as a phase diagram, with the estimate and its 95% region, and returns the axes."""
        from ergmjax.plot.fits import draw_estimate_on_diagram

        return draw_estimate_on_diagram(self.sweep(x, y, **options), variable, self.coef, self.cov, ax)

    def plot_cv(self, ax: Any = None) -> Any:
        """Draws the cross-validation curve, and returns the axes."""
        from ergmjax.plot.fits import draw_validation_curve

        if self.cv is None:
            raise ValueError('This fit was not cross-validated. Fit with l2="cv".')
        return draw_validation_curve(self.cv, ax)

    def _describe_data(self) -> str:
        is_random = self.computation != "exact" or self.cv is not None
        return describe_networks(self.networks, self.observation_count) + f", seed {self.seed}" * is_random

    def _describe_estimator(self) -> str:
        if self.is_dyad_independent or self.method == "mle":
            name = f"{'Monte Carlo ' * (self.computation != 'exact')}maximum likelihood"
        elif self.method == "mple":
            name = "maximum pseudo-likelihood"
        else:
            name = (
                f"{'persistent ' * self.settings['persistent']}contrastive divergence (k = {self.settings['sweeps']})"
            )
        return "penalised " * (self.l2 > 0) + name

    def _list_measures(self) -> list[str]:
        hint = f"Log-likelihood, AIC and BIC: not computed; {format_argument('method', 'mle')} gives them."
        return super()._list_measures() + [hint] * math.isnan(self.loglik)

    def _list_notes(self) -> list[str]:
        notes = list_model_notes(self.networks, self.norm, self.reference)
        if math.isnan(self.loglik):
            notes.append(
                "Standard errors and p-values are heuristic: this estimator does not account for all the dependence "
                "between ties. Nor does it check whether the model is degenerate."
            )
        if self.l2:
            selection_note = ", chosen by 10-fold cross-validation" * (self.cv is not None)
            if self.cv is not None and self.l2 in self.cv.index[[0, -1]]:
                selection_note += " (the end of the range searched)"
            df_note = f" AIC and BIC count {self.df:.2f} effective coefficients." * math.isfinite(self.loglik)
            notes.append(
                f"The penalty is l2 = {self.l2:.4g}{selection_note}. It biases the estimates, so standard errors "
                f"and p-values are heuristic.{df_note}"
            )
        return notes

    def _serialize_fields(self, arrays: dict[str, Any]) -> dict[str, Any]:
        if isinstance(self.free, np.ndarray):
            arrays["free"] = ("free_row", "free_column"), self.free.astype(np.int8)
        if self.cv is not None:
            arrays |= {"cv": ("penalty", self.cv.to_numpy()), "cv_l2": ("penalty", self.cv.index.to_numpy())}
        return super()._serialize_fields(arrays) | {
            "free": self.free if isinstance(self.free, str) else None,
            "norm": self.norm if isinstance(self.norm, str) else serialize_norm(self.norm, arrays),
            "networks": [serialize_network(network, index, arrays) for index, network in enumerate(self.networks)],
        }

    @classmethod
    def _deserialize_fields(cls, record: dict[str, Any], dataset: xr.Dataset) -> dict[str, Any]:
        if dataset.attrs["fit_format_version"] == 1:
            record = record | {"collation": FORMAT_1_COLLATION}
        scores = dict(zip(dataset["cv_l2"].values, dataset["cv"].values, strict=True)) if "cv" in dataset else None
        return super()._deserialize_fields(record, dataset) | {
            "free": dataset["free"].values != 0 if "free" in dataset else record["free"],
            "norm": record["norm"] if isinstance(record["norm"], str) else deserialize_norm(record["norm"], dataset),
            "networks": tuple(
                deserialize_network(item, index, dataset) for index, item in enumerate(record["networks"])
            ),
            "cv": build_validation_curve(scores) if scores else None,
        }

    def _package_results(self, results: Sequence[Any]) -> Any:
        return list(results) if self.is_list else results[0]

    def _build_gof(self, graphs: list[np.ndarray], seed: int, title: str, context: ExecutionContext) -> Gof:
        completions = simulate_completions(self.models, self.coef, seed, context)
        return Gof(
            title, tabulate_graphs(self.models, completions, context), tabulate_graphs(self.models, graphs, context)
        )

    def _simulate_graphs(
        self, count: int, seed: int, coef: Any, norm: str | Norm | None, context: ExecutionContext
    ) -> list[np.ndarray]:
        """Returns graphs (count, n, n) for each network, with the overrides `coef` and `norm` applied."""
        if not isinstance(overrides := convert_named_to_mapping({} if coef is None else coef), Mapping):
            raise ValueError('coef must be a mapping from coefficient names to values, such as {"triangle": 0}.')
        if np.any(overrides.get(NORM_TERM, 1) != 1):
            raise ValueError(f"The coefficient of {NORM_TERM} is always 1. To change the norm, pass norm=.")
        # Only the overrides are validated, because with small units a fitted coefficient can exceed the limit.
        values = validate_coefficients(dict.fromkeys(self.coef.index, 0.0) | dict(overrides), list(self.coef.index), {})
        if values.ndim > 1:
            raise ValueError("coef takes one value for each name. For arrays of values, use ergmjax.simulate or sweep.")
        theta = pd.Series(np.where(self.coef.index.isin(overrides), values, self.coef), self.coef.index)
        theta[NORM_TERM] = 1.0
        return simulate_networks([model.replace(norm=norm) for model in self.models], theta, count, seed, context)


def select_diagram_axes(names: Sequence[str], x: str | None = None, y: str | None = None) -> tuple[str, str]:
    """Returns the two coefficients on the axes of a phase diagram. The defaults are the first and last of `names`."""
    if len(names) < 2:
        raise ValueError("A phase diagram needs two estimated coefficients, but this fit has one.")
    x = validate_choice("coefficient", x or next(name for name in names if name != y), names)
    y = validate_choice("coefficient", y or next(name for name in reversed(names) if name != x), names)
    if x == y:
        raise ValueError(f"A phase diagram needs two different coefficients, but both are {x}.")
    return x, y
