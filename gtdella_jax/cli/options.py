"""Options that several commands share."""

from typing import Annotated, Any

from typer import Option

_PANEL = "The paper's method"

K = Annotated[
    int | None, Option("--k", "-k", help="Basis columns.", show_default="5", rich_help_panel=_PANEL)
]
Mu = Annotated[
    float | None,
    Option(
        help="Weight of the codes' L1 norm.", show_default="from the data", rich_help_panel=_PANEL
    ),
]
Lam = Annotated[
    float | None,
    Option(
        help="Weight of the basis's norm.", show_default="from the data", rich_help_panel=_PANEL
    ),
]
Solver = Annotated[
    str | None,
    Option(
        help="How each task's own solution is found: exact, gtd0 or descent.",
        show_default="exact",
        rich_help_panel=_PANEL,
    ),
]
GradientTerm = Annotated[
    bool | None,
    Option(
        "--gradient-term/--no-gradient-term",
        help="Keep the gradient in J's expansion (the default), or drop it as the paper does.",
        show_default=False,
        rich_help_panel=_PANEL,
    ),
]


def given(**settings: Any) -> dict[str, Any]:
    """The settings that the user gave, so that the library's defaults apply to the rest."""
    return {name: value for name, value in settings.items() if value is not None}
