"""`lock`: the upstreams first, since pins and environments both follow from them."""

from argparse import ArgumentParser, Namespace
from functools import partial

import msgspec

import noxship_envs
import noxship_guard
import noxship_patches
from noxship.context import Context, Session
from noxship_core import Upstream
from noxship_core.files import locked


def lock(context: Context, options: Namespace) -> None:
    project, console, log = context.project, context.console, context.job("lock").log
    steps = [context.plan.named("env", name, place=project.command("lock")) for name in options.envs]
    with locked(project.state / "locks" / "lock", lambda: log.progress("waiting for another nox process")):
        written = noxship_patches.lock(project, log, options.upgrade)
        written += noxship_guard.rewrite_pins(project, partial(noxship_patches.placeholders, project))
        upstreams = _patched_upstreams(context, steps or context.plan.of_kind("env"))
        written += noxship_envs.lock(project, log, upstreams, options.upgrade, options.envs)
    console.say("\n".join(f"Wrote {path}" for path in written) or "Every lock and pin is up to date.")
    if written:
        console.next(f"commit {'them' if written[1:] else 'it'}, then {project.command('release')}")


def _patched_upstreams(context: Context, envs: list[str]) -> dict[str, Upstream]:
    """Those that environments install. They must apply, but a finding in their code does not matter here."""
    needs = {need for step in context.plan.steps if step.name in envs for need in step.needs}
    outcomes = context.perform(needs)
    receipts = {o.step.name: o.receipt for o in outcomes if o.receipt and o.receipt.result.outputs}
    if receipts.keys() != needs:
        context.report(outcomes)
    upstreams = (msgspec.convert(receipt.result.outputs, Upstream) for receipt in receipts.values())
    return {upstream.name: upstream for upstream in upstreams}


def _options(parser: ArgumentParser) -> None:
    parser.add_argument("envs", nargs="*", metavar="ENV", help="lock only these of the environments")
    parser.add_argument("--upgrade", action="store_true", help="take the newest versions that are allowed")


SESSIONS = [Session("lock", "Write locks/ and rewrite stale pins", lock, _options)]
