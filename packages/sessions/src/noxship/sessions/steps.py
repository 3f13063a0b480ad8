"""The sessions that run steps: one for each kind, and one for each step."""

from argparse import ArgumentParser, Namespace
from functools import partial

from noxship.context import Context, Session
from noxship.plan import Plan
from noxship_core import UserError

DESCRIPTIONS = {
    "patches": "Apply and verify every patch series",
    "guard": "Find pins that disagree and checks that got weaker",
    "env": "Build and audit the environments that this machine needs",
    "probes": "Run each series' tests on the patched and the pristine tree",
    "lint": "Run the repository's pre-commit hooks",
    "test": "Run the CPU test suites; further arguments go to pytest",
    "parallel": "Compare a training step across parallel layouts",
}

NARROWING = {
    "guard": {"--since": ("REF", "compare with REF, not with the last release")},
    "parallel": {"--layout": ("LAYOUT", "run only this layout, such as tp2-pp2-cp1-dp2")},
}
"""Options that reach the action as `run.arguments`, each followed by its value."""

_TAKE_NAMES = ("patches", "env", "probes", "parallel")


def _options(kind: str, takes_names: bool, parser: ArgumentParser) -> None:
    if takes_names:
        parser.add_argument(
            "names", nargs="*", metavar="NAME", help="only these, as pyproject.toml names them"
        )
    for flag, (metavar, text) in NARROWING.get(kind, {}).items():
        parser.add_argument(flag, dest=flag, metavar=metavar, help=f"{text}; leaves no receipt")
    parser.add_argument("--rerun", action="store_true", help="run although the receipt is current")


def _run_kind(kind: str, context: Context, options: Namespace) -> None:
    plan, place = context.plan, context.project.command(kind)
    names = [plan.named(kind, name, place=place) for name in getattr(options, "names", ())]
    if not names and kind == "env":
        everything = plan.closure(plan.by_name.keys() - plan.on_demand)
        names = [step.name for step in everything if step.kind == "env"]
    if names := names or plan.of_kind(kind):
        _run_steps(kind, names, context, options)
    else:
        context.console.say(f"Nothing is configured for {kind}, so it is no part of a release.")


def _run_steps(kind: str, names: list[str], context: Context, options: Namespace) -> None:
    given = ((flag, value) for flag in NARROWING.get(kind, {}) if (value := getattr(options, flag)))
    arguments = [word for pair in given for word in pair] + getattr(options, "rest", [])
    outcomes = context.perform(names, rerun=options.rerun, arguments=arguments)
    if kind == "guard" and not arguments:
        context.console.findings(context.gate().idle_waivers())
    context.report(outcomes)
    results = (o.receipt.result for o in outcomes if o.receipt and o.step.kind == "test")
    if kind == "test" and arguments and not any(result.counts.get("passed") for result in results):
        mend = f"Check the arguments for pytest. What it printed is in {context.project.log_file('test-*')}."
        raise UserError(" ".join(arguments), "no test ran in any suite", mend)


KIND_SESSIONS = [
    Session(
        kind,
        description,
        partial(_run_kind, kind),
        partial(_options, kind, kind in _TAKE_NAMES),
        passes_on=kind == "test",
        default=kind in ("lint", "test"),
    )
    for kind, description in DESCRIPTIONS.items()
]


def step_sessions(plan: Plan) -> list[Session]:
    return [
        Session(
            name,
            step.description,
            partial(_run_steps, step.kind, [name]),
            partial(_options, step.kind, False),
            passes_on=step.kind == "test",
        )
        for name, (step, *_) in plan.by_name.items()
        if name != step.kind
    ]
