"""Figure files that the command writes, and may replace when it runs again.

The metadata of each has a signature with a digest of the whole file. A figure that was edited, or a document that
embeds one, fails the digest and is not replaced without `overwrite`.
"""

import copy
import gzip
import hashlib
import io
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from ergmjax.runtime.output_files import check_replaceable, validate_output_path, write_atomically
from ergmjax.runtime.validation import validate_choice

DOTS_PER_INCH = 150
_SIGNATURE_PREFIX = "ergmjax-sha256-"
_PLACEHOLDER = _SIGNATURE_PREFIX + "0" * 64
# The arguments of `savefig` that put the placeholder into each format. Raw pixel formats have no metadata.
_METADATA_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"metadata": {"Software": _PLACEHOLDER}},
    **{name: {"metadata": {"Creator": _PLACEHOLDER}} for name in ("pdf", "svg", "ps", "eps")},
    **{name: {"pil_kwargs": {"comment": _PLACEHOLDER}} for name in ("jpg", "jpeg", "gif")},
    **{name: {"pil_kwargs": {"software": _PLACEHOLDER}} for name in ("tif", "tiff")},
    **{name: {"pil_kwargs": {"xmp": _PLACEHOLDER.encode()}} for name in ("webp", "avif")},
}


def validate_figure_path(path: Path, overwrite: bool) -> Path:
    """Returns `path` with `~` expanded, or raises ValueError if `save_figure` may not write it."""
    target = validate_output_path(path)
    # PGF needs a LaTeX installation.
    formats = [name for name in FigureCanvasBase.get_supported_filetypes() if name != "pgf"]
    validate_choice("figure format", target.suffix[1:].lower(), formats)
    check_replaceable(target, overwrite, _has_valid_signature)
    return target


def save_figure(figure: Figure, path: Path, overwrite: bool) -> None:
    """Writes `figure` atomically, in the format that the suffix of `path` names."""
    target = validate_figure_path(path, overwrite)
    suffix, buffer = target.suffix[1:].lower(), io.BytesIO()
    file_format = "svg" if suffix == "svgz" else suffix
    figure.savefig(
        buffer, format=file_format, dpi=DOTS_PER_INCH, **copy.deepcopy(_METADATA_OPTIONS.get(file_format, {}))
    )
    content = _replace_signature(buffer.getvalue(), _PLACEHOLDER, _compute_signature(buffer.getvalue()))
    write_atomically(target, gzip.compress(content) if suffix == "svgz" else content)


def _has_valid_signature(path: Path) -> bool:
    content = path.read_bytes()
    if path.suffix.lower() == ".svgz":
        try:
            content = gzip.decompress(content)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            return False
    if not (match := re.search(f"{_SIGNATURE_PREFIX}[0-9a-f]{{64}}".encode(), content)):
        return False
    signature = match[0].decode()
    return signature == _compute_signature(_replace_signature(content, signature, _PLACEHOLDER))


def _compute_signature(content: bytes) -> str:
    return _SIGNATURE_PREFIX + hashlib.sha256(content).hexdigest()


def _replace_signature(content: bytes, old: str, new: str) -> bytes:
    encode: Callable[[str], bytes] = _encode_png_chunk if content.startswith(b"\x89PNG") else str.encode
    return content.replace(encode(old), encode(new))


def _encode_png_chunk(signature: str) -> bytes:
    """Returns the type, data and CRC of the PNG text chunk that holds `signature`."""
    chunk = b"tEXtSoftware\0" + signature.encode()
    return chunk + zlib.crc32(chunk).to_bytes(4)
