"""`release` and `tag`: one checklist, in which `tag` leaves out running the steps."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from msgspec.structs import replace

import noxship_envs
import noxship_patches
import noxship_testing
from noxship import skips
from noxship.context import Context, Failed, Session
from noxship.outcomes import Outcome
from noxship_core import Finding, Receipt, Result, Step, UserError
from noxship_core.processes import Log

if TYPE_CHECKING:
    from noxship_release.draft import Draft
    from noxship_release.notes import Evidence

_TAG = Step(name="tag", description="Bump, commit and tag", action=lambda run: Result(""))
"""Only a row of the table: it leaves no receipt."""


def _checklist(session: str, context: Context, options: Namespace) -> None:
    from noxship_release import landing, locking, making
    from noxship_release.checkout import Checkout

    run, project = _Run(session, context, options), context.project
    with nullcontext() if run.rehearsal else locking.exclusive(Checkout(project).git):
        if made := None if run.rehearsal else landing.resume(project, run.word):
            context.console.say(f"{made.tag} is already made, so this only finishes what is left of it.")
        else:
            draft = run.preflight()
            if session == "release":
                run.steps()
            evidence = run.gate(draft)
            if run.rehearsal:
                with run.tagging() as log:
                    result, reused = making.rehearse(draft, evidence, log, rerun=options.rerun)
                return run.close(result, run.command("release", run.word), reused=reused)
        with run.tagging() as log:
            made = made or making.make(draft, evidence, log)
            result, next_command = landing.land(made, log, push=options.push)
        return run.close(result, next_command)


class _Run:
    """One run of the checklist, and the table that it ends with."""

    def __init__(self, session: str, context: Context, options: Namespace) -> None:
        self._session, self._context, self._options = session, context, options
        self._console, self._plan = context.console, context.plan
        self.word: str = options.version or "patch"
        self.rehearsal: bool = options.dry_run or options.version is None
        self._skips = skips.resolve(context.plan, options.skip)
        self._outcomes: list[Outcome] = []
        self._started = time.monotonic()

    def preflight(self) -> "Draft":
        from noxship_release import preflight
        from noxship_release.draft import Draft

        project, push = self._context.project, self._options.push
        draft = Draft(project, self.word, partial(noxship_patches.placeholders, project))
        doing = "Rehearsing" if self.rehearsal else "Releasing"
        self._console.say(f"{doing} {draft.previous} -> {draft.version}")
        inputs = [pattern for step in self._plan.steps for pattern in step.inputs]
        problems = preflight.problems(draft, inputs, push=push, may_prompt=push and not self.rehearsal)
        problems += noxship_patches.stale_locks(project) + noxship_testing.strays(project)
        for stale in noxship_envs.stale_locks(project):
            # A machine that cannot build an environment may be unable to lock it, too.
            problems.append(replace(stale, warning=stale.id.replace("stale-lock:", "env-") in self._skips))
        self._console.findings(_as_warnings(problems) if self.rehearsal else problems)
        if blocking := [problem for problem in problems if not problem.warning]:
            if not self.rehearsal:
                self._stop(f"preflight: {', '.join(problem.id for problem in blocking)}", self._again())
            self._console.say("\nA release would stop here. The rehearsal goes on.\n")
        return draft

    def steps(self) -> None:
        # A skip gets its row even if only another skipped step needs it.
        names, rerun = [*self._plan.release, *self._skips], self._options.rerun
        if rerun:
            names = [step.name for step in self._plan.closure(names, self._skips)]
        self._outcomes = self._context.perform(
            names, rerun=rerun, skips=self._skips, keep_going=self.rehearsal
        )
        if failed := [outcome for outcome in self._outcomes if outcome.verdict == "failed"]:
            self._stop("a step failed", self._context.project.command(failed[0].mending_session))

    def gate(self, draft: "Draft") -> "Evidence":
        """The gate reads the files on disk, so they must be the drafted commit's before and after."""
        from noxship_release.notes import Evidence

        with self.tagging():
            if not self.rehearsal:
                draft.checkout.require_unchanged()
            gate = self._context.afresh().gate()
            verdict = gate.verdict(self._skips)
            if not self.rehearsal:
                draft.checkout.require_unchanged()
        self._console.findings(gate.idle_waivers())
        if self._session == "tag":
            self._outcomes = self._from_receipts(verdict.receipts)
        elif self.rehearsal:  # The steps have passed, though perhaps not on the device that counts.
            self._console.findings(_as_warnings(verdict.problems))
            return Evidence(verdict.receipts, self._skips)
        if problems := verdict.problems:
            self._console.findings(problems)
            wanted = problems[0].place if len(problems) == 1 else None
            next_command = self._context.project.command(wanted) if wanted else self._again("release")
            self._stop("a step has no current, passing receipt", next_command)
        return Evidence(verdict.receipts, self._skips)

    @contextmanager
    def tagging(self) -> Iterator[Log]:
        """Work that shows as the `tag` row, and ends the run with the table if it fails."""
        self._started = time.monotonic()
        # No live display: git may have to ask for a passphrase on this terminal.
        try:
            yield Log(self._context.project.log_file("tag"), partial(self._console.working, "tag"))
        except (UserError, OSError) as raised:
            self._console.error(error := UserError.of(raised))
            self._console.outcomes(
                [*self._outcomes, Outcome(_TAG, "failed", f"{error.place}: {error.cause}")]
            )
            if "\n" not in error.mend:  # A longer mend lays out the commands to choose from.
                self._console.next(self._again())
            raise Failed from None

    def close(self, result: Result, next_command: str, *, reused: bool = False) -> None:
        seconds = time.monotonic() - self._started
        receipt = Receipt(step="tag", tree={}, machine={}, result=result, seconds=seconds)
        self._console.outcomes([*self._outcomes, Outcome(_TAG, "passed", result.summary, receipt, reused)])
        self._console.next(next_command)

    def command(self, session: str, *words: str) -> str:
        """With this run's skips and `--push`."""
        skipped = [word for text in self._options.skip for word in ("--skip", text)]
        return self._context.project.command(session, *words, *["--push"] * self._options.push, *skipped)

    def _again(self, session: str | None = None) -> str:
        words = [self._options.version, self._options.dry_run and "--dry-run"]
        return self.command(session or self._session, *filter(None, words))

    def _stop(self, reason: str, next_command: str) -> NoReturn:
        self._console.outcomes([*self._outcomes, Outcome(_TAG, "not run", reason)])
        self._console.next(next_command)
        raise Failed

    def _from_receipts(self, receipts: Sequence[Receipt]) -> list[Outcome]:
        steps = {name: steps[0] for name, steps in self._plan.by_name.items()}
        passed = [Outcome(steps[r.step], "passed", r.result.summary, r, reused=True) for r in receipts]
        return passed + [Outcome(steps[name], "skipped", reason) for name, reason in self._skips.items()]


def _as_warnings(findings: Sequence[Finding]) -> list[Finding]:
    return [replace(finding, warning=True) for finding in findings]


def _options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("version", nargs="?", help="major, minor, patch, rc, post or a version; with none, rehearse a patch")
    add("--dry-run", action="store_true", help="rehearse: do everything but move a ref")
    add("--push", action="store_true", help="push the branch and the tag together")
    skip = "leave out a step or a kind of step; the tag records the reason"
    add("--skip", action="append", default=[], metavar="STEP=REASON", help=skip)
    add("--rerun", action="store_true", help="reuse nothing from earlier runs")


SESSIONS = [
    Session(name, description, partial(_checklist, name), _options)
    for name, description in {
        "release": "Run every step, then bump, commit and tag; with no version, rehearse",
        "tag": "Bump, commit and tag on the strength of receipts, running no step",
    }.items()
]
