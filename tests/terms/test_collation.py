import numpy as np
import pytest

import ergmjax as ej
from ergmjax.terms import factors


# Each list is in the order of R's sort() with ICU in the locale en_US.
@pytest.mark.parametrize(
    "levels",
    [
        ["Łódź", "Poznań", "Warszawa"],
        ["≥65", "18–24", "25–64"],
        ["Ærø", "Orléans", "Østfold", "Oulu", "Zürich"],
        ["_x", "-x", "–x", "<5", "≤5", "$5", "£5", "€5", "10", "9", "a", "A", "á", "a b", "ab"],
    ],
)
def test_nodefactor_drops_the_level_that_r_sorts_first(levels):
    network = ej.Network(np.zeros((len(levels),) * 2), nodes={"x": levels[::-1]}, label_column=False)
    assert list(ej.Model('nodefactor("x")', network).names) == [f"nodefactor.x.{level}" for level in levels[1:]]


def test_numeric_levels_do_not_load_the_collation_table(monkeypatch):
    monkeypatch.delattr(factors, "_load_collator")
    network = ej.Network(np.zeros((3, 3)), nodes={"x": [10, 9, 9]}, label_column=False)
    assert list(ej.Model('nodefactor("x")', network).names) == ["nodefactor.x.10"]
