"""The command's persistent compilation cache."""

import os
import re
import warnings
from contextlib import suppress
from typing import Any

from platformdirs import user_cache_path

MAX_CACHE_BYTES = 2**26
# The name that JAX gives an entry. No other file in the directory is deleted.
_ENTRY_PATTERN = re.compile(r".+-[0-9a-f]{64}-cache")


def enable_compilation_cache() -> None:
    """Enables JAX's persistent compilation cache. It must be called before JAX is imported.

    If the user has set JAX_COMPILATION_CACHE_DIR, that directory is used and never cleared.
    """
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    directory, show_warning = user_cache_path("ergmjax"), warnings.showwarning
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory)

    # JAX's own size limit takes a file lock, so one suspended command would block all others.
    def clear_if_larger(max_bytes: int) -> None:
        with suppress(OSError):
            entries = [path for path in directory.iterdir() if _ENTRY_PATTERN.fullmatch(path.name)]
            if sum(entry.stat().st_size for entry in entries) > max_bytes:
                for entry in entries:
                    entry.unlink()

    # JAX recompiles a program whose entry it cannot read, but never replaces the corrupt entry.
    def handle_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if "persistent compilation cache" not in str(message):
            show_warning(message, *args, **kwargs)
        elif str(message).startswith("Error reading"):
            clear_if_larger(-1)

    warnings.showwarning = handle_warning
    clear_if_larger(MAX_CACHE_BYTES)
