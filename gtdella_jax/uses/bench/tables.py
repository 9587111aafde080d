"""A study's results as tables for people, in plain text, Markdown and LaTeX."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from gtdella_jax.driver.logs.names import printable
from gtdella_jax.uses.bench.results import MEASURES, OVERALL, Interval, Results

_HEADINGS = ["Jumpstart", "Area", "Final error", "Backward transfer"]
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
}


class Table(NamedTuple):
    """`best` holds the (row, column) of the cells that are set in bold."""

    caption: str
    headings: list[str]
    rows: list[list[str]]
    best: set[tuple[int, int]]


def tables(results: Results) -> list[Table]:
    """The measures, then the area on each domain, then one method against its best rivals."""
    study, lines = results.study, {(x.domain, x.method): x for x in results.summary}
    names, several = list(study.methods), len(study.domains) > 1
    seeds = f"{len(study.seeds)} seeds" if study.seeds[1:] else "one seed"
    intervals = ", with 95% bootstrap intervals" if study.seeds[1:] else ""

    def table(
        caption: str,
        headings: list[str],
        columns: list[list[Interval]],
        signs: list[int],
        brief: bool,
    ) -> Table:
        rows = [[name, *(shown(x[i], brief) for x in columns)] for i, name in enumerate(names)]
        tops = ((min if sign > 0 else max)(x) for x, sign in zip(columns, signs, strict=True))
        best = {
            (i, j)
            for j, top in enumerate(tops, 1)
            for i, row in enumerate(rows)
            if row[j].split()[0] == shown(top, True)
        }
        return Table(caption, ["Method", *headings], rows, best)

    where = OVERALL if several else next(iter(study.domains))
    over = (
        f"Interquartile means over {len(study.domains)} domains and"
        if several
        else f"Means on {where} over"
    )
    columns = [[getattr(lines[where, name], x) for name in names] for x in MEASURES]
    caption = f"{over} {seeds}{intervals}. Lower is better for the area and the final error."
    found = [table(caption, _HEADINGS, columns, [-1, 1, 1, -1], False)]
    if several:
        columns = [[lines[domain, name].area for name in names] for domain in study.domains]
        caption = "The mean area on each domain, where a task's best constant scores 1."
        found.append(table(caption, list(study.domains), columns, [1] * len(columns), True))
    if rivals := results.rivals(results.subject):
        caption = (
            f"The area of {results.subject} over that of the best other method. A tie's interval "
            f"holds 1."
        )
        rows = [
            [x.domain, x.rival, shown(x.ratio), x.verdict if study.seeds[1:] else ""]
            for x in rivals
        ]
        found.append(Table(caption, ["Domain", "Best other", "Ratio", "Verdict"], rows, set()))
    return found


def shown(found: Interval, brief: bool = False) -> str:
    """A figure, and its interval if it has one."""
    value, low, high = (f"{x:.0f}" if abs(x) >= 100 else f"{x:z.2f}" for x in found)
    return value if brief or math.isnan(found.low) else f"{value} [{low}, {high}]"


def markdown(table: Table) -> str:
    """The caption, then the table."""
    head, *rows = _cells(table, lambda x: re.sub(r"([\\|*_`<>&!])", r"\\\1", x), "**{}**")
    lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)]
    return "\n".join([printable(table.caption).replace("<", "&lt;"), "", *lines, ""])


def latex(table: Table) -> str:
    """A float, which needs the package booktabs."""
    head, *rows = (" & ".join(row) + r" \\" for row in _cells(table, _escaped, r"\textbf{{{}}}"))
    grid = [
        rf"\begin{{tabular}}{{l{'r' * (len(table.headings) - 1)}}}",
        r"\toprule",
        head,
        r"\midrule",
        *rows,
    ]
    grid += [r"\bottomrule", r"\end{tabular}"]
    caption = rf"\caption{{{_escaped(printable(table.caption))}}}"
    return "\n".join([r"\begin{table*}", r"\centering\small", caption, *grid, r"\end{table*}", ""])


def _cells(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    return [
        [
            (bold if (i, j) in table.best else "{}").format(escape(printable(x)))
            for j, x in enumerate(row)
        ]
        for i, row in enumerate([table.headings, *table.rows], -1)
    ]


def _escaped(text: str) -> str:
    text = re.sub(r"[\\~^<>|&%$#_{}]", lambda x: _LATEX.get(x[0], "\\" + x[0]), text)
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", text).replace("[", "{[}")
