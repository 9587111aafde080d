"""Text in an observation column, as numbers that are the same in every log."""

import hashlib
from collections.abc import Iterable

import numpy as np

from gtdella_jax.errors import LogsError

# More texts than this are ids or mistyped numbers, and not categories.
MOST = 128


def encode(texts: Iterable[str], known: dict[float, str]) -> np.ndarray:
    """Each text's code, which float32 holds exactly. Letter case is ignored.

    New codes are added to `known`, with their text.
    """
    codes = []
    for text in texts:
        digest = hashlib.blake2b(text.casefold().encode(), digest_size=3).digest()
        codes.append(code := float(int.from_bytes(digest)))
        if known.setdefault(code, text).casefold() != text.casefold():
            raise LogsError(f"the labels {known[code]!r} and {text!r} share a code; rename one")
    return np.array(codes)
