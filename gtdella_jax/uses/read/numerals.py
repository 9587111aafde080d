"""Numbers as text, with either decimal mark and with separators between the thousands."""

import re

import numpy as np
import pandas as pd

from gtdella_jax.driver.logs import labels

TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
BLANKS = labels.BLANKS | {"none", "-", "?", "."}
# Numbers that can be read with only this decimal mark. 1.200 and 1,200 are not among them.
_ONLY = {
    mark: rf"[+-]?(?:(?![1-9]\d{{0,2}}[{mark}]\d{{3}}$)\d*[{mark}]\d+(?:e[+-]?\d+)?"
    rf"|\d{{1,3}}(?:[{other}]\d{{3}})+(?:[{mark}]\d*|[{other}]\d{{3}}))"
    for mark, other in (".,", ",.")
}


def plain(texts: list[str]) -> pd.Series:
    """In lower case, with truth values as digits and blanks as "nan"."""
    spelled = TRUTH | dict.fromkeys(BLANKS, "nan")
    lower = (text.lower().replace("\u2212", "-") for text in texts)
    return pd.Series([spelled.get(text, text) for text in lower], dtype=object)


def shown_by(texts: pd.Series) -> set[str]:
    """The decimal marks that these numbers leave no doubt about."""
    joined = "\n".join(texts)
    return {mark for mark, only in _ONLY.items() if re.search(f"^{only}$", joined, re.MULTILINE)}


def parsed(texts: pd.Series, mark: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, and which texts are none."""
    separators = rf"[{',' if mark == '.' else '.'} '’\u202f]"
    if re.search(separators, "".join(texts)):
        grouped = texts.str.fullmatch(
            rf"[+-]?[1-9]\d{{0,2}}(?:{separators}\d{{3}})+(?:[{mark}]\d*)?"
        )
        wrong = texts.str.contains(separators) & ~grouped
        texts = texts.str.replace(separators, "", regex=True).mask(wrong, "wrong")
    texts = texts.str.replace(mark, ".")
    try:
        return texts.to_numpy(float), np.zeros(len(texts), bool)
    except ValueError:
        values = pd.to_numeric(texts, "coerce")
        return values.to_numpy(float), (values.isna() & (texts != "nan")).to_numpy()
