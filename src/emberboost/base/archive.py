"""The container of binary datasets and checkpoints.

A line that names the kind of file, the header's length (8 bytes), a JSON header, the arrays one after another in
little-endian order, and a CRC-32 of all that (4 bytes).
"""

import json
import math
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from emberboost.base.errors import InputError
from emberboost.base.files import FilePath, atomic_write

Arrays = dict[str, NDArray[Any]]

_DTYPES = frozenset("|b1 |i1 |u1 <i2 <u2 <i4 <u4 <i8 <u8 <f4 <f8".split())
_MAX_DIMENSIONS = 4


@dataclass(frozen=True)
class Archive:
    """One kind of file, at the version that this release writes."""

    kind: str
    version: int

    @property
    def magic(self) -> bytes:
        return f"\0Emberboost {self.kind}\n".encode()

    def write(self, path: FilePath, facts: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> None:
        stored = {name: np.asarray(array, array.dtype.newbyteorder("<"), order="C") for name, array in arrays.items()}
        layout = [[name, array.dtype.str, array.shape] for name, array in stored.items()]
        header = json.dumps({"version": self.version, "facts": facts, "arrays": layout}).encode()
        parts: list[Any] = [self.magic, len(header).to_bytes(8, "little"), header]
        checksum = 0
        with atomic_write(path, self.kind) as file:
            for part in parts + [array.reshape(-1).view(np.uint8) for array in stored.values()]:
                file.write(part)
                checksum = zlib.crc32(part, checksum)
            file.write(checksum.to_bytes(4, "little"))

    def read(self, path: FilePath) -> tuple[dict[str, Any], Arrays]:
        try:
            with open(path, "rb") as file:
                return self._read(file, os.fstat(file.fileno()).st_size)
        except InputError as error:
            raise InputError(f"Cannot read {os.fspath(path)}: {error}") from None
        except OSError as error:
            raise InputError(f"Cannot read {os.fspath(path)}: {error.strerror}.") from error
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            raise InputError(f"Cannot read {os.fspath(path)}: its header is damaged.") from error

    def _read(self, file: BinaryIO, size: int) -> tuple[dict[str, Any], Arrays]:
        start = file.read(len(self.magic) + 8)
        if not start.startswith(self.magic):
            raise InputError(f"it is not Emberboost's {self.kind} file.")
        header_size = int.from_bytes(start[len(self.magic) :], "little")
        if len(start) + header_size > size:
            raise InputError("it is cut short or damaged.")
        text = file.read(header_size)
        header = json.loads(text)
        if header["version"] > self.version:
            raise InputError(f"it has format {header['version']}, from a later release. Upgrade Emberboost.")
        for _, dtype, shape in header["arrays"]:
            if dtype not in _DTYPES or len(shape) > _MAX_DIMENSIONS or any(type(n) is not int or n < 0 for n in shape):
                raise ValueError
        body_size = sum(np.dtype(dtype).itemsize * math.prod(shape) for _, dtype, shape in header["arrays"])
        if len(start) + header_size + body_size + 4 != size:
            raise InputError("it is cut short or damaged.")
        arrays, checksum = {}, zlib.crc32(start + text)
        for name, dtype, shape in header["arrays"]:
            arrays[str(name)] = array = np.fromfile(file, dtype, math.prod(shape)).reshape(shape)
            checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
        if file.read(4) != checksum.to_bytes(4, "little"):
            raise InputError("it is damaged: its checksum does not match.")
        return dict(header["facts"]), arrays


def with_prefix(prefix: str, arrays: Mapping[str, NDArray[Any] | None]) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items() if array is not None}


def under_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {name.partition("/")[2]: array for name, array in arrays.items() if name.startswith(f"{prefix}/")}
