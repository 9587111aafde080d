"""The commands for policies: `rank`, `fit-policy`, `update-policy` and `act`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import gtdella_jax as gj
from gtdella_jax.driver.logs import Logs
from gtdella_jax.driver.logs.names import figure
from gtdella_jax.driver.model import Model
from gtdella_jax.uses.cli import inputs, options
from gtdella_jax.uses.cli.declared import Given, options_of
from gtdella_jax.uses.cli.learn import check_destination
from gtdella_jax.uses.cli.overview import show_dropped, show_memory
from gtdella_jax.uses.cli.terminal import complain, say, show_json, show_table, working
from gtdella_jax.uses.cli.use import deliver
from gtdella_jax.uses.control.acting import Actions, known_actions
from gtdella_jax.uses.control.evaluation import PolicyValue, TooFewRows
from gtdella_jax.uses.control.ranking import LOGGED
from gtdella_jax.uses.control.valuing import Figure

_Holdout = Annotated[Given, options_of(gj.control.evaluate_policy, "holdout")]
_ROUNDS = options_of(gj.control.fit_policy, "rounds")
_WORST = 10


def rank(
    logs: options.LogFiles,
    policy: Annotated[
        list[str],
        Option(help="A module:function, or the columns that hold an action. Repeat it for each."),
    ],
    columns: options.ColumnsAndAction,
    settings: Annotated[Given, options_of(gj.fit, "seed device")],
    json: options.Json = False,
) -> None:
    """Value some policies and the logged one from the same logs, and say which earns the most.

    Example: gtdella rank logs.csv --task pump --obs level --action speed --reward profit
    --gamma 0.9 --policy rules:careful --policy rules:bold
    """
    policies, columns = inputs.policies(policy, columns)
    with working("Reading") as spinner:
        data = gj.read_logs(options.one_or_many(logs), **columns)
        spinner.update("Valuing the policies")
        verdict, found = gj.control.rank_policies(data, policies, **settings)
    if json:
        show_json(verdict=verdict, policies=found, rows=data.rows, dropped=data.dropped)
        return
    say(verdict)
    best = found[0]
    show_table(
        ["Policy", "value", "gain over logged", "behind the best", "untried"],
        (
            [
                x.name,
                *map(_shown, (x.value, x.leads.get(LOGGED), best.leads.get(x.name))),
                f"{x.untried:.0%}",
            ]
            for x in found
        ),
    )
    say(
        "value: the discounted sum of future rewards, averaged over the logged states and the tasks"
    )
    say("untried: the share of those states at which the logs barely tried the policy's action")
    if weighed := [x for x in found if x.weighted]:
        show_table(
            ["Policy", "by importance sampling", "doubly robust"],
            ([x.name, _shown(x.weighted), _shown(x.doubly_robust)] for x in weighed),
        )
    say("Each figure has its 90% interval in brackets.")
    show_dropped(data)


def _shown(found: Figure | None) -> str:
    return "{} ({} to {})".format(*map(figure, found)) if found else ""


def fit_policy(
    logs: options.LogFiles,
    out: options.ModelOut,
    columns: options.ColumnsAndAction,
    settings: Annotated[
        Given,
        options_of(gj.control.fit_policy, "features") + options_of(gj.fit, "seed device") + _ROUNDS,
    ],
    holdout: _Holdout,
    allowed: options.Allowed = None,
    json: options.Json = False,
) -> None:
    """Learn for each task the policy that earns the most reward, from logged actions.

    The policy is first valued on held-out rows, unless --holdout is 0.

    Example: gtdella fit-policy logs.csv --task pump --obs level --action speed --reward profit
    --gamma 0.9 -o policy.npz
    """
    check_destination(out)
    settings["allowed"] = inputs.function(allowed)
    with working("Reading") as spinner:
        data = gj.read_logs(options.one_or_many(logs), **{"action": "action"} | columns)
        spinner.update("Valuing a policy on held-out rows")
        value = _valued(data, holdout, **settings)
        spinner.update("Learning from all the rows")
        gj.save_model(model := gj.control.fit_policy(data, **settings), out)
    _show(model, out, data, value, json)


def update_policy(
    model: options.ModelFile,
    logs: options.LogFiles,
    columns: options.ColumnsAndAction,
    settings: Annotated[
        Given,
        options_of(gj.control.adapt_policy, "replace")
        + options_of(gj.update, "allow_repeats")
        + _ROUNDS,
    ],
    holdout: _Holdout,
    where: options.Device,
    allowed: options.Allowed = None,
    json: options.Json = False,
) -> None:
    """Add logs of new or known tasks to a policy, in place. Columns default to the model's.

    Example: gtdella update-policy policy.npz next-week.csv
    """
    found: Given = {}

    def change(old: Model) -> Model:
        known_actions(old)
        data = gj.read_logs(options.one_or_many(logs), **columns, like=old)
        found.update(logs=data, value=_valued(data, holdout, model=old, **settings))
        return gj.control.adapt_policy(old, data, **settings)

    with working("Learning"):
        changed = gj.change_model(model, change, **where, allowed=inputs.function(allowed))
    _show(changed, model, found["logs"], found["value"], json)


def act(
    model: options.ModelFile,
    states: options.States,
    how: options.AllowNew,
    where: options.Device,
    allowed: options.Allowed = None,
    out: options.Table = None,
    for_task: options.ForTask = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
) -> None:
    """Give the best action at each state in a file.

    Example: gtdella act policy.npz states.csv -o actions.csv
    """
    loaded = gj.load_model(model, **where, allowed=inputs.function(allowed), memory=False)
    found = Actions(loaded, states, for_task, encoding, **how)
    deliver(found, states, out, json)


def _valued(logs: Logs, holdout: Given, **settings: Any) -> PolicyValue | None:
    if holdout.get("holdout") == 0:
        return None
    try:
        return gj.control.evaluate_policy(logs, **holdout, **settings)
    except TooFewRows as problem:
        complain("warning", f"the policy was not valued: {problem}")
        return None


def _show(model: Model, path: Path, logs: Logs, value: PolicyValue | None, json: bool) -> None:
    if json:
        about = {"features": str(model.features), "tasks": list(logs.census.tasks)}
        show_json(model=path, **about, rows=logs.rows, dropped=logs.dropped, value=value)
        return
    if value:
        say(value.verdict)
        worst = sorted(value.tasks, key=lambda x: x.low + x.high)[:_WORST]
        show_table(
            [
                "Tasks that gain least" if value.tasks[_WORST:] else "Task",
                "learned",
                "logged",
                "90% interval of the gain",
            ],
            (
                [
                    x.task,
                    figure(x.learned),
                    figure(x.logged),
                    f"{figure(x.low)} to {figure(x.high)}",
                ]
                for x in worst
            ),
        )
    show_dropped(logs)
    say(f"Features: {model.features}. Tasks: {len(model.tasks):,}. Model: {path}")
    show_memory(model, path)
