"""An estimation problem: networks with common coefficients, and the penalty. θ has only the estimated ones."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ergmjax.data.network import Network
from ergmjax.inference.ergm.penalty import check_offset_coefficients, compute_penalty_centre
from ergmjax.inference.errors import format_names
from ergmjax.model.model import Model, align_norm_terms
from ergmjax.model.parameter_map import ParameterMap
from ergmjax.terms.term_set import TermSet


@dataclass(frozen=True, eq=False)
class Observation:
    """One observed network and its model. Both arrays are Boolean (n, n), and a missing dyad is False in `ties`."""

    model: Model
    ties: np.ndarray
    is_missing: np.ndarray

    @classmethod
    def from_model(cls, model: Model) -> Self:
        adjacency = np.asarray(model.network)
        return cls(model, adjacency == 1, np.isnan(adjacency))

    @property
    def network(self) -> Network:
        assert self.model.network is not None
        return self.model.network

    @property
    def is_known(self) -> np.ndarray:
        """The mask (n, n) of the dyads that are free and observed."""
        return self.model.terms.space.get_free_dyads() & ~self.is_missing

    @property
    def completion_terms(self) -> TermSet:
        """The terms, restricted to the completions: the graphs that agree with every observed dyad."""
        return self.model.terms.restrict_dyads(self.is_missing, self.ties)


@dataclass(frozen=True)
class Problem:
    observations: tuple[Observation, ...]
    # The penalty is l2 times the sum, over the estimated coefficients, of their squared distances from this (p,).
    penalty_centre: np.ndarray
    l2: float = 0.0

    @classmethod
    def from_models(cls, models: Sequence[Model]) -> Self:
        first = models[0]
        for number, model in enumerate(models, start=1):
            if model.names != first.names:
                unmatched = format_names(sorted(set(model.names) ^ set(first.names)))
                raise ValueError(
                    f"Networks 1 and {number} must have the same coefficients, but only one of them has {unmatched}."
                )
        check_offset_coefficients(first)
        if not any(first.parameter_map.is_free):
            raise ValueError("Every term of the formula is an offset, so there is no coefficient to estimate.")
        free_dyad_counts = [model.terms.space.count_free_dyads() for model in models]
        centre = np.average(list(map(compute_penalty_centre, models)), 0, free_dyad_counts)
        problem = cls(tuple(map(Observation.from_model, models)), centre)
        if not problem.dyad_count:
            raise ValueError("Every free dyad is missing, but a fit needs at least one observed free dyad.")
        return problem

    @property
    def terms(self) -> TermSet:
        return self.observations[0].model.terms

    @cached_property
    def dyad_count(self) -> int:
        """The number of observed free dyads in all networks."""
        return sum(int(item.is_known.sum()) // (2 - item.model.directed) for item in self.observations)

    @property
    def has_missing(self) -> bool:
        return any(observation.is_missing.any() for observation in self.observations)

    @property
    def parameter_map(self) -> ParameterMap:
        """The map of the first network. Those of the others differ from it only in their tie offsets."""
        return self.observations[0].model.parameter_map

    @cached_property
    def is_estimated(self) -> np.ndarray:
        """The mask (p,) of the statistics whose coefficients are in θ."""
        return np.array(self.parameter_map.is_free)

    @property
    def is_dyad_independent(self) -> np.ndarray:
        """Whether the statistic of each entry of θ is linear in the ties."""
        return self.terms.dyad_independent_mask[self.is_estimated]

    def get_names(self, mask: Any = True) -> list[str]:
        """Returns the names of the estimated coefficients, or of those among them that `mask` selects."""
        names = np.array(self.terms.names)[self.is_estimated]
        return names[np.broadcast_to(mask, names.shape)].tolist()

    def project_statistics(self, values: np.ndarray) -> np.ndarray:
        """Returns the gradient in θ of the unnormalized log-probability of graphs with statistics `values` (..., p)."""
        return values[..., self.is_estimated]

    def compute_penalty_gradient(self, theta: np.ndarray) -> np.ndarray:
        """Returns the gradient of minus the penalty."""
        return -2 * self.l2 * (theta - self.penalty_centre[self.is_estimated])

    @property
    def penalty_hessian(self) -> np.ndarray:
        return 2 * self.l2 * np.eye(self.is_estimated.sum())


def build_models(formula: str, networks: Any, directed: bool | None = None, **options: Any) -> list[Model]:
    """Returns a model for each network. All models use the same levels of each attribute."""
    for item in networks if isinstance(networks, list | tuple) else [networks]:
        if isinstance(item, str | os.PathLike):
            raise ValueError(f"network must be a network, not the file name {item!r}. Read it with read_network first.")
    networks = list(networks) if is_network_list(networks) else [networks]
    if not networks:
        raise ValueError("network is an empty list, but a fit needs at least one network.")
    networks = [item if isinstance(item, Network) else Network(item, directed=directed) for item in networks]
    if len({network.directed for network in networks}) > 1:
        raise ValueError("The networks must be all directed or all undirected.")
    if len(networks) == 1:
        return [Model(formula, networks[0], directed=directed, **options)]
    models = []
    for number, network in enumerate(networks, start=1):
        try:
            models.append(Model(formula, network, directed=directed, peers=networks, **options))
        except ValueError as error:
            raise ValueError(f"In network {number} of {len(networks)}: {error}") from None
    return align_norm_terms(models)


def is_network_list(networks: Any) -> bool:
    """Returns whether `networks` is a list of networks or a stack of matrices, and not one matrix as a list of rows."""
    if isinstance(networks, list | tuple):
        return not networks or hasattr(networks[0], "nodes") or np.ndim(networks[0]) == 2
    return getattr(networks, "ndim", 0) == 3
