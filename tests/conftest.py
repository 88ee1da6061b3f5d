import os
import sys
import tempfile

import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

from ergmjax.cli import main

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Most of the suite's time is compilation, so its workers and subprocesses share what they compile."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache_directory = tempfile.TemporaryDirectory()
        config.add_cleanup(cache_directory.cleanup)
        os.environ.update(
            JAX_COMPILATION_CACHE_DIR=cache_directory.name, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.1"
        )


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """Returns a function that runs the command in a new directory, and returns its exit status, stdout and stderr."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["ergmjax", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code or 0, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run_command
