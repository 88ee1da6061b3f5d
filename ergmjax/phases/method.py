"""The interface of the methods that evaluate the points of a parameter sweep."""

from typing import Protocol

import numpy as np

from ergmjax.model.observables import ObservableSet
from ergmjax.runtime.execution_context import ExecutionContext


class SweepMethod(Protocol):
    """An algorithm that evaluates the points of one model, a chunk at a time."""

    @property
    def name(self) -> str: ...

    @property
    def observable_set(self) -> ObservableSet: ...

    @property
    def points_per_chunk(self) -> int: ...

    def prepare_shared_data(self, context: ExecutionContext) -> None:
        """Computes the data that all chunks use. It is called once, before `evaluate_points`."""

    def evaluate_points(self, theta: np.ndarray, point_index: np.ndarray, context: ExecutionContext) -> np.ndarray:
        """Returns the results (column_count, point_count) at `theta` (p, point_count).

        `point_index` has each point's index in the whole sweep, which determines its random numbers.
        """
