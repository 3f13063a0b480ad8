"""The sessions that run steps: one for each kind, and one for each step."""

from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any

from noxship.context import Context, Session
from noxship_core import Step
from noxship_core.kinds import StepKind
from noxship_core.wording import listed
from noxship_engine.plan import Plan
from noxship_release import is_about_a_wheel


def kind_sessions(plan: Plan) -> list[Session]:
    return [
        Session(
            kind.name,
            kind.description,
            partial(_run_kind, kind),
            partial(_options, kind, kind.takes_names),
            passes_on=kind.passes_on,
            default=kind.default,
        )
        for kind in plan.kinds.values()
        if kind.description and (not kind.optional or plan.of_kind(kind.name))
    ]


def step_sessions(plan: Plan) -> list[Session]:
    groups: dict[str, list[Step]] = {}
    for name, (step, *_) in plan.by_name.items():
        for session in filter(None, (step.group, name)):
            groups.setdefault(session, []).append(step)
    return [
        Session(
            name,
            steps[0].description if steps[0].name == name else f"Run {listed(step.name for step in steps)}",
            partial(_run_steps, kind, [step.name for step in steps]),
            partial(_options, kind, False),
            passes_on=kind.passes_on,
        )
        for name, steps in groups.items()
        if name != (kind := plan.kind_of(steps[0])).name
    ]


def _options(kind: StepKind, takes_names: bool, parser: ArgumentParser) -> None:
    add = parser.add_argument
    if takes_names:
        add("names", nargs="*", metavar="NAME", help="only these, as pyproject.toml names them")
    for option in kind.options:
        how: dict[str, Any] = (
            {"metavar": option.metavar} if option.metavar else {"action": "store_const", "const": "yes"}
        )
        add(option.flag, dest=option.flag, help=f"{option.help}; leaves no receipt", **how)
    add("--rerun", action="store_true", help="run although the receipt is current")


def _run_kind(kind: StepKind, context: Context, options: Namespace) -> None:
    plan, place = context.plan, context.project.command(kind.name)
    names = [plan.named(kind.name, name, place=place) for name in getattr(options, "names", ())]
    if not names and kind.on_demand:
        everything = plan.closure(plan.by_name.keys() - plan.on_demand)
        names = [step.name for step in everything if step.kind == kind.name]
    if names := names or plan.of_kind(kind.name):
        _run_steps(kind, names, context, options)
    else:
        context.console.say(f"Nothing is configured for {kind.name}, so it is no part of a release.")


def _run_steps(kind: StepKind, names: list[str], context: Context, options: Namespace) -> None:
    given = ((option.flag, value) for option in kind.options if (value := getattr(options, option.flag)))
    arguments = [word for pair in given for word in pair] + getattr(options, "rest", [])
    outcomes = context.perform(names, rerun=options.rerun, arguments=arguments)
    if kind.reviews_waivers and not arguments:
        context.console.findings(context.gate().idle_waivers(is_about_a_wheel))
    context.report(outcomes)
    if arguments:
        results = [o.receipt.result for o in outcomes if o.receipt and o.step.name in names]
        kind.check_narrowed(context.project, arguments, results)
