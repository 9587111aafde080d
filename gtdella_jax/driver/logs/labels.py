"""Text in an observation column, as numbers that are the same in every log."""

import hashlib
import unicodedata
from collections.abc import Iterable

import numpy as np

from gtdella_jax.errors import LogsError

# More texts than this are ids or mistyped numbers, and not categories.
MOST = 128
BLANKS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null"}


def folded(text: str) -> str:
    """Text without the differences of case and Unicode form that people do not see."""
    return unicodedata.normalize("NFKC", text).casefold()


def encode(texts: Iterable[str], known: dict[float, str]) -> np.ndarray:
    """Each text's code, which float32 holds exactly. Letter case is ignored.

    A blank is NaN. New codes are added to `known`, with their text.
    """
    codes = []
    for text in texts:
        if folded(text) in BLANKS:
            codes.append(np.nan)
            continue
        digest = hashlib.blake2b(folded(text).encode(errors="replace"), digest_size=3).digest()
        codes.append(code := float(int.from_bytes(digest)))
        if folded(known.setdefault(code, text)) != folded(text):
            raise LogsError(f"the labels {known[code]!r} and {text!r} share a code; rename one")
    return np.array(codes)
