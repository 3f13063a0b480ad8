"""`lock`: each kind's locks, in the kinds' order, since pins and environments follow from the upstreams."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection
from functools import partial

from noxship.context import Context, Session
from noxship.sessions.clean import unused
from noxship_core import Receipt
from noxship_core.files import locked
from noxship_core.kinds import LockRun
from noxship_core.wording import listed


def lock(context: Context, options: Namespace) -> None:
    project, console, log = context.project, context.console, context.job("lock").log
    for name in options.envs:
        context.plan.named("env", name, place=project.command("lock"))
    run = LockRun(project, log, options.upgrade, options.envs, partial(_receipts, context))
    with locked(project.state / "locks" / "lock", lambda: log.progress("waiting for another nox process")):
        written = [path for kind in project.kinds for path in kind.lock(run)]
    console.say("\n".join(f"Wrote {path}" for path in written) or "Every lock and pin is up to date.")
    left = [each.path for each in unused(project) if each.path.is_relative_to(project.root)]
    if names := listed(str(path.relative_to(project.root)) for path in left):
        console.say(
            f"Nothing uses {names} any more. `{project.command('clean', '--delete')}` removes such files."
        )
    if written:
        console.next(f"commit {'them' if written[1:] else 'it'}, then {project.command('release')}")


def _receipts(context: Context, names: Collection[str]) -> dict[str, Receipt]:
    """The steps must give their outputs, but their findings do not matter here."""
    outcomes = context.perform(names)
    receipts = {o.step.name: o.receipt for o in outcomes if o.receipt and o.receipt.result.outputs}
    if not receipts.keys() >= set(names):
        context.report(outcomes)
    return receipts


def _options(parser: ArgumentParser) -> None:
    parser.add_argument("envs", nargs="*", metavar="ENV", help="lock only these of the environments")
    parser.add_argument("--upgrade", action="store_true", help="take the newest versions that are allowed")


SESSIONS = [Session("lock", "Write locks/ and rewrite stale pins", lock, _options)]
