"""Output files: validation of their paths, their permissions, and atomic writes."""

import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ergmjax.runtime.argument_format import format_argument

type PathLike = str | os.PathLike[str]

_ACL_ATTRIBUTE = "system.posix_acl_access"


def validate_output_path(path: Any) -> Path:
    """Returns `path` with `~` expanded, or raises ValueError if it cannot be written. The file is not modified."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"A path must be a string or a Path, not {path!r}.")
    target = Path(path).expanduser()
    directory = target.resolve().parent
    try:
        if target.exists() and not target.is_file():
            file_type = "a directory" if target.is_dir() else "not a regular file"
            raise ValueError(f"Cannot write {path}: it is {file_type}.")
        if target.exists() and not os.access(target, os.W_OK):
            raise ValueError(f"Cannot write {path}: it is read-only.")
        # The prefix checks that the name has room for the suffixes of checkpoints and temporary files.
        tempfile.NamedTemporaryFile(dir=directory, prefix=f"{target.name}.partial.probe").close()
    except FileNotFoundError:
        raise ValueError(f"Cannot write {path}: the directory {directory} is missing or takes no files.") from None
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}.") from None
    return target


def has_content(path: Path) -> bool:
    """Returns whether `path` exists and is not empty. An empty file, as `mkstemp` creates, may always be replaced."""
    return path.exists() and path.stat().st_size > 0


def check_replaceable(path: Path, overwrite: bool, is_own_file: Callable[[Path], bool] | None = None) -> None:
    """Raises ValueError if `path` has content, unless `overwrite` is set or `is_own_file(path)` is true."""
    if not overwrite and has_content(path) and not (is_own_file and is_own_file(path)):
        reason = ", and is not recognized as output of ergmjax" if is_own_file else ""
        raise ValueError(f"{path} exists already{reason}. {format_overwrite_hint()}")


def format_overwrite_hint() -> str:
    return f"Choose another path, or replace it with {format_argument('overwrite', True)}."


def create_file(path: Path, template: Path) -> None:
    """Creates the empty file `path` with the permissions of `template`, or the default ones if that does not exist.

    Raises FileExistsError if `path` exists. The new file is at no time accessible to more users than `template`.
    """
    has_template = template.exists()
    path.touch(0o600 if has_template else 0o666, exist_ok=False)
    if has_template:
        # A file system without permissions rejects these calls, and the file then keeps its initial mode.
        with suppress(OSError):
            _copy_permissions(template, path)


def restrict_permissions(path: Path, template: Path) -> None:
    """Removes from `path` the permissions of group and others that `template`, if it exists, does not grant."""
    with suppress(OSError):
        path.chmod(path.stat().st_mode & (template.stat().st_mode | stat.S_IRWXU))


def _copy_permissions(source: Path, target: Path) -> None:
    status = source.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(target, -1, status.st_gid)
            os.chown(target, status.st_uid, -1)
    if target.stat().st_gid != status.st_gid:
        # The group's permissions would apply to other users, so only those that everyone had are kept.
        common_bits = status.st_mode & (status.st_mode >> 3) & stat.S_IRWXO
        target.chmod(status.st_mode & stat.S_IRWXU | common_bits << 3 | common_bits)
        return
    if hasattr(os, "removexattr"):
        # An access control list that was inherited from the directory may name users whom `source` excludes.
        with suppress(OSError):
            os.removexattr(target, _ACL_ATTRIBUTE)
    shutil.copystat(source, target)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yields a new temporary file, which replaces `path` if the block succeeds and is deleted otherwise.

    A symbolic link is followed, and an existing file's permissions are kept. Every OSError names `path`.
    """
    target = path.resolve()
    temporary_path = target.with_name(f"{target.name}.{secrets.token_hex(4)}.writing")
    try:
        create_file(temporary_path, template=target)
        try:
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror or error}.") from error


def write_atomically(path: Path, content: bytes) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
