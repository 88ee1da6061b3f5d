import errno
import os
import shutil
import sqlite3
import stat
import threading
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import ergmjax as ej
from ergmjax.phases import runner
from ergmjax.phases.parameter_grid import ParameterGrid
from ergmjax.runtime import checkpoints
from ergmjax.runtime.checkpoints import CheckpointStore

MODEL = ej.Model("edges + kstar(2)", 5, norm="symphonic")
GRID = {"edges": np.linspace(-1, 1, 6), "kstar2": np.linspace(-1, 1, 5)}
FORMAT_1_PATH = Path(__file__).with_name("format_1.nc")


def run_sweep(path, model=MODEL, points=GRID, **options):
    return ej.sweep(model, points, path=path, progress=False, **options)


def interrupt_after(monkeypatch, method, call_count, error=KeyboardInterrupt):
    original, counter = getattr(CheckpointStore, method), count(1)

    def call_and_interrupt(self, *arguments):
        original(self, *arguments)
        if next(counter) == call_count:
            raise error

    monkeypatch.setattr("ergmjax.runtime.executor.CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(CheckpointStore, method, call_and_interrupt)


def sweep_partially(path, finished_count=2, **options):
    """Runs a sweep in chunks of 5 points, and interrupts it when `finished_count` chunks are in the checkpoint."""
    original = CheckpointStore.write_finished_chunk

    def write_or_interrupt(self, key, columns):
        if key >= 5 * finished_count:
            raise KeyboardInterrupt
        original(self, key, columns)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CheckpointStore, "write_finished_chunk", write_or_interrupt)
        patch.setattr(
            "ergmjax.runtime.executor.Executor.map_unordered", lambda _, function, items: map(function, items)
        )
        with pytest.raises(KeyboardInterrupt):
            run_sweep(path, chunk_size=5, **options)


def generate_damaged_copies(content, offset_count):
    for offset in range(0, len(content), 4096):
        yield content[:offset] + bytes(len(content[offset : offset + 4096])) + content[offset + 4096 :]
    random_offsets = np.random.default_rng(0).integers(1, len(content), offset_count)
    for offset in [8, 18, 29, 41, len(content) - 70, len(content) - 1, *random_offsets]:
        yield content[:offset] + bytes([content[offset] ^ 0x10]) + content[offset + 1 :]
        yield content[:offset]


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_xarray_reads_a_saved_sweep_unchanged(tmp_path):
    result = run_sweep(tmp_path / "a.nc", seed=3, norm=["epibolic", "symphonic"], observables={"d": lambda y: y.sum(0)})
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "a.nc"), result)
    assert {"formula": MODEL.formula, "seed": 3, "method": "exact", "format_version": 1}.items() <= result.attrs.items()
    assert [path.name for path in tmp_path.iterdir()] == ["a.nc"]


def test_a_file_of_format_1_loads_and_matches_its_job(tmp_path):
    xr.testing.assert_allclose(ej.load(FORMAT_1_PATH), run_sweep(None))
    shutil.copy(FORMAT_1_PATH, tmp_path / "old.nc")
    xr.testing.assert_identical(run_sweep(tmp_path / "old.nc"), ej.load(FORMAT_1_PATH))


def test_a_finished_job_is_read_and_not_run_again(tmp_path, monkeypatch):
    first = run_sweep(tmp_path / "a.nc", method="gibbs")
    monkeypatch.delattr(runner, "run_chunks")
    xr.testing.assert_identical(run_sweep(tmp_path / "a.nc", method="gibbs"), first)


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"seed": 1}, "seed"),
        ({"sweeps": 3}, "sweeps"),
        ({"points": GRID | {"edges": np.linspace(-1, 2, 6)}}, "points"),
        ({"model": ej.Model(MODEL.formula, 5)}, "norm"),
        ({"observables": {"f": lambda y: y.sum() * 2}}, "observables"),
    ],
)
@pytest.mark.parametrize("finished", [True, False])
def test_another_job_is_neither_mixed_in_nor_overwritten(tmp_path, monkeypatch, change, difference, finished):
    path, job = tmp_path / "a.nc", {"method": "gibbs", "observables": {"f": lambda y: y.sum()}, "chunk_size": 2}
    if finished:
        run_sweep(path, **job)
    else:
        interrupt_after(monkeypatch, "write_finished_chunk", 1)
        with pytest.raises(KeyboardInterrupt):
            run_sweep(path, **job)
    with pytest.raises(ValueError, match=f"different sweep, with other {difference}"):
        run_sweep(path, **job | change)
    assert [file.name for file in tmp_path.iterdir()] == ["a.nc" if finished else "a.nc.partial"]
    xr.testing.assert_identical(run_sweep(path, overwrite=True, **job | change), run_sweep(None, **job | change))


def test_unrelated_files_are_not_modified(tmp_path):
    (tmp_path / "notes.nc").write_text("mine")
    (tmp_path / "b.nc.partial").write_text("also mine, and long enough to be looked at" * 10)
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    ej.save(run_sweep(None).isel(edges=[0, 1]), tmp_path / "part.nc")
    ej.save(run_sweep(None)[["density"]], tmp_path / "few.nc")
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    messages = {
        "notes": "not a whole NetCDF",
        "b": "not a sweep's checkpoint",
        "other": "did not write",
        "part": "shape",
    }
    for name, message in (messages | {"few": "only a part"}).items():
        with pytest.raises(ValueError, match=message):
            run_sweep(tmp_path / f"{name}.nc")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents


def test_a_derived_dataset_can_be_saved_and_loaded(tmp_path):
    means = run_sweep(None)[["density"]].mean("edges", keep_attrs=False)
    ej.save(means, tmp_path / "a.nc")
    xr.testing.assert_equal(ej.load(tmp_path / "a.nc"), means)
    with pytest.raises(ValueError, match="not a DataArray"):
        ej.save(means["density"], tmp_path / "b.nc")
    with pytest.raises(ValueError, match=r"directory .* is missing"):
        ej.save(means, tmp_path / "missing" / "a.nc")


def test_a_newer_format_is_rejected(tmp_path):
    ej.save(run_sweep(None).assign_attrs(format_version=2), tmp_path / "a.nc")
    with pytest.raises(ValueError, match="needs a newer ergmjax"):
        ej.load(tmp_path / "a.nc")


@pytest.mark.parametrize(("name", "message"), [("missing/a.nc", "directory .* is missing"), (".", "it is a directory")])
def test_an_unwritable_path_is_rejected_before_the_computation(tmp_path, monkeypatch, name, message):
    monkeypatch.delattr(runner, "run_chunks")
    with pytest.raises(ValueError, match=message):
        run_sweep(tmp_path / name)


def test_two_runs_cannot_share_a_file(tmp_path):
    other_store = CheckpointStore(tmp_path / "a.nc.partial", template=tmp_path / "a.nc")
    with pytest.raises(ValueError, match="Another sweep is writing"):
        run_sweep(tmp_path / "a.nc")
    other_store.close()


@pytest.mark.parametrize(
    "options",
    [
        {"method": "gibbs", "chains": 500, "sweeps": 30},
        {"method": "annealing", "tolerance": 0.004},
        {"n": 7, "observables": {"first": lambda y: y[0].sum()}},
    ],
    ids=["gibbs", "annealing", "enumeration"],
)
def test_a_sweep_resumes_from_an_unfinished_chunk(tmp_path, monkeypatch, options):
    monkeypatch.setattr("ergmjax.phases.gibbs.MAX_CALL_SECONDS", 1e-4)
    monkeypatch.setattr("ergmjax.equilibrium.annealing.scheduler.MAX_CALL_SECONDS", 5e-4)
    monkeypatch.setattr("ergmjax.equilibrium.enumerated.MAX_CALL_SECONDS", 0)
    monkeypatch.setattr("ergmjax.equilibrium.enumerated.TABLE_CACHE_SIZE", 0)
    for _ in range(2):
        with monkeypatch.context() as patch:
            interrupt_after(patch, "write_state", 3)
            with pytest.raises(KeyboardInterrupt):
                run_sweep(tmp_path / "a.nc", **options)
    with closing(sqlite3.connect(tmp_path / "a.nc.partial")) as connection:
        assert connection.execute("SELECT count(*) FROM unfinished").fetchone()[0]
    xr.testing.assert_identical(run_sweep(tmp_path / "a.nc", **options), run_sweep(None, **options))


@pytest.mark.parametrize(
    ("options", "expected_keys"),
    [
        ({"method": "gibbs", "sweeps": 3}, "values lane rows time"),
        (
            {"method": "annealing"},
            "levels rewired patterns path columns theta fields pace rewiring pattern streams time progress roughness "
            "threat traffic measured rows anchor family log_weight slope sums last grain",
        ),
        ({"n": 7, "observables": {"first": lambda y: y[0].sum()}}, "census blocks"),
    ],
    ids=["gibbs", "annealing", "enumeration"],
)
def test_checkpoint_keys_are_those_of_release_0_7(tmp_path, monkeypatch, options, expected_keys):
    stored_keys, original = set(), CheckpointStore.write_state

    def record_keys(self, key, state):
        original(self, key, state)
        stored_keys.update(self.read_state(key))
        assert self.read_note("chunk_points")
        if stored_keys == set(expected_keys.split()):
            raise KeyboardInterrupt

    monkeypatch.setattr("ergmjax.phases.gibbs.MAX_CALL_SECONDS", 0)
    monkeypatch.setattr("ergmjax.equilibrium.enumerated._table_cache", {})
    monkeypatch.setattr("ergmjax.runtime.executor.CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(CheckpointStore, "write_state", record_keys)
    with suppress(KeyboardInterrupt):
        run_sweep(tmp_path / "a.nc", **options)
    assert stored_keys == set(expected_keys.split())


def test_finished_chunks_are_not_repeated(tmp_path, monkeypatch):
    interrupt_after(monkeypatch, "write_finished_chunk", 20)
    with pytest.raises(KeyboardInterrupt):
        run_sweep(tmp_path / "a.nc", chunk_size=1)
    evaluated_points, get_theta = [], ParameterGrid.get_theta
    monkeypatch.setattr(
        ParameterGrid, "get_theta", lambda self, index: evaluated_points.extend(index) or get_theta(self, index)
    )
    resumed = run_sweep(tmp_path / "a.nc")
    assert len(evaluated_points) <= 10
    xr.testing.assert_allclose(resumed, run_sweep(None), rtol=1e-12)


def test_a_damaged_result_is_an_error(tmp_path):
    run_sweep(path := tmp_path / "a.nc")
    for content in generate_damaged_copies(path.read_bytes(), 50):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is damaged"):
            ej.load(path)
    with pytest.raises(ValueError, match="is damaged"):
        run_sweep(path)


def test_a_damaged_checkpoint_is_an_error_or_gives_the_same_result(tmp_path):
    path, checkpoint_path = tmp_path / "a.nc", tmp_path / "a.nc.partial"
    sweep_partially(path)
    original, expected, messages = checkpoint_path.read_bytes(), ej.load(path), []
    for content in generate_damaged_copies(original, 20):
        checkpoint_path.write_bytes(content)
        try:
            xr.testing.assert_identical(ej.load(path), expected)
        except ValueError as error:
            messages.append(str(error))
    assert all("is damaged" in message for message in messages)
    for old, new in [(b'"seed": 0', b'"seed": 1'), (expected["log_z"].values[0].tobytes(), bytes(40))]:
        checkpoint_path.write_bytes(original.replace(old, new))
        for read in (ej.load, run_sweep):
            with pytest.raises(ValueError, match="is damaged"):
                read(path)
    xr.testing.assert_identical(run_sweep(path, overwrite=True), run_sweep(None))


def test_a_modified_result_is_not_reported_as_damaged(tmp_path):
    run_sweep(path := tmp_path / "a.nc")
    changed = ej.load(path).reindex(edges=[-1.0, 1.0, 7.0])
    changed["resolved"] = changed["resolved"].astype(float)
    changed.to_netcdf(tmp_path / "b.nc")
    xr.testing.assert_identical(ej.load(tmp_path / "b.nc"), changed)
    ej.save(ej.load(path).reindex(edges=[-1.0, 1.0, 7.0]), tmp_path / "b.nc")
    xr.testing.assert_identical(ej.load(tmp_path / "b.nc"), changed)
    xr.Dataset({"note": 1}).to_netcdf(path, mode="a", engine="h5netcdf")
    assert ej.load(path)["note"] == 1


def test_a_masked_or_reordered_result_is_not_the_finished_job(tmp_path):
    result = run_sweep(None)
    for changed in (result.where(result["density"] > 0.5), result.isel(edges=slice(None, None, -1))):
        ej.save(changed, tmp_path / "a.nc")
        with pytest.raises(ValueError, match="only a part"):
            run_sweep(tmp_path / "a.nc")


def test_a_checkpoint_of_format_1_resumes(tmp_path, monkeypatch):
    shutil.copy(FORMAT_1_PATH.with_name("format_1_checkpoint.sqlite"), tmp_path / "a.nc.partial")
    with pytest.raises(ValueError, match="Resume the sweep"):
        ej.load(tmp_path / "a.nc")
    sweep_partially(tmp_path / "a.nc", finished_count=0)
    assert ej.load(tmp_path / "a.nc")["is_missing"].sum() == 20
    evaluated_points, get_theta = [], ParameterGrid.get_theta
    monkeypatch.setattr(
        ParameterGrid, "get_theta", lambda self, index: evaluated_points.extend(index) or get_theta(self, index)
    )
    resumed = run_sweep(tmp_path / "a.nc")
    assert len(evaluated_points) == 20
    xr.testing.assert_allclose(resumed, run_sweep(None), rtol=1e-12)


def test_a_finished_sweep_deletes_only_its_own_checkpoint(tmp_path):
    path, checkpoint_path = tmp_path / "a.nc", tmp_path / "a.nc.partial"
    sweep_partially(path)
    own_checkpoint = checkpoint_path.read_bytes()
    run_sweep(path)
    sweep_partially(path, seed=1, overwrite=True)
    for content in (checkpoint_path.read_bytes(), b"x", b"my notes"):
        checkpoint_path.write_bytes(content)
        run_sweep(path)
        assert checkpoint_path.read_bytes() == content
    checkpoint_path.write_bytes(own_checkpoint)
    run_sweep(path)
    assert os.listdir(tmp_path) == ["a.nc"]


def test_files_of_the_user_beside_the_output_are_kept(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.nc.partial")) as connection:
        connection.execute("CREATE TABLE notes (text)")
    (tmp_path / "b.nc.writing").write_text("mine")
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="not a sweep's checkpoint"):
        run_sweep(tmp_path / "a.nc", overwrite=True)
    run_sweep(tmp_path / "b.nc")
    assert {path: path.read_bytes() for path in original_contents} == original_contents


def test_a_file_that_appears_during_the_sweep_is_kept(tmp_path, monkeypatch):
    path, get_theta = tmp_path / "a.nc", ParameterGrid.get_theta
    monkeypatch.setattr(
        ParameterGrid, "get_theta", lambda self, index: path.write_text("mine") and get_theta(self, index)
    )
    with pytest.raises(ValueError, match="exists already"):
        run_sweep(path)
    assert path.read_text() == "mine"
    assert not ej.load(tmp_path / "a.nc.partial")["is_missing"].any()


def test_save_replaces_only_results(tmp_path):
    result, path = run_sweep(None)[["density"]], tmp_path / "a.nc"
    xr.Dataset(attrs={"format_version": 1, "title": "mine"}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="overwrite=True"):
        ej.save(result, path)
    ej.save(result, path, overwrite=True)
    ej.save(result, path)
    shutil.copy(FORMAT_1_PATH, path)
    ej.save(result, path)
    xr.testing.assert_identical(ej.load(path), result)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o660])
def test_permissions_and_symbolic_links_are_kept(tmp_path, mode):
    target, link = tmp_path / "target.nc", tmp_path / "a.nc"
    target.touch()
    target.chmod(mode)
    link.symlink_to(target)
    sweep_partially(link)
    assert get_mode(tmp_path / "a.nc.partial") == mode
    ej.save(run_sweep(link)[["density"]], link)
    assert link.is_symlink()
    assert get_mode(target) == mode


def test_names_with_arbitrary_levels_round_trip(tmp_path):
    levels = ["New York", "a/b", "a\N{DIVISION SLASH}b", "x, y\t", "end ", "e\u0301\u00a0density", "ł" * 200]
    result, path = run_sweep(None)[["density"]], tmp_path / "a.nc"
    names = [f"nodefactor.office.{level}" for level in levels]
    with_scalar_coords = result.assign_coords(dict.fromkeys(names, 0.5))
    with_vector_coords = result.assign_coords({name: ("edges", np.arange(6.0)) for name in names})
    for dataset in (with_scalar_coords, with_vector_coords, result.expand_dims({name: [0.5] for name in names})):
        ej.save(dataset, path)
        ej.save(xr.load_dataset(path), path)
        xr.testing.assert_identical(loaded := ej.load(path), dataset)
        assert [name for name in loaded.coords if name in names] == [name for name in dataset.coords if name in names]


def test_names_that_release_0_7_lost_are_restored(tmp_path):
    levels = ["Boston", "New York", "a/b c", "x\N{DIVISION SLASH}y"]
    network = ej.Network(np.zeros((4, 4)), nodes={"office": levels}, label_column=False)
    model = ej.Model('edges + nodefactor("office", levels=TRUE)', network)
    names = ["edges", *(f"nodefactor.office.{level}" for level in levels)]
    path = shutil.copy(FORMAT_1_PATH.with_name("format_1_names.nc"), tmp_path)
    result = run_sweep(path, model, dict(zip(names, [[-1, 0], 0, 0.5, 1, [0, 1]], strict=True)))
    xr.testing.assert_identical(result, ej.load(path))
    assert result.coords["nodefactor.office.New York"] == 0.5
    assert result.coords["nodefactor.office.a/b c"] == 1
    assert result["mean_nodefactor.office.x\N{DIVISION SLASH}y"].dims == ("edges", "nodefactor.office.x∕y")


def test_a_sweep_runs_and_resumes_without_file_locks(tmp_path, monkeypatch):
    connect = checkpoints._connect

    def connect_without_locks(path, parameters, *arguments):
        if "-none" not in parameters and "immutable" not in parameters:
            # This is how SQLite reports ENOLCK.
            error = sqlite3.OperationalError("database is locked")
            error.sqlite_errorcode, error.sqlite_errorname = sqlite3.SQLITE_BUSY, "SQLITE_BUSY"
            raise error
        return connect(path, parameters, *arguments)

    monkeypatch.setattr(checkpoints, "_connect", connect_without_locks)
    with pytest.warns(UserWarning, match="does not support locks"):
        sweep_partially(tmp_path / "a.nc")
    assert ej.load(tmp_path / "a.nc")["is_missing"].sum() == 20
    with pytest.warns(UserWarning, match="does not support locks"):
        xr.testing.assert_allclose(run_sweep(tmp_path / "a.nc"), run_sweep(None), rtol=1e-12)


@pytest.mark.parametrize("code", [errno.EACCES, errno.ENOSPC, errno.EIO])
def test_an_io_error_is_named_and_keeps_the_checkpoint(tmp_path, monkeypatch, code):
    def raise_os_error(_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", raise_os_error)
    with pytest.raises(OSError, match=f"a.nc: {os.strerror(code)}. The saved progress is kept"):
        run_sweep(tmp_path / "a.nc")
    assert os.listdir(tmp_path) == ["a.nc.partial"]


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "gibbs", "start": np.zeros((5, 5))}, {"points": GRID | {"norm": ["epibolic", "symphonic"]}}],
    ids=["exact", "gibbs", "norms"],
)
def test_an_unfinished_sweep_loads_with_its_missing_points_marked(tmp_path, options):
    path, expected = tmp_path / "a.nc", run_sweep(None, chunk_size=5, **options)
    sweep_partially(path, **options)
    unfinished = ej.load(path)
    xr.testing.assert_identical(ej.load(tmp_path / "a.nc.partial"), unfinished)
    assert (~unfinished["is_missing"]).sum() == 10
    xr.testing.assert_equal(unfinished["density"], expected["density"].where(~unfinished["is_missing"]))
    xr.testing.assert_equal(unfinished["resolved"], expected["resolved"] & ~unfinished["is_missing"])
    ej.save(unfinished.drop_vars("is_missing").fillna(0), path)
    xr.testing.assert_identical(run_sweep(path, **options), expected)


def test_the_checkpoints_of_all_processes_are_loaded_together(tmp_path):
    for name, options in {"a.nc.partial.1": {}, "a.nc.partial.2": {"seed": 1, "finished_count": 4}}.items():
        sweep_partially(tmp_path / "a.nc", **options)
        (tmp_path / "a.nc.partial").rename(tmp_path / name)
    sweep_partially(tmp_path / "a.nc", finished_count=1)
    assert (~ej.load(tmp_path / "a.nc")["is_missing"]).sum() == 10


def test_a_running_sweep_can_be_loaded(tmp_path, monkeypatch):
    original, mutex, missing_counts = CheckpointStore.write_finished_chunk, threading.Lock(), []

    def write_and_load(self, key, columns):
        with mutex:
            original(self, key, columns)
            missing_counts.append(int(ej.load(tmp_path / "a.nc")["is_missing"].sum()))

    monkeypatch.setattr(CheckpointStore, "write_finished_chunk", write_and_load)
    run_sweep(tmp_path / "a.nc", chunk_size=10)
    assert missing_counts == [20, 10, 0]
