"""Formulas, coefficients, norms and the `Model`."""
