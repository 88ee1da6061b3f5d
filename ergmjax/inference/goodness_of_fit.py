"""Goodness of fit: the observed network's distributions compared with those of simulated ones."""

from collections.abc import Callable, Iterator, KeysView, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ergmjax.graphs import bitset
from ergmjax.inference.graph_distributions import count_distances, count_shared_partners
from ergmjax.model.model import Model
from ergmjax.model.observables import ObservableSet
from ergmjax.runtime.execution_context import ExecutionContext
from ergmjax.runtime.validation import make_unknown_name_error

INTERVAL_QUANTILES = (0.025, 0.975)
# The second batch size is in entries of adjacency matrices.
GRAPH_BATCH_SIZE, ENTRY_BATCH_SIZE = 16, 2**19
STATISTICS_KEY, DISTANCE_KEY = "model statistics", "geodesic distance"


class Gof(Mapping[str, pd.DataFrame]):
    """Goodness-of-fit tables, with the observed value, the simulated mean and 95% interval, and a p-value in each row.

    It maps "model statistics", "degree" (or "in-degree" and "out-degree"), "edgewise shared partners", "geodesic
    distance" and "triad census" to data frames. Undirected triads are named by their number of ties.
    """

    def __init__(self, title: str, observed: Mapping[str, pd.DataFrame], simulated: Mapping[str, pd.DataFrame]) -> None:
        self.title = title
        # Each of these tables has one row for each simulated network.
        self.simulated: dict[str, pd.DataFrame] = {}
        self._tables = {}
        for kind, draws in simulated.items():
            labels, observed_values, values = draws.columns, observed[kind].to_numpy().mean(0), draws.to_numpy()
            mask = np.ones(len(labels), bool)
            if pd.api.types.is_numeric_dtype(labels):
                # A histogram is cut after its last non-empty finite bin, but keeps the bin of the unreachable pairs.
                bins = labels.to_numpy()
                is_nonempty = ((observed_values > 0) | values.any(0)) & np.isfinite(bins)
                mask = (bins <= bins[is_nonempty].max(initial=0)) | np.isinf(bins)
            self.simulated[kind] = draws.iloc[:, mask]
            columns = _summarize_draws(observed_values[mask], values[:, mask])
            self._tables[kind] = pd.DataFrame(columns, labels[mask].rename(kind))

    def __getitem__(self, kind: str) -> pd.DataFrame:
        if kind not in self._tables:
            raise KeyError(str(make_unknown_name_error("table", kind, self._tables)))
        return self._tables[kind]

    def keys(self) -> KeysView[str]:
        return self._tables.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __repr__(self) -> str:
        # The distances are floats, because they include infinity.
        relabelled = (table.rename("{:g}".format) if kind == DISTANCE_KEY else table for kind, table in self.items())
        tables = (table.to_string(float_format="{:.6g}".format) for table in relabelled)
        return "\n\n".join([self.title, *tables])

    def plot(self) -> Any:
        """Draws every table, and returns the matplotlib figure."""
        from ergmjax.plot.fits import draw_goodness_of_fit

        return draw_goodness_of_fit(self, self.simulated[STATISTICS_KEY].std(), self.title)


def _summarize_draws(observed: np.ndarray, draws: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the columns of one table. The p-value is two-sided, and draws equal to `observed` count in both tails."""
    tolerance, (low, high) = 1e-9 * abs(draws).max(0), np.quantile(draws, INTERVAL_QUANTILES, axis=0)
    tail = np.minimum((draws <= observed + tolerance).mean(0), (draws >= observed - tolerance).mean(0))
    return {"observed": observed, "low": low, "mean": draws.mean(0), "high": high, "p": np.minimum(2 * tail, 1)}


def tabulate_graphs(
    models: Sequence[Model], graphs: Sequence[np.ndarray], context: ExecutionContext
) -> dict[str, pd.DataFrame]:
    """Returns tables with one row for each graph, summed over the models. All stacks in `graphs` have equal length."""
    totals: dict[str, pd.DataFrame] = {}
    for model, y in zip(models, graphs, strict=True):
        for kind, table in _tabulate_model_graphs(model, y, context).items():
            totals[kind] = totals[kind].add(table, fill_value=0) if kind in totals else table
    return totals


def _tabulate_model_graphs(model: Model, graphs: np.ndarray, context: ExecutionContext) -> dict[str, pd.DataFrame]:
    n, triad_model = model.n, Model("triadcensus(levels=TRUE)", model.n, directed=model.directed)
    rows = bitset.pack_on_host(graphs, model.directed)

    def tabulate_statistics(source: Model, names: Sequence[str]) -> pd.DataFrame:
        statistics = ObservableSet(source.terms).tabulate_weights().evaluate_statistics(rows, context, GRAPH_BATCH_SIZE)
        return pd.DataFrame(statistics.values, columns=list(names))

    def tabulate_degrees(degrees: Any) -> pd.DataFrame:
        return pd.DataFrame(np.stack([np.bincount(row, minlength=n + 1) for row in degrees]))

    def tabulate_pairs(count_pairs: Callable[[np.ndarray], np.ndarray]) -> pd.DataFrame:
        batches = np.array_split(graphs, min(len(graphs), 1 + graphs.size // ENTRY_BATCH_SIZE))
        return pd.DataFrame(np.concatenate(context.map(count_pairs, batches)) // (2 - model.directed))

    degree_axes = {"in-degree": 1, "out-degree": 2} if model.directed else {"degree": 1}
    return {
        STATISTICS_KEY: tabulate_statistics(model, model.names),
        **{kind: tabulate_degrees(graphs.sum(axis)) for kind, axis in degree_axes.items()},
        "edgewise shared partners": tabulate_pairs(count_shared_partners),
        DISTANCE_KEY: tabulate_pairs(count_distances).iloc[:, 1:].rename(columns={n: np.inf}),
        "triad census": tabulate_statistics(
            triad_model, [name.removeprefix("triadcensus.") for name in triad_model.names]
        ),
    }
