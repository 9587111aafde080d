"""A study's results as tables for people, in plain text, Markdown and LaTeX."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from gtdella_jax.driver.logs.names import printable
from gtdella_jax.uses.bench.results import OVERALL, Interval, Results

HEADINGS = {
    "jumpstart": "Jumpstart",
    "forward": "Forward transfer",
    "area": "Area",
    "final": "Final error",
    "backward": "Backward transfer",
}
# The measures of which less is better.
ERRORS = "area", "final", "metric_area"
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


def measures(results: Results) -> list[str]:
    """The four that apply to the study's protocol."""
    return [x for x in HEADINGS if x != ("jumpstart" if results.study.sequences else "forward")]


def tables(results: Results) -> list[Table]:
    """The measures, then the areas on each domain, then one method against its best rivals."""
    study, lines = results.study, {(x.domain, x.method): x for x in results.summary}
    names, domains = list(study.methods), list(study.cases)
    seeds = f"{len(study.seeds)} seeds" if study.seeds[1:] else "one seed"
    intervals = ", with 95% bootstrap intervals" if study.seeds[1:] else ""

    def table(caption: str, columns: dict[str, tuple[str, str]], show: Callable = shown) -> Table:
        """Each column is a measure on a domain."""
        rows, best = [[name] for name in names], set[tuple[int, int]]()
        for j, (domain, measure) in enumerate(columns.values(), 1):
            found = [getattr(lines[domain, name], measure) for name in names]
            top = show((min if measure in ERRORS else max)(found)).split()[0]
            for row, x in zip(rows, found, strict=True):
                row.append(show(x))
            best |= {(i, j) for i, row in enumerate(rows) if row[j].split()[0] == top}
        return Table(caption, ["Method", *columns], rows, best)

    noise = {x.domain: x.runs.noise.mean() / x.scale for x in results.outcomes}
    where = OVERALL if domains[1:] else domains[0]
    kind = "sequence" if study.sequences else "domain"
    over = (
        f"Interquartile means over {len(domains)} {kind}s and"
        if domains[1:]
        else f"Means on {where} over"
    )
    caption = f"{over} {seeds}{intervals}. Lower is better for the area and the final error."
    if noise.get(where, 0) > 0:
        caption += f" On their scale, the true values' own noise is {noise[where]:.2g}."
    found = [table(caption, {HEADINGS[x]: (where, x) for x in measures(results)})]
    if domains[1:]:
        caption = f"The mean area on each {kind}, where a task's best constant scores 1."
        found.append(table(caption, {x: (x, "area") for x in domains}, lambda x: shown(x, True)))
        if any(x > 0 for x in noise.values()):
            cells = ("unknown" if math.isnan(x) else f"{x:.2f}" for x in noise.values())
            found[-1].rows.append(["noise in the true values", *cells])
    if study.every or study.metric != "error":
        caption = f"The mean {study.metric} along the curve, over {seeds}{intervals}."
        columns = {x: (x, "metric_area") for x in domains}
        found.append(table(caption, columns, lambda x: shown(x, form="#.3g")))
    if rivals := results.rivals(results.subject):
        caption = (
            f"The {'area' if study.metric == 'error' else f'mean {study.metric}'} of "
            f"{results.subject} over that of the best other method. A tie's interval holds 1."
        )
        rows = [
            [x.domain, x.rival, shown(x.ratio), x.verdict if study.seeds[1:] else ""]
            for x in rivals
        ]
        found.append(Table(caption, ["Domain", "Best other", "Ratio", "Verdict"], rows, set()))
    return found


def shown(found: Interval, brief: bool = False, form: str = "z.2f") -> str:
    """A figure, and its interval if it has one."""
    value, low, high = (f"{x:.0f}" if abs(x) >= 100 else format(x, form) for x in found)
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
