"""The commands for policies: `fit-policy`, `update-policy` and `act`."""

from pathlib import Path
from typing import Annotated, Any

import gtdella_jax as gj
from gtdella_jax.driver.logs import Logs
from gtdella_jax.driver.logs.names import figure
from gtdella_jax.driver.model import Model
from gtdella_jax.uses.cli import options
from gtdella_jax.uses.cli.declared import Given, options_of
from gtdella_jax.uses.cli.learn import check_destination
from gtdella_jax.uses.cli.overview import show_dropped
from gtdella_jax.uses.cli.terminal import complain, say, show_json, show_table, working
from gtdella_jax.uses.cli.use import deliver
from gtdella_jax.uses.control.acting import Actions, known_actions
from gtdella_jax.uses.control.evaluation import PolicyValue, TooFewRows

_Holdout = Annotated[Given, options_of(gj.control.evaluate_policy, "holdout")]
_ROUNDS = options_of(gj.control.fit_policy, "rounds")
_WORST = 10


def fit_policy(
    logs: options.LogFiles,
    out: options.ModelOut,
    columns: options.ColumnsAndAction,
    settings: Annotated[
        Given,
        options_of(gj.control.fit_policy, "features") + options_of(gj.fit, "seed device") + _ROUNDS,
    ],
    holdout: _Holdout,
    json: options.Json = False,
) -> None:
    """Learn for each task the policy that earns the most reward, from logged actions.

    The policy is first valued on held-out rows, unless --holdout is 0.

    Example: gtdella fit-policy logs.csv --task pump --obs level --action speed --reward profit
    --gamma 0.9 -o policy.npz
    """
    check_destination(out)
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
        changed = gj.change_model(model, change, **where)
    _show(changed, model, found["logs"], found["value"], json)


def act(
    model: options.ModelFile,
    states: options.States,
    how: options.AllowNew,
    where: options.Device,
    out: options.Table = None,
    for_task: options.ForTask = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
) -> None:
    """Give the best action at each state in a file.

    Example: gtdella act policy.npz states.csv -o actions.csv
    """
    found = Actions(gj.load_model(model, **where), states, for_task, encoding, **how)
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
