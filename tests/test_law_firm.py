"""The law firm script, except for its fits and figures, which take minutes."""

import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import ergmjax as ej
from tests.truth.shared import SHARED_DIRECTORY, read_shared_network, requires_shared_data

STUDY = runpy.run_path(Path(__file__).parents[1] / "sweeps/law_firm.py")


def test_script_reports_missing_data_files(monkeypatch, capsys, tmp_path):
    monkeypatch.delenv("LAZEGA", raising=False)
    for arguments, status, message in [([], 0, "Skipped: the law firm"), ([str(tmp_path)], 2, "lacks ELfriend.dat")]:
        monkeypatch.setattr(sys, "argv", ["law_firm.py", *arguments])
        with pytest.raises(SystemExit) as stop:
            STUDY["main"]()
        assert stop.value.code == status
        assert message in capsys.readouterr().err


@requires_shared_data
@pytest.mark.parametrize(("version", "name"), [("ucinet", "lazega_friends"), ("siena", "lazega_friends_siena")])
def test_both_versions_are_read_from_the_raw_files(version, name):
    net, expected = STUDY["read_law_firm"](SHARED_DIRECTORY / "data/lazega", version), read_shared_network(name)
    np.testing.assert_array_equal(net.adjacency, expected.adjacency)
    np.testing.assert_array_equal(net.covariate("cowork"), expected.covariate("cowork"))
    pd.testing.assert_frame_equal(net.attributes.reset_index(drop=True), expected.attributes.reset_index(drop=True))


@requires_shared_data
def test_the_printed_coefficients_give_the_observed_density():
    model = ej.Model(STUDY["FORMULA"], read_shared_network("lazega_friends"), norm="symphonic")
    utilities = {**(STUDY["PRINTED"]["estimate"] - STUDY["NORM_OFFSETS"]), "balance": np.full(128, STUDY["BALANCE"])}
    assert ej.density(ej.simulate(jax.random.key(0), model, utilities, 60)).mean() == pytest.approx(0.052, abs=0.002)
