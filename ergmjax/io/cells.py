"""Parsing of table cells as labels, numbers, logical values or missing values."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
# These lowercase strings mark a missing value in a numeric column.
_MISSING_MARKERS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", ".", "?"}
# These strings mark a missing value in a string column, where "n/a" or "?" can be a level.
_MISSING_STRINGS = ["", "NA", "NaN", "nan", "<NA>"]
_LOGICAL_VALUES = {"true": 1.0, "false": 0.0}
_NUMBER_PATTERN = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)", re.ASCII)
_THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def to_text(value: Any) -> str:
    """Returns a label or a cell as a string. The numbers 1 and 1.0 both give "1", but "1.0" is unchanged."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", str(value)).replace("\N{NO-BREAK SPACE}", " ").strip()
    if isinstance(value, (float, np.floating)) and float(value).is_integer():
        return str(int(value))
    return "" if pd.isna(value) is True else str(value)


def _factorize(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    try:
        return pd.factorize(cells.ravel(), use_na_sentinel=False)
    except TypeError:  # Lists and dictionaries are unhashable.
        return np.arange(cells.size), cells.ravel()


def map_distinct(function: Callable[[Any], Any], cells: Any) -> np.ndarray:
    """Returns `function` applied to each of `cells`, calling it once per distinct value."""
    cells = np.asarray(cells)
    codes, distinct = _factorize(cells)
    return np.array([function(value) for value in distinct], dtype=object)[codes].reshape(cells.shape)


def find_first_cell(mask: np.ndarray) -> tuple[int, int]:
    """Returns the row and column of a mask's first True."""
    return divmod(int(mask.argmax()), mask.shape[1])


def is_number(text: str) -> bool:
    return _NUMBER_PATTERN.fullmatch(text.lower()) is not None


def is_word(text: str) -> bool:
    """Returns whether `text` is neither a number, nor a logical value, nor a marker of a missing one."""
    return not (is_number(text) or text.lower() in _MISSING_MARKERS or text.lower() in _LOGICAL_VALUES)


def is_missing_marker(text: str) -> bool:
    return text.lower() in _MISSING_MARKERS


def parse_numbers(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cells as floats, NaN where missing, and a mask of those that are not numbers."""
    if cells.dtype.kind in "biufO":
        with suppress(ValueError, TypeError):
            return cells.astype(float), np.zeros(cells.shape, bool)
    codes, distinct = _factorize(cells)
    texts = [to_text(value).lower().replace("−", "-") for value in distinct]
    # "1,234" is a decimal only if another cell, such as "1,5", shows that the comma is the decimal mark.
    has_decimal_comma = any(
        "," in text and is_number(text) and not _THOUSANDS_PATTERN.fullmatch(text) for text in texts
    )
    has_decimal_comma = has_decimal_comma and not any("." in text and is_number(text) for text in texts)
    numbers = np.array(
        [
            float(text.replace(",", "."))
            if is_number(text) and (has_decimal_comma or "," not in text)
            else _LOGICAL_VALUES.get(text, np.nan)
            for text in texts
        ]
    )
    is_invalid = np.isnan(numbers) & np.array([text not in _MISSING_MARKERS for text in texts], bool)
    return numbers[codes].reshape(cells.shape), is_invalid[codes].reshape(cells.shape)


def parse_column(texts: np.ndarray) -> pd.Series:
    """Returns a file's column with the type that R's read.csv infers: logical, integer, real or string."""
    texts = np.where(pd.Index(texts).isin(SPREADSHEET_ERRORS), "", texts)
    column = pd.Series(texts, dtype="str")
    present = column[~column.str.lower().isin(_MISSING_MARKERS)]
    if len(present) and (present.str.lower().isin(_LOGICAL_VALUES).all() or set(present) == {"T", "F"}):
        return normalize_dtype(present.str[0].str.upper().eq("T").astype("boolean").reindex(column.index))
    if column.str.fullmatch(r"[+-]?[0-9]{1,18}").all():
        return column.astype("int64")
    numbers, is_invalid = parse_numbers(texts)
    # Python reads "1_2" as twelve, and a float cannot distinguish long numeric codes.
    if is_invalid.any() or present.str.contains(r"_|^\d{17,}$").any():
        return column.mask(column.isin(_MISSING_STRINGS))
    return pd.Series(numbers)


def normalize_dtype(column: pd.Series) -> pd.Series:
    """Returns a copy with a NumPy dtype for numbers and logical values where possible, and `str` for strings."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.copy()
    kind = pd.api.types.infer_dtype(column.dropna())
    is_complete = column.notna().all()
    if kind == "boolean":
        return column.astype(bool if is_complete else "boolean")
    if kind == "integer" and is_complete and column.abs().max() < 2**63:
        return column.astype("int64")
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return pd.Series(column.to_numpy(float, na_value=np.nan, copy=True), column.index)
    return column.astype(object).map(str, na_action="ignore").astype("str")
