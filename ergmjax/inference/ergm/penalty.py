"""The weight and centre of a fit's L2 penalty, and the check that its offset terms have coefficients."""

from typing import Any

import numpy as np

from ergmjax.inference.errors import format_names
from ergmjax.model.model import Model
from ergmjax.runtime.argument_format import format_argument_name


def validate_l2(l2: Any) -> None:
    if not (np.isfinite(l2) & (l2 >= 0)).all():
        raise ValueError(f"l2 must be finite and non-negative, not {l2}.")


def check_offset_coefficients(model: Model) -> None:
    if unset_names := [name for name in model.names if name.startswith("offset(") and name not in model.offset_coef]:
        raise ValueError(
            f"Offset terms are not estimated. Pass the coefficient of {format_names(unset_names)} as "
            f"{format_argument_name('offset_coef')}."
        )


def compute_penalty_centre(model: Model) -> np.ndarray:
    """Returns the coefficients (p,) at which the penalty is 0.

    The penalty applies to the ERGM's coefficients, which are the utilities with the norm's offset added to edges.
    """
    return np.array([-model.mean_norm_offset * (name == "edges") for name in model.names])
