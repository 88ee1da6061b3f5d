"""The checksum of a NetCDF-4 file: a trailer with the SHA-256 digest of all preceding bytes.

The trailer follows the end-of-file address in the HDF5 superblock, so NetCDF readers ignore it, and a program that
rewrites the file drops it. It is verified before HDF5 parses anything, because HDF5 can crash or hang on damaged
metadata.
"""

import hashlib
import os
from pathlib import Path
from typing import BinaryIO

TRAILER_PREFIX = b"\nergmjax sha256 "
TRAILER_SIZE = len(TRAILER_PREFIX) + 64
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# The offset of the end-of-file address for each superblock version, from the HDF5 file format specification.
_END_ADDRESS_OFFSETS = {0: 40, 1: 44, 2: 28, 3: 28}
_BLOCK_SIZE = 2**20


def append_checksum(path: Path) -> None:
    with path.open("r+b") as file:
        trailer = _compute_trailer(file, file.seek(0, os.SEEK_END))
        file.seek(0, os.SEEK_END)
        file.write(trailer)


def find_trailer(file: BinaryIO) -> int | None:
    """Returns the offset of the trailer, or None. Either end of the file suffices to locate it."""
    size = file.seek(0, os.SEEK_END)
    for offset in (size - TRAILER_SIZE, _read_end_address(file) or -1):
        if 0 <= offset < size:
            file.seek(offset)
            if file.read(len(TRAILER_PREFIX)) == TRAILER_PREFIX:
                return offset
    return None


def verify_checksum(file: BinaryIO) -> None:
    """Raises ValueError if `file` is damaged. A complete HDF5 file without a trailer passes."""
    if (offset := find_trailer(file)) is not None:
        expected = _compute_trailer(file, offset)
        if file.read(TRAILER_SIZE) != expected:
            raise ValueError("the file is damaged: its content does not match its checksum")
        return
    size, end_address = file.seek(0, os.SEEK_END), _read_end_address(file)
    if end_address is None:
        raise ValueError("the file is damaged, or is not a whole NetCDF-4 file")
    if size < end_address:
        raise ValueError(f"the file is damaged: it has {size:,} of {end_address:,} bytes")
    if 0 < size - end_address <= TRAILER_SIZE:
        raise ValueError("the file is damaged: its checksum is unreadable")


def _read_end_address(file: BinaryIO) -> int | None:
    file.seek(0)
    superblock = file.read(64)
    if len(superblock) < 64 or not superblock.startswith(_HDF5_SIGNATURE) or superblock[8] not in _END_ADDRESS_OFFSETS:
        return None
    offset = _END_ADDRESS_OFFSETS[superblock[8]]
    return int.from_bytes(superblock[offset : offset + 8], "little")


def _compute_trailer(file: BinaryIO, size: int) -> bytes:
    """Returns the trailer for the first `size` bytes, and leaves the file position after them."""
    digest = hashlib.sha256()
    file.seek(0)
    for offset in range(0, size, _BLOCK_SIZE):
        digest.update(file.read(min(_BLOCK_SIZE, size - offset)))
    return TRAILER_PREFIX + digest.hexdigest().encode()
