"""`release` and `tag`: one checklist, in which `tag` leaves out running the steps."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from msgspec.structs import replace

from noxship.context import Context, Failed, Session
from noxship_core import Finding, Receipt, Result, Step, UserError
from noxship_core.processes import Log
from noxship_engine import skips
from noxship_engine.outcomes import Outcome

if TYPE_CHECKING:
    from noxship_release.draft import Draft
    from noxship_release.notes import Evidence

_TAG = Step(name="tag", description="Bump, commit and tag", action=lambda run: Result(""))
"""Only a row of the table: it leaves no receipt."""


def _release(run: "_Run") -> None:
    from noxship_release import staging, transaction
    from noxship_release.git import checkout, locking

    with locking.exclusive(checkout.Checkout(run.project).git):
        if staged := transaction.resume(run.project, run.word):
            run.console.say(f"{staged.tag} is already made, so this only finishes what is left of it.")
        else:
            draft, evidence = run.check()
        with run.tagging() as log:
            staged = staged or staging.stage(draft, evidence, log)
            result, next_command = transaction.finish(staged, log, push=run.options.push)
    run.close(result, next_command)


def _rehearse(run: "_Run") -> None:
    from noxship_release import staging

    draft, evidence = run.check()
    with run.tagging() as log:
        result, reused = staging.rehearse(draft, evidence, log, rerun=run.options.rerun)
    run.close(result, run.command("release", run.word), reused=reused)


class Policy(NamedTuple):
    """All that sets a rehearsal apart from a release."""

    verb: str
    noun: str
    plan: Callable[["_Run"], None]
    strict: bool
    """Whether it stops at the first problem and needs a checkout that stays clean. If not, it only warns."""


def _checklist(session: str, context: Context, options: Namespace) -> None:
    if options.dry_run or options.version is None:
        policy = Policy("Rehearsing", "Rehearsal", _rehearse, strict=False)
    else:
        policy = Policy("Releasing", "Release", _release, strict=True)
    policy.plan(_Run(session, context, options, policy))


class _Run:
    """One run of the checklist, and the table that it ends with."""

    def __init__(self, session: str, context: Context, options: Namespace, policy: Policy) -> None:
        self._session, self._context, self.options, self._policy = session, context, options, policy
        self.project, self.console, self._plan = context.project, context.console, context.plan
        self.word: str = options.version or "patch"
        self._skips = skips.resolve(context.plan, options.skip)
        self._outcomes: list[Outcome] = []
        self._findings: list[Finding] = []
        self._version = self.word
        self._started = time.monotonic()

    def check(self) -> "tuple[Draft, Evidence]":
        draft = self._preflight()
        if self._session == "release":
            self._steps()
        return draft, self._gate(draft)

    def _preflight(self) -> "Draft":
        from noxship_release import preflight
        from noxship_release.draft import Draft

        project, push = self.project, self.options.push
        draft = Draft(project, self.word, project.placeholders)
        self._version = str(draft.version)
        self.console.say(f"{self._policy.verb} {draft.previous} -> {draft.version}")
        inputs = [pattern for step in self._plan.steps for pattern in step.inputs]
        problems = preflight.problems(draft, inputs, push=push, may_prompt=push and self._policy.strict)
        for found in (found for kind in project.kinds for found in kind.preflight(project)):
            problems.append(replace(found, warning=found.warning or found.step in self._skips))
        blocking = ", ".join(problem.id for problem in problems if not problem.warning)
        self._judge(problems, f"preflight: {blocking}", self._again(), strict=self._policy.strict)
        return draft

    def _steps(self) -> None:
        # A skip gets its row even if only another skipped step needs it.
        names, rerun = [*self._plan.release, *self._skips], self.options.rerun
        keep_going = not self._policy.strict
        if rerun:
            names = [step.name for step in self._plan.closure(names, self._skips)]
        self._outcomes = self._context.perform(names, rerun=rerun, skips=self._skips, keep_going=keep_going)
        if failed := [outcome for outcome in self._outcomes if outcome.verdict == "failed"]:
            self._stop("a step failed", self.project.command(failed[0].next_session))

    def _gate(self, draft: "Draft") -> "Evidence":
        """The gate reads the files on disk, so they must be the drafted commit's before and after."""
        from noxship_release.notes import Evidence

        unchanged = draft.checkout.require_unchanged if self._policy.strict else lambda: None
        with self.tagging():
            unchanged()
            gate = self._context.afresh().gate()
            verdict = gate.verdict(self._skips)
            unchanged()
        self._show(gate.idle_waivers())
        if self._session == "tag":
            steps = {name: steps[0] for name, steps in self._plan.by_name.items()}
            passed = [Outcome(steps[r.step], "passed", r.result.summary, r, True) for r in verdict.receipts]
            self._outcomes = passed + [Outcome(steps[n], "skipped", why) for n, why in self._skips.items()]
        problems = verdict.problems
        next_command = (
            self.project.command(problems[0].place) if len(problems) == 1 else self._again("release")
        )
        # A rehearsal's steps have passed, though perhaps not on the device that counts.
        strict = self._policy.strict or self._session == "tag"
        self._judge(problems, "a step has no current, passing receipt", next_command, strict=strict)
        return Evidence(verdict.receipts, self._skips)

    def _judge(self, findings: Sequence[Finding], reason: str, next_command: str, *, strict: bool) -> None:
        self._show(findings if strict else [replace(each, warning=True) for each in findings])
        if not all(finding.warning for finding in findings):
            if strict:
                self._stop(reason, next_command)
            self.console.say("\nA release would stop here. The rehearsal goes on.\n")

    @contextmanager
    def tagging(self) -> Iterator[Log]:
        """Work that shows as the `tag` row, and ends the run with the table if it fails."""
        self._started = time.monotonic()
        # No live display: git may have to ask for a passphrase on this terminal.
        try:
            yield Log(self.project.log_file("tag"), partial(self.console.working, "tag"))
        except (UserError, OSError) as raised:
            self.console.error(error := UserError.of(raised))
            self._findings.append(Finding.of("error:tag", error))
            self._end(Outcome(_TAG, "failed", f"{error.place}: {error.cause}"))
            if "\n" not in error.mend:  # A longer fix lays out the commands to choose from.
                self.console.next(self._again())
            raise Failed from None

    def close(self, result: Result, next_command: str, *, reused: bool = False) -> None:
        seconds = time.monotonic() - self._started
        receipt = Receipt(step="tag", tree={}, machine={}, result=result, seconds=seconds)
        self._end(
            Outcome(_TAG, "passed", result.summary, receipt, reused, self._started), result.details or {}
        )
        self.console.next(next_command)

    def command(self, session: str, *words: str) -> str:
        """With this run's skips and `--push`."""
        skipped = [word for text in self.options.skip for word in ("--skip", text)]
        return self.project.command(session, *words, *["--push"] * self.options.push, *skipped)

    def _again(self, session: str | None = None) -> str:
        words = [self.options.version, self.options.dry_run and "--dry-run"]
        return self.command(session or self._session, *filter(None, words))

    def _show(self, findings: Sequence[Finding]) -> None:
        self._findings += findings
        self.console.findings(findings)

    def _end(self, tag: Outcome, distributions: Mapping[str, str] = {}) -> None:
        from noxship import evidence

        outcomes, title = [*self._outcomes, tag], f"{self._policy.noun} {self._version}"
        name = title.lower().replace(" ", "-")
        page = evidence.write(self.project, name, title, outcomes, self._findings, distributions)
        self.console.outcomes(outcomes)
        self.console.say(f"Evidence: {page}")

    def _stop(self, reason: str, next_command: str) -> NoReturn:
        self._end(Outcome(_TAG, "not run", reason))
        self.console.next(next_command)
        raise Failed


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
        "tag": "Bump, commit and tag from the receipts, running no step",
    }.items()
]
