"""A stream has no positions, so its rows are known by a hash of their content, the same in any format."""

from collections.abc import Mapping

import numpy as np
import torch
import xxhash


def example_key(example: Mapping[str, object]) -> int:
    """Tracking state holds these keys, so they are part of its format and must never change."""
    digest = xxhash.xxh3_64()
    for name in sorted(example):
        digest.update(name.encode())
        digest.update(_content(example[name]))
    return digest.intdigest() >> 1


def _content(value: object) -> bytes:
    if hasattr(value, "__array_interface__") or isinstance(value, torch.Tensor):
        return _array_content(np.asarray(value))
    if isinstance(value, Mapping):
        return b"".join(str(key).encode() + _content(value[key]) for key in sorted(value))
    if isinstance(value, list | tuple):
        holds_numbers = bool(value) and isinstance(value[0], int | float)
        if not holds_numbers:
            return b"\0".join(map(_content, value))
    if isinstance(value, int | float | list | tuple) and _is_numeric(np.asarray(value)):
        return _array_content(np.asarray(value))
    return repr(value).encode()


def _array_content(array: np.ndarray) -> bytes:
    if not _is_numeric(array):
        return _content(array.tolist())
    numbers = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
    return numbers.tobytes() if numbers.ndim < 2 else b"\0".join(map(_array_content, numbers))


def _is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf"
