"""A sweep's checkpoint: an SQLite database, whose transactions survive a kill or a full disk.

The tables `notes`, `finished` and `unfinished` hold the records, and `checksums` has a SHA-256 digest for each of them.
A chunk's key is the index of its first point. Format 1 has no `checksums`, and is upgraded when it is resumed.
"""

import errno
import hashlib
import io
import json
import os
import sqlite3
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ergmjax.runtime.execution_context import State
from ergmjax.runtime.output_files import create_file, has_content

FORMAT_VERSION = 2
LOCK_TIMEOUT_SECONDS = 0.2
MAX_READ_ATTEMPTS, READ_RETRY_SECONDS = 100, 0.05
RESUME_HINT = "The saved progress is kept: remove the cause, and run the same sweep again to resume."
_PAGE_SIZE = 4096
_SCHEMA = {
    "notes": "CREATE TABLE notes (name TEXT PRIMARY KEY, json TEXT)",
    "finished": "CREATE TABLE finished (first INTEGER PRIMARY KEY, arrays BLOB)",
    "unfinished": "CREATE TABLE unfinished (first INTEGER PRIMARY KEY, arrays BLOB)",
    "checksums": "CREATE TABLE checksums (record TEXT PRIMARY KEY, sha256 TEXT)",
}
_KEY_COLUMNS = {"notes": "name", "finished": "first", "unfinished": "first"}
_DAMAGE_CODES = {
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_TOOBIG,
}


class DamagedCheckpointError(ValueError):
    """The file fails verification, or is not a checkpoint at all."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"Cannot read {path}: the file is damaged, or is not a sweep's checkpoint. Move or delete it to start the "
            "sweep again, or choose another path."
        )


class CheckpointReader:
    """Reads a checkpoint without locking it, so that a sweep may be writing to it at the same time."""

    def __init__(self, path: Path) -> None:
        self.path, self._attempt_count = path, 1
        _check_file(path, os.R_OK)
        try:
            # A connection that takes locks rolls back the transaction that a killed sweep left incomplete.
            with closing(_connect(path, "mode=rw")) as connection:
                connection.execute("PRAGMA schema_version")
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if _is_lock_error(error):
                self._attempt_count = MAX_READ_ATTEMPTS
        self._has_checksums = self._run(self._check_format)

    def read_note(self, name: str) -> Any:
        """Returns the JSON value that is stored under `name`, or None."""
        return self._read_record("notes", name, json.loads)

    def read_layout(self) -> State | None:
        return self._read_record("notes", "layout", _decode_arrays)

    def read_finished_chunks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yields the key of each finished chunk, and its results of shape (column_count, point_count)."""
        for key in self._run(lambda connection: self._list_keys(connection, "finished")):
            yield key, self._read_record("finished", key, lambda data: _decode_arrays(data)["columns"])

    def _run[T](self, operation: Callable[[sqlite3.Connection], T]) -> T:
        """Returns `operation(connection)`. A read that overlaps a commit can fail verification, and is repeated."""
        for attempt in range(1, self._attempt_count + 1):
            try:
                with _translate_errors(self.path), closing(_connect(self.path, "mode=ro&immutable=1")) as connection:
                    return operation(connection)
            except DamagedCheckpointError:
                if attempt < self._attempt_count:
                    time.sleep(READ_RETRY_SECONDS)
        raise DamagedCheckpointError(self.path)

    def _check_format(self, connection: sqlite3.Connection) -> bool:
        """Raises ValueError unless the schema and version are supported. Returns whether there are checksums."""
        schema = dict(connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))
        if schema.get("notes") != _SCHEMA["notes"]:
            raise DamagedCheckpointError(self.path)
        has_checksums = "checksums" in schema
        version = self._fetch_record(connection, "notes", "format_version", json.loads, has_checksums)
        if has_checksums and isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError(f"Cannot read {self.path}: its format, {version}, needs a newer ergmjax.")
        expected_schema = _SCHEMA if has_checksums else {table: _SCHEMA[table] for table in _KEY_COLUMNS}
        if schema != expected_schema or version != (FORMAT_VERSION if has_checksums else 1):
            raise DamagedCheckpointError(self.path)
        return has_checksums

    def _list_keys(self, connection: sqlite3.Connection, table: str) -> list[Any]:
        """Returns the keys of `table`, and verifies that no record has been lost."""
        # The checksums are listed first, because a running sweep may add a chunk between the two queries.
        query = f"SELECT record FROM checksums WHERE record LIKE '{table}/%'"
        expected = {record for (record,) in connection.execute(query)} if self._has_checksums else set()
        keys = [key for (key,) in connection.execute(f"SELECT {_KEY_COLUMNS[table]} FROM {table}")]
        if not expected <= {f"{table}/{key}" for key in keys}:
            raise DamagedCheckpointError(self.path)
        return keys

    def _read_record(self, table: str, key: str | int, decode: Callable[[Any], Any]) -> Any:
        return self._run(lambda connection: self._fetch_record(connection, table, key, decode, self._has_checksums))

    def _fetch_record(
        self, connection: sqlite3.Connection, table: str, key: str | int, decode: Callable[[Any], Any], verify: bool
    ) -> Any:
        """Returns the decoded record, or None if it is absent. Only a note or a chunk's state may be absent."""
        row = connection.execute(f"SELECT * FROM {table} WHERE {_KEY_COLUMNS[table]} = ?", (key,)).fetchone()
        if verify:
            stored = connection.execute("SELECT sha256 FROM checksums WHERE record = ?", (f"{table}/{key}",)).fetchone()
            if stored != (row and (_compute_checksum(row[1]),)):
                raise DamagedCheckpointError(self.path)
        if row is None and table != "finished":
            return None
        try:
            return decode(row[1])
        except MemoryError:
            raise
        except Exception as error:
            # In format 1, damage is detected only by the decoders, such as by the CRC in an .npz archive.
            raise DamagedCheckpointError(self.path) from error


class CheckpointStore(CheckpointReader):
    """A checkpoint that is verified and locked for writing until it is closed. Any thread may call its methods.

    Args:
        path: The database, which is created if it does not exist.
        template: The file whose permissions a new database gets.
    """

    def __init__(self, path: Path, template: Path) -> None:
        self.path, self._mutex = path, threading.Lock()
        with suppress(FileExistsError):
            create_file(path.resolve(), template)
        _check_file(path, os.R_OK | os.W_OK)
        parameters = "mode=rw"
        if not _supports_locks(path):
            parameters += f"&vfs={'win32' if os.name == 'nt' else 'unix'}-none"
            message = f"The file system of {path} does not support locks. Run only one sweep at a time on this path."
            warnings.warn(message, stacklevel=2)
        with _translate_errors(path):
            self._connection = _connect(path, parameters, LOCK_TIMEOUT_SECONDS)
        try:
            self._run(self._lock_and_verify)
        except BaseException:
            self.close()
            raise

    def initialize(self, job: dict[str, Any], layout: State) -> None:
        """Upgrades the database from format 1 if necessary, and records the sweep that it belongs to."""

        def write(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN")
            if not self._has_checksums:
                connection.execute(_SCHEMA["checksums"])
                for table in _KEY_COLUMNS:
                    for key, data in connection.execute(f"SELECT * FROM {table}"):
                        _write_checksum(connection, table, key, data)
            _write_record(connection, "notes", "format_version", json.dumps(FORMAT_VERSION))
            _write_record(connection, "notes", "job", json.dumps(job))
            _write_record(connection, "notes", "layout", _encode_arrays(layout))

        self._run(write)
        self._has_checksums = True

    def write_note(self, name: str, value: Any) -> None:
        self._run(lambda connection: _write_record(connection, "notes", name, json.dumps(value)))

    def is_empty(self) -> bool:
        query = "SELECT 1 FROM finished UNION ALL SELECT 1 FROM unfinished"
        return not self._run(lambda connection: connection.execute(query).fetchone())

    def read_state(self, key: int) -> State:
        """Returns the last saved state of an unfinished chunk, which is empty if the chunk has not been started."""
        return self._read_record("unfinished", key, _decode_arrays) or {}

    def write_state(self, key: int, state: State) -> None:
        self._run(lambda connection: _write_record(connection, "unfinished", key, _encode_arrays(state)))

    def write_finished_chunk(self, key: int, columns: np.ndarray) -> None:
        def write(connection: sqlite3.Connection) -> None:
            _write_record(connection, "finished", key, _encode_arrays({"columns": columns}))
            connection.execute("DELETE FROM unfinished WHERE first = ?", (key,))
            connection.execute("DELETE FROM checksums WHERE record = ?", (f"unfinished/{key}",))

        self._run(write)

    def close(self) -> None:
        self._connection.close()

    def _run[T](self, operation: Callable[[sqlite3.Connection], T]) -> T:
        """Returns `operation(connection)`, which is one transaction."""
        with self._mutex, _translate_errors(self.path), self._connection:
            return operation(self._connection)

    def _lock_and_verify(self, connection: sqlite3.Connection) -> None:
        # In this mode, the lock of the first transaction is held until the connection is closed.
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        connection.execute("BEGIN EXCLUSIVE")
        if not has_content(self.path):
            for statement in _SCHEMA.values():
                connection.execute(statement)
            _write_record(connection, "notes", "format_version", json.dumps(FORMAT_VERSION))
        self._has_checksums = self._check_format(connection)
        if connection.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
            raise DamagedCheckpointError(self.path)
        for table in _KEY_COLUMNS:
            for key in self._list_keys(connection, table):
                decode = json.loads if table == "notes" and key != "layout" else _decode_arrays
                self._fetch_record(connection, table, key, decode, self._has_checksums)


def has_checkpoint_schema(path: Path) -> bool:
    """Returns whether the first page of a file, which may be damaged elsewhere, is that of a checkpoint."""
    with path.open("rb") as file:
        page = file.read(_PAGE_SIZE)
    return any(_SCHEMA[table].encode() in page for table in ("finished", "unfinished"))


def _check_file(path: Path, access_mode: int) -> None:
    """Raises the errors that SQLite would not name. Closing a file descriptor would release this process's locks."""
    # SQLite treats a file of one byte as empty, and would overwrite it.
    if not path.is_file() or path.stat().st_size == 1:
        raise DamagedCheckpointError(path)
    if not os.access(path, access_mode):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))


def _connect(path: Path, parameters: str, timeout: float = 0) -> sqlite3.Connection:
    # SQLite accepts no host in a URI, so that of a Windows network share must be part of the path.
    uri = path.absolute().as_uri().replace("file://", "file:////", path.absolute().drive.startswith("\\\\"))
    return sqlite3.connect(f"{uri}?{parameters}", timeout=timeout, check_same_thread=False, uri=True)


def _supports_locks(path: Path) -> bool:
    """Tries to lock a new file beside `path`, because SQLite reports ENOLCK as if another process held the lock."""
    with tempfile.TemporaryDirectory(dir=path.resolve().parent, prefix=f"{path.name}.") as directory:
        try:
            with closing(_connect(Path(directory, "lock"), "mode=rwc")) as connection:
                connection.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return not _is_lock_error(error)
    return True


def _is_lock_error(error: Exception) -> bool:
    name = getattr(error, "sqlite_errorname", "")
    return name == "SQLITE_BUSY" or (name.startswith("SQLITE_IOERR") and name.endswith("LOCK"))


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise DamagedCheckpointError(path) from error
    except sqlite3.Error as error:
        # An error without a code comes from the sqlite3 module, which could not decode a stored string.
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
        if code == sqlite3.SQLITE_BUSY:
            raise ValueError(f"Another sweep is writing to {path}.") from None
        # The file is known to be writable, so a plain SQLITE_READONLY is caused by its header.
        if code & 0xFF in _DAMAGE_CODES or code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_IOERR_SHORT_READ):
            raise DamagedCheckpointError(path) from error
        cause = {
            sqlite3.SQLITE_FULL: "the disk is full",
            sqlite3.SQLITE_IOERR_WRITE: "a write failed, because of a quota, a file size limit or a device error",
        }.get(code, f"{error} ({error.sqlite_errorname})")
        raise OSError(f"Cannot use the checkpoint {path}: {cause}. {RESUME_HINT}") from error


def _write_record(connection: sqlite3.Connection, table: str, key: str | int, data: str | memoryview) -> None:
    connection.execute(f"REPLACE INTO {table} VALUES (?, ?)", (key, data))
    _write_checksum(connection, table, key, data)


def _write_checksum(connection: sqlite3.Connection, table: str, key: str | int, data: str | memoryview) -> None:
    connection.execute("REPLACE INTO checksums VALUES (?, ?)", (f"{table}/{key}", _compute_checksum(data)))


def _compute_checksum(data: Any) -> str:
    return hashlib.sha256(data if isinstance(data, bytes | memoryview) else str(data).encode()).hexdigest()


def _encode_arrays(arrays: dict[str, Any]) -> memoryview:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getbuffer()


def _decode_arrays(data: bytes) -> State:
    return dict(np.load(io.BytesIO(data)))
