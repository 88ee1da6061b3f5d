"""Matrix Market files, parsed by SciPy."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ergmjax.io.limits import check_size
from ergmjax.io.matrices import read_array
from ergmjax.io.relation import Relation
from ergmjax.io.two_mode import make_two_mode_error

# The Network Repository's files have one percent sign where the format has two.
BANNER = re.compile(r"\s*%+ ?MatrixMarket", re.IGNORECASE)


def read_matrix_market(text: str) -> Relation:
    """Returns the matrix in `text`. It is directed unless it is symmetric, whatever its storage scheme."""
    import scipy.io

    data = (BANNER.sub("%%MatrixMarket", text, count=1) + "\n").encode()
    with _translate_errors():
        row_count, column_count, entry_count, _, field, _ = scipy.io.mminfo(io.BytesIO(data))
    if row_count != column_count:
        raise make_two_mode_error(f"The matrix has {row_count:,} rows and {column_count:,} columns")
    check_size(row_count)
    with _translate_errors():
        # SciPy allocates memory for the declared entries before it reads any.
        if field == "complex" or entry_count > 2 * len(data):
            raise ValueError("Its values are complex." if field == "complex" else "Truncated file.")
        matrix = scipy.io.mmread(io.BytesIO(data), spmatrix=False)
    relation = read_array(matrix)
    values = np.asarray(relation.data)
    return replace(relation, directed=not np.array_equal(values, values.T, equal_nan=True))


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise ValueError(f"It is not a valid Matrix Market file of a network. {error}") from None
