"""The command: its output, and its behaviour under signals, full disks, several devices and several processes."""

import io
import os
import re
import signal
import socket
import subprocess
import sys
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ergmjax as ej
from ergmjax.cli import cache, main
from ergmjax.cli.messages import format_option
from ergmjax.cli.tables import encode_csv

MODEL = ej.Model("edges + kstar(2)", 7)
SWEEP = ["sweep", MODEL.formula, "-n", "7"]
SMALL_SWEEP = [*SWEEP, "--grid", "edges=-5:5:6", "--grid", "kstar2=-1,0.3,1"]
LONG_SWEEP = [*SWEEP, "--grid", "edges=-3:0:300", "--grid", "kstar2=0:1:300", "--method", "gibbs", "--sweeps", "600"]
COMMAND = [sys.executable, "-m", "ergmjax"]
CPU_ENVIRONMENT = os.environ | {"JAX_PLATFORMS": "cpu"}


def prepend_setup(setup, command):
    return [sys.executable, "-c", f"{setup}; from ergmjax.cli import main; main()", *command[len(COMMAND) :]]


def test_a_sweep_on_a_network_from_files(run_cli, tmp_path):
    (tmp_path / "ties.csv").write_text("from,to\nAda,Bo\nBo,Ada\nBo,Bo\n")
    (tmp_path / "nodes.csv").write_text("id,age\nAda,>=65\nBo,>=65\nCy,<65\n")
    (tmp_path / "a=b.csv").write_text("0,0,1\n1,0,1\n1,1,0\n")
    files = ["--network", "ties.csv", "--nodes", "nodes.csv", "--covariate", "open=a=b.csv", "--free", "open"]
    command = ["sweep", 'nodeofactor("age")', *files, "--directed", "--reference", "sparse"]
    command += ["--grid", "nodeofactor.age.>=65=0,50"]
    status, _, error = run_cli(*command)
    assert status == 2
    assert "Pass --read self_ties=drop " in error
    status, table, _ = run_cli(*command, "--read", "self_ties=drop")
    assert status == 0
    np.testing.assert_allclose(pd.read_csv(io.StringIO(table))["density"], np.array([1 + 5 / 4, 4 + 2 / 4]) / 6)
    assert "Did you mean 'self_ties'" in run_cli(*command, "--read", "selfties=drop")[2]
    assert "Give either" in run_cli(*command, "-n", "3")[2]


@pytest.fixture(scope="module")
def uninterrupted_result(tmp_path_factory):
    path = tmp_path_factory.mktemp("unbroken") / "a.nc"
    subprocess.run([*COMMAND, *LONG_SWEEP, "-o", path], check=True)
    return ej.load(path)


needs_linux_cache = pytest.mark.skipif(
    sys.platform != "linux", reason="XDG_CACHE_HOME names the cache directory on Linux"
)


@pytest.fixture
def fit_with_cache(tmp_path):
    """Returns a function that fits in a new process, and returns its stdout and the cache entries."""
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}

    def run_fit(ages, cache=tmp_path / "cache"):
        (tmp_path / "nodes.csv").write_text("id,age\na,{}\nb,{}\nc,{}\nd,{}\n".format(*ages))
        command = [*COMMAND, "fit", 'edges + absdiff("age")', "ties.csv", "--nodes", "nodes.csv"]
        completed = subprocess.run(
            command, cwd=tmp_path, env=environment | {"XDG_CACHE_HOME": str(cache)}, capture_output=True, check=True
        )
        assert b"Warning" not in completed.stderr
        return completed.stdout, sorted(cache.glob("ergmjax/*-cache"))

    (tmp_path / "ties.csv").write_text("from,to\na,b\nb,d\nc,d\n")
    return run_fit


@pytest.mark.slow
@needs_linux_cache
def test_cached_programs_are_reused_for_other_data(fit_with_cache):
    (first, entries), (second, later_entries) = fit_with_cache([20, 31, 45, 47]), fit_with_cache([50, 22, 43, 61])
    assert entries
    assert later_entries == entries
    assert first != second


@pytest.mark.slow
@needs_linux_cache
def test_corrupt_cache_is_repaired_and_unwritable_cache_is_ignored(fit_with_cache, tmp_path):
    # Programs cached for other data must give the same output as newly compiled ones.
    fit_with_cache([20, 31, 45, 47])
    output, entries = fit_with_cache(ages := [50, 22, 43, 61])
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    repaired, entries = fit_with_cache(ages)
    assert repaired == output
    assert min(entry.stat().st_size for entry in entries) > 100
    # A directory cannot be created inside a file.
    assert fit_with_cache(ages, tmp_path / "ties.csv") == (output, [])


def test_messages_name_options_and_preserve_user_text(run_cli, tmp_path):
    (tmp_path / "my sheet=1 nodes=.csv").write_text("from,to\nmy nodes= (missing=3),my nodes= (missing=3)\na,b\n")
    error = run_cli("fit", "edges", "my sheet=1 nodes=.csv")[2]
    assert error.startswith("Error: my sheet=1 nodes=.csv: ")
    assert "'my nodes= (missing=3)'" in error
    assert "Pass --read self_ties=" in error
    (tmp_path / "ties.csv").write_text("from,to\na,b\nb,c\n")
    assert "with --nodes." in run_cli("fit", 'nodecov("age")', "ties.csv")[2]
    with pytest.raises(ValueError, match=r"with nodes=\."):
        ej.Model('nodecov("age")', ej.read_network("ties.csv"))


def test_every_argument_that_a_message_names_is_an_option_of_the_command(run_cli):
    source = "".join(path.read_text() for path in Path(ej.__file__).parent.rglob("*.py"))
    argument_names = set(re.findall(r"\bformat_argument(?:_name)?\(['\"](\w+)", source))
    assert len(argument_names) > 20
    options = (run_cli("fit", "--help")[1] + run_cli("sweep", "--help")[1]).split()
    read_options = re.findall(
        r"\w+", run_cli("fit", "edges", "ties.csv", "--read", "x=1")[2].partition("Choose from")[2]
    )
    for name in argument_names:
        assert format_option(name, None) in options or name in read_options
    assert format_option("label_column", "$(first) name") == "--read label_column='$(first) name'"


def test_the_command_saves_and_draws(run_cli):
    assert run_cli(*SMALL_SWEEP, "--norm", "epibolic,symphonic", "-o", "a.nc", "--plot", "a.png")[0] == 0
    grid = {"norm": ["epibolic", "symphonic"], "edges": np.linspace(-5, 5, 6), "kstar2": [-1, 0.3, 1]}
    xr.testing.assert_identical(ej.load("a.nc"), ej.sweep(MODEL, grid))
    height, width, _ = plt.imread("a.png").shape
    assert width > 2 * height


def test_a_figure_replaces_only_a_figure_of_the_command(run_cli, monkeypatch):
    Path("a.png").write_text("mine")
    with monkeypatch.context() as patch:
        patch.delattr("ergmjax.phases.runner.run_chunks")
        status, _, error = run_cli(*SMALL_SWEEP, "--plot", "a.png")
    assert (status, Path("a.png").read_text()) == (2, "mine")
    assert "--overwrite" in error
    assert run_cli(*SMALL_SWEEP, "--plot", "a.png", "--overwrite")[0] == 0
    assert run_cli(*SMALL_SWEEP, "--plot", "a.png")[0] == 0


@pytest.mark.parametrize("is_closed", [False, True])
def test_fit_is_saved_if_stdout_fails(tmp_path, monkeypatch, is_closed):
    class Pipe(io.BytesIO):
        def write(self, data):
            if is_closed and data:
                raise OSError("The pipe is closed.")
            return super().write(data)

    monkeypatch.chdir(tmp_path)
    Path("ties.csv").write_text("from,to\na,b\nb,d\nc,d\n")
    Path("nodes.csv").write_text("id,city\na,Kraków\nb,Kraków\nc,Łódź\nd,Łódź\n", "utf-8")
    command = [
        "fit",
        'edges + nodefactor("city")',
        "ties.csv",
        "--nodes",
        "nodes.csv",
        "-o",
        "a.nc",
        "--table",
        "a.csv",
    ]
    monkeypatch.setattr(sys, "argv", ["ergmjax", *command])
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(Pipe(), "cp1252"))
    with pytest.raises(SystemExit) as stop:
        main()
    assert (stop.value.code or 0) == is_closed
    assert is_closed or "nodefactor.city.\\u0141ód\\u017a" in stdout.buffer.getvalue().decode("cp1252")
    assert list(ej.load("a.nc").coef.index) == list(pd.read_csv("a.csv")["term"]) == ["edges", "nodefactor.city.Łódź"]


def test_printed_csv_has_one_line_terminator_on_windows(run_cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "linesep", "\r\n")
        patch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n"))
        assert run_cli(*SMALL_SWEEP)[0] == 0
    content = stdout.buffer.getvalue()
    assert content.count(b"\r\n") == content.count(b"\r") == 19


def test_csv_strings_are_not_spreadsheet_formulas():
    table = pd.DataFrame({"=a": ["=1+1", "@b", "-c", "x=Ł"], "value": [-1.5, 0, 1, 2]})
    assert encode_csv(table).decode().split() == ["'=a,value", "'=1+1,-1.5", "'@b,0.0", "'-c,1.0", "x=Ł,2.0"]


def test_cache_cleanup_deletes_only_compiled_programs(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    monkeypatch.setattr(cache, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 1)
    for name in ("my-cache", f"jit_run-{'0' * 64}-cache"):
        (tmp_path / name).write_text("content")
    cache.enable_compilation_cache()
    assert os.listdir(tmp_path) == ["my-cache"]


def test_without_a_file_the_result_is_printed(run_cli):
    table = pd.read_csv(io.StringIO(run_cli(*SWEEP, "--grid", "edges=-2", "--grid", "kstar2=0.3")[1]))
    assert table[["n", "edges", "density"]].values.tolist() == [[7, -2, pytest.approx(0.21561, abs=1e-5)]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--grid", "triangle=1"], "Unknown grid axis 'triangle'"),
        (["--grid", "edges=1"], "names edges twice"),
        (["--grid", "x=1:2"], "Cannot read '1:2' as the values of x"),
        (["--grid", "x"], "Cannot read --grid x"),
        (["-o", "missing/a.nc"], "Cannot write"),
        (["--plot", "missing/a.png"], "Cannot write"),
        (["--plot", "a.doc"], "Unknown figure format 'doc'"),
        (["--plot", "a.png", "-o", "a.png"], "cannot both be"),
        (["--plot", "a.png", "--variable", "densty"], "Did you mean 'density'"),
        (["--sweeps", "780"], 'option of the method "gibbs"'),
    ],
)
def test_invalid_argument_gives_a_one_line_error_before_computing(run_cli, monkeypatch, arguments, message):
    monkeypatch.delattr("ergmjax.phases.runner.run_chunks")
    status, _, errors = run_cli(*SMALL_SWEEP, *arguments)
    assert (status, errors.count("\n")) == (2, 1)
    assert message in errors
    assert not os.listdir()


@pytest.mark.slow
def test_unresolved_points_are_reported_with_status_zero():
    arguments = ["--grid", "edges=-3", "--grid", "kstar2=0.6", "--method", "annealing", "--effort", "0"]
    completed = subprocess.run([*COMMAND, *SWEEP, *arguments], capture_output=True, text=True)
    assert completed.returncode == 0
    assert "Warning: 1 of 1 points are unresolved" in completed.stderr


def test_the_help_does_not_load_jax():
    completed = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    assert "sweep" in completed.stdout
    assert "jaxlib" not in completed.stderr


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_killed_or_interrupted_sweep_resumes_to_the_same_result(tmp_path, uninterrupted_result):
    command = [*COMMAND, *LONG_SWEEP, "-o", tmp_path / "a.nc", "--chunk-size", "1920"]
    checkpoint_path = tmp_path / "a.nc.partial"
    for stop, size in ((signal.SIGKILL, 500_000), (signal.SIGINT, 2_000_000)):
        process = subprocess.Popen(
            prepend_setup("import signal; signal.signal(2, signal.default_int_handler)", command)
        )
        while process.poll() is None and not (checkpoint_path.exists() and checkpoint_path.stat().st_size > size):
            time.sleep(0.01)
        process.send_signal(stop)
        assert process.wait() == (130 if stop == signal.SIGINT else -stop)
        assert not (tmp_path / "a.nc").exists()
    subprocess.run(command, check=True)
    xr.testing.assert_identical(ej.load(tmp_path / "a.nc"), uninterrupted_result)
    assert os.listdir(tmp_path) == ["a.nc"]


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX limit on file size")
def test_full_disk_gives_a_clear_error_and_preserves_checkpoints(tmp_path, uninterrupted_result):
    command = [*COMMAND, *LONG_SWEEP, "-q", "-o", tmp_path / "a.nc"]
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))"
    completed = subprocess.run(prepend_setup(limit, command), capture_output=True, text=True)
    assert completed.returncode == 1
    assert "a file size limit" in completed.stderr
    assert "Traceback" not in completed.stderr
    assert (tmp_path / "a.nc.partial").stat().st_size > 1_000_000
    subprocess.run(command, check=True)
    xr.testing.assert_identical(ej.load(tmp_path / "a.nc"), uninterrupted_result)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    ["gibbs", "exact", "annealing"],
)
def test_several_devices_give_the_result_of_one(tmp_path, method):
    for devices in "13":
        command = [*COMMAND, *SMALL_SWEEP, "--method", method, "-o", tmp_path / f"{devices}.nc"]
        extra = ["--chains", "500"] if method == "gibbs" else []
        subprocess.run([*command, *extra], env=CPU_ENVIRONMENT | {"JAX_NUM_CPU_DEVICES": devices}, check=True)
    one, three = ej.load(tmp_path / "1.nc"), ej.load(tmp_path / "3.nc")
    xr.testing.assert_allclose(one, three, rtol=0, atol=0 if method == "gibbs" else 1e-9)


@pytest.mark.slow
def test_two_processes_share_a_sweep(tmp_path):
    with socket.socket() as port_socket:
        port_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{port_socket.getsockname()[1]}"
    script = f"""
import sys, time, jax, pytest, numpy as np, ergmjax as ej
from jax.experimental import multihost_utils
from ergmjax.phases.parameter_grid import ParameterGrid
jax.distributed.initialize({address!r}, 2, int(sys.argv[1]), coordinator_bind_address={address!r},
                           cluster_detection_method="deactivate")
indices, theta = [], ParameterGrid.get_theta
delay = 3 * jax.process_index()
ParameterGrid.get_theta = lambda self, index: time.sleep(delay) or indices.extend(index) or theta(self, index)
# A collective may start only when every process has arrived, because XLA would time out waiting for a late one.
allgather = multihost_utils.process_allgather
def record_allgather(array):
    open(f"../arrivals{{sys.argv[1]}}", "a").write(f"{{time.time()}} ")
    return allgather(array)
multihost_utils.process_allgather = record_allgather
for _ in range(2):
    result = ej.sweep(ej.Model("edges + kstar(2)", 7), np.linspace([-3, 0], [0, 1], 100), method="gibbs", chains=7,
                      chunk_size=10, path="both.nc")
assert len(indices) == 50
ej.save(result, f"{{sys.argv[1]}}.nc")
# An error in one process ends the wait of the other.
with pytest.raises((OSError, ValueError)[jax.process_index()], match="directory"):
    ej.sweep(ej.Model("edges", 3), [0], path=["a.nc", "missing/a.nc"][jax.process_index()])
"""
    environment = {name: value for name, value in CPU_ENVIRONMENT.items() if "proxy" not in name.lower()}
    (directory := tmp_path / "output").mkdir()
    processes = [
        subprocess.Popen([sys.executable, "-c", script, rank], cwd=directory, env=environment) for rank in "01"
    ]
    try:
        assert [process.wait(120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    expected = ej.sweep(MODEL, np.linspace([-3, 0], [0, 1], 100), method="gibbs", chains=7)
    assert sorted(os.listdir(directory)) == ["0.nc", "1.nc", "both.nc"]
    np.testing.assert_allclose(*(np.loadtxt(tmp_path / f"arrivals{rank}") for rank in "01"), rtol=0, atol=2.5)
    for path in directory.iterdir():
        xr.testing.assert_identical(ej.load(path), expected)
