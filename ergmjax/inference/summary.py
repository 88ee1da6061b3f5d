"""The printed summary of a fit, in the layout of R's `summary.glm`."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

SIGNIFICANCE_CODES = {0.001: "***", 0.01: "**", 0.05: "*", 0.1: "."}
LINE_WIDTH = 100


class Summary(str):
    """A string that an interactive prompt displays without quotes or escapes."""

    def __repr__(self) -> str:
        return str(self)


def format_summary(
    header: Mapping[str, str], estimator: str, table: pd.DataFrame, fit_measures: Sequence[str], notes: Sequence[str]
) -> Summary:
    """Returns the labelled lines of `header`, the coefficient `table`, the lines of `fit_measures`, and the `notes`."""
    paragraphs = [
        "\n".join(f"{label}: {text}" for label, text in header.items()),
        f"{estimator[0].upper()}{estimator[1:]} results:",
        f"{_format_coefficients(table)}\n---\nSignif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1",
        "\n".join(fit_measures),
        "\n".join(textwrap.fill(note, LINE_WIDTH) for note in notes),
    ]
    return Summary("\n\n".join(filter(None, paragraphs)))


def _format_coefficients(table: pd.DataFrame) -> str:
    def format_row(estimate: float, se: float, mc_se: float, z: float, p: float) -> list[str]:
        if np.isnan(z):
            return [f"{estimate:.5g}", "fixed", "", "", "", ""]
        stars = next((code for level, code in SIGNIFICANCE_CODES.items() if p < level), "")
        return [
            f"{estimate:#.5g}",
            f"{se:#.4g}",
            f"{mc_se:.2g}",
            f"{z:.3f}",
            "<1e-04" if p < 1e-4 else f"{p:.4f}",
            f"{stars:3}",
        ]

    header = ["Estimate", "Std. Error", "MC Error", "z value", "Pr(>|z|)", ""]
    text = pd.DataFrame([format_row(*row) for row in table.to_numpy()], table.index, header).to_string()
    return "\n".join(line.rstrip() for line in text.splitlines())
