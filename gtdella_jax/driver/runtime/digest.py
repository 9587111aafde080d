"""A hash of what a value holds, which is the same in every process."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np


def digest(value: Any) -> bytes:
    """Hash arrays, plain data and dataclasses. Anything else must say what its `contents()` are."""
    hashed = hashlib.sha256()
    for part in _parts(value):
        hashed.update(part)
    return hashed.digest()


def _parts(value: Any) -> Iterator[bytes]:
    if hasattr(value, "contents"):
        yield from _parts(value.contents())
    elif dataclasses.is_dataclass(value):
        yield from _parts((type(value).__name__, sorted(vars(value).items())))
    elif isinstance(value, Mapping):
        yield from _parts(list(value.items()))
    elif isinstance(value, tuple | list):
        yield f"[{len(value)}]".encode()
        for part in value:
            yield from _parts(part)
    elif hasattr(value, "dtype") and value.dtype.kind == "O":
        yield from _parts(value.tolist())
    elif hasattr(value, "dtype"):
        yield f"{value.dtype}{value.shape}".encode() + np.asarray(value).tobytes()
    else:
        yield json.dumps(value).encode() + b"\0"
