"""The network data that a term can read: its size, its direction, node attributes and dyad covariates."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from ergmjax.graphs.adjacency import has_labels, is_traced
from ergmjax.terms.arguments import Variable, to_r_vector
from ergmjax.terms.factors import Factor, find_misspelled_levels

if TYPE_CHECKING:
    from ergmjax.data.network import Network


@dataclass(frozen=True)
class TermContext:
    n: int
    directed: bool
    network: "Network | None" = None
    # Other networks whose attribute levels are added to those of this one.
    peers: tuple["Network", ...] = ()
    # Arrays that replace attributes and covariates, by name. They may be JAX tracers.
    overrides: Mapping[str, Any] = field(default_factory=dict)

    def attribute(self, name: Any) -> np.ndarray:
        """Returns the values (n,) of the node attribute `name`, of which none may be missing."""
        network = self._require_network("attribute", name)
        return self.overrides[name] if name in self.overrides else network.attribute(name).to_numpy()

    def numbers(self, name: Any) -> np.ndarray:
        """Returns the values (n,) of the numeric node attribute `name`, as floats."""
        values = self.attribute(name)
        if values.dtype.kind not in "biuf":
            raise ValueError(f"the attribute {name!r} must be numeric, but it has categories such as {values[0]!r}.")
        return values.astype(float)

    def factor(self, attr: Any) -> Factor:
        """Returns the attribute `attr`, or the combinations of several, as a factor with its levels in R's order."""
        columns = [self._concatenate_peer_values(name) for name in to_r_vector(attr)]
        return Factor.from_columns(".".join(to_r_vector(attr)), columns, self.n)

    def covariate(self, name: Any) -> np.ndarray:
        """Returns the values (n, n) of the dyad covariate `name`, of which none may be missing."""
        name = name.name if isinstance(name, Variable) else name
        network = self._require_network("covariate", name)
        return self.overrides[name] if name in self.overrides else network.covariate(name)

    def resolve_matrix(self, description: str, values: Any) -> Any:
        """Returns the matrix (n, n) for `values`: a covariate's name, or a matrix, which is aligned by its labels."""
        if isinstance(values, str):
            return self.covariate(values)
        if self.network is not None and has_labels(values):
            name = description.split()[-1]
            return type(self.network)(self.network, covariates={name: values}).covariate(name)
        if np.shape(values) != (self.n, self.n):
            raise ValueError(f"{description} must have shape ({self.n}, {self.n}), not {np.shape(values)}.")
        return values

    def validate_dyad_matrix(self, description: str, values: Any, symmetric: bool) -> Any:
        """Returns `values` as a matrix (n, n) with a zero diagonal.

        If `symmetric`, a concrete matrix must be symmetric, and a traced one is symmetrized.
        """
        if is_traced(values):
            traced = jnp.where(np.eye(self.n, dtype=bool), 0.0, values)
            return (traced + traced.T) / 2 if symmetric else traced
        try:
            matrix = np.where(np.eye(self.n, dtype=bool), 0, np.broadcast_to(values, (self.n, self.n)).astype(float))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{description} must be numbers of shape ({self.n}, {self.n}).") from error
        if not symmetric or np.array_equal(matrix, matrix.T):
            return matrix
        if (is_asymmetric := ~np.isclose(matrix, matrix.T, rtol=1e-9, atol=0, equal_nan=True)).any():
            i, j = np.argwhere(is_asymmetric)[0]
            raise ValueError(
                f"{description} must be symmetric, but is {matrix[i, j]:g} from {self.describe_node(i)} to "
                f"{self.describe_node(j)}, and {matrix[j, i]:g} in the reverse direction."
            )
        return matrix

    def validate_mask(self, description: str, values: Any, symmetric: bool) -> np.ndarray:
        """Returns `values` as a boolean matrix (n, n). They must be concrete, and all 0 or 1."""
        if is_traced(matrix := self.validate_dyad_matrix(description, values, symmetric)):
            raise ValueError(f"{description} is binary, so JAX cannot trace it.")
        if (is_nonbinary := (matrix != 0) & (matrix != 1)).any():
            i, j = np.argwhere(is_nonbinary)[0]
            raise ValueError(
                f"{description} must contain only 0 and 1, but is {matrix[i, j]:g} from {self.describe_node(i)} to "
                f"{self.describe_node(j)}."
            )
        return matrix == 1

    def describe_node(self, node: Any) -> str:
        """Returns the name of `node` in error messages: its label, or else its index from 1."""
        return f"node {node + 1 if self.network is None else self.network.labels[node]}"

    def _concatenate_peer_values(self, name: Any) -> Any:
        """Returns the categorical attribute `name` of this network, followed by that of each peer."""
        column = self._require_network("attribute", name).attribute(name)
        if name in self.overrides:
            raise ValueError(f"the attribute {name!r} is categorical in the formula, so it cannot be replaced.")
        if pair := find_misspelled_levels(column):
            raise ValueError(
                f"the levels {pair[0]!r} and {pair[1]!r} of {name} look like spelling variants. Use one spelling or, "
                "if they are distinct, rename one or give the attribute as a pandas Categorical."
            )
        if not self.peers:
            return column
        import pandas as pd

        columns = [column, *(peer.attribute(name) for peer in self.peers)]
        if len({"f" if series.dtype.kind in "iuf" else series.dtype.kind for series in columns}) > 1:
            raise ValueError(f"the attribute {name!r} must have one type in all networks: string, numeric or logical.")
        return pd.concat(columns)

    def _require_network(self, kind: str, name: Any) -> "Network":
        if not isinstance(name, str):
            hint = f': write "{name}"' if isinstance(name, Variable) else f", not {name!r}"
            raise ValueError(f"the {kind} must be one name in quotes{hint}.")
        if self.network is None:
            raise ValueError(f"the {kind} {name!r} needs a Network, but the model was given only a number of nodes.")
        return self.network
