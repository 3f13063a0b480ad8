"""One run of a release's checklist: preflight, the steps and the gate, and the table that it ends with."""

import re
import time
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from noxship import evidence
from noxship.context import Context, Failed
from noxship_core import Finding, Receipt, Result, Step, UserError
from noxship_core.findings import blocking
from noxship_core.processes import Log
from noxship_core.versions import Line
from noxship_core.wording import listed
from noxship_engine import skips
from noxship_engine.fingerprints import parts
from noxship_engine.outcomes import Outcome
from noxship_engine.plan import Plan
from noxship_release import is_about_a_wheel, preflight
from noxship_release.draft import Draft
from noxship_release.evidence import Evidence
from noxship_release.numbering import Bump
from noxship_release.record import Fingerprint
from noxship_release.selection import Request, concerning
from noxship_release.staging import Staged

_TAG = Step(name="tag", description="Bump, commit and tag", action=lambda run: Result(""))
"""Only a row of the table: it leaves no receipt."""


class Policy(NamedTuple):
    """Beside its shorter plan, all that sets a rehearsal apart from a release."""

    verb: str
    noun: str
    strict: bool
    """Whether it stops at the first problem and needs a checkout that stays clean. If not, it only warns."""


class Checklist:
    def __init__(self, session: str, context: Context, options: Namespace, policy: Policy) -> None:
        self._session, self._context, self.options, self._policy = session, context, options, policy
        self.project, self.console = context.project, context.console
        word = options.version or "patch"
        self.request = Request.of(self.project, word, options.package, prepare=options.prepare)
        self.obstacles: list[str] = []
        """The findings that would have stopped a release."""
        self._given_skips = [" ".join(text.split()) for text in options.skip]
        self._skips: dict[str, str] = {}
        self._outcomes: list[Outcome] = []
        self._findings: list[Finding] = []
        self._version = word
        self._started = time.monotonic()

    def resume(self, staged: Staged) -> None:
        self._name(staged.bumps)
        self.console.say(f"{staged.name} is already made, so this only finishes what is left of it.")

    def check(self) -> tuple[Draft, Evidence]:
        draft = Draft(self.project, self.request, self.project.placeholders)
        self._name(draft.bumps)
        plan = _limited(self._context, draft)
        self._skips = skips.resolve(plan, self._given_skips)
        self._preflight(draft, plan)
        if self._session == "release":
            self._steps(plan)
        return draft, Evidence(self._gate(draft), self._skips, list(self._findings), _fingerprint)

    def _preflight(self, draft: Draft, plan: Plan) -> None:
        project, push = self.project, self.options.push
        for target in draft.targets:
            step = "" if draft.in_place else f"{target.previous} -> "
            self.console.say(f"{self._policy.verb} {target.line.label(f'{step}{target.version}')}")
        inputs = [pattern for step in plan.steps for pattern in step.inputs]
        problems = preflight.problems(draft, inputs, push=push, may_prompt=push and self._policy.strict)
        for found in (found for kind in project.kinds for found in kind.preflight(project)):
            problems.append(replace(found, warning=found.warning or found.step in self._skips))
        ids = ", ".join(dict.fromkeys(problem.id for problem in blocking(problems, project.waivers)))
        self._judge(problems, f"preflight: {ids}", self._again(), strict=self._policy.strict)

    def _steps(self, plan: Plan) -> None:
        # A skip gets its row even if only another skipped step needs it.
        names, rerun = [*plan.release, *self._skips], self.options.rerun
        keep_going = not self._policy.strict
        if rerun:
            names = [step.name for step in plan.closure(names, self._skips)]
        self._outcomes = self._context.perform(names, rerun=rerun, skips=self._skips, keep_going=keep_going)
        if failed := [outcome for outcome in self._outcomes if outcome.verdict == "failed"]:
            self._stop("a step failed", self.project.command(failed[0].next_session))

    def _gate(self, draft: Draft) -> list[Receipt]:
        """The gate reads the files on disk, so they must be the drafted commit's before and after."""
        unchanged = draft.checkout.require_unchanged if self._policy.strict else lambda: None
        with self.tagging():
            unchanged()
            context = self._context.afresh()
            context.plan = _limited(context, draft)
            gate = context.gate()
            verdict = gate.verdict(self._skips)
            unchanged()
        # Of a release's own findings, no receipt knows.
        own = {finding.id for finding in self._findings}
        self._show(gate.idle_waivers(lambda id: id in own or is_about_a_wheel(id)))
        if self._session == "tag":
            steps = {name: steps[0] for name, steps in context.plan.by_name.items()}
            passed = [Outcome(steps[r.step], "passed", r.result.summary, r, True) for r in verdict.receipts]
            self._outcomes = passed + [Outcome(steps[n], "skipped", why) for n, why in self._skips.items()]
        concluded = {(receipt.step, receipt.device): receipt for receipt in verdict.receipts}
        self._outcomes = [
            replace(o, receipt=o.receipt and concluded.get((o.receipt.step, o.receipt.device), o.receipt))
            for o in self._outcomes
        ]
        problems = verdict.problems
        sessions = [problem.session or problem.place for problem in problems]
        command = self.project.command(*sessions) if len(sessions) == 1 else self._again("release")
        # A rehearsal's steps have passed, though perhaps not on the device that counts.
        strict = self._policy.strict or self._session == "tag"
        told = next((problem.message for problem in problems if problem.session), None)
        self._judge(problems, told or "a step has no current, passing receipt", command, strict=strict)
        return verdict.receipts

    def _judge(self, findings: Sequence[Finding], reason: str, next_command: str, *, strict: bool) -> None:
        stopping = blocking(findings, self.project.waivers)
        self._show([f if strict or f not in stopping else replace(f, warning=True) for f in findings])
        if stopping and strict:
            self._stop(reason, next_command)
        if stopping:
            self.obstacles += dict.fromkeys(finding.id for finding in stopping)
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

    def close(self, result: Result, *, reused: bool = False) -> None:
        seconds = time.monotonic() - self._started
        receipt = Receipt(step="tag", tree={}, machine={}, result=result, seconds=seconds)
        self._end(
            Outcome(_TAG, "passed", result.summary, receipt, reused, self._started), result.details or {}
        )

    def command(self, session: str, *words: str) -> str:
        """With this run's packages, skips and the flags that say what a release does."""
        packages = [word for text in self.options.package for word in ("--package", text)]
        flags = [f"--{name}" for name in ("prepare", "push", "publish") if getattr(self.options, name)]
        skipped = [word for text in self._given_skips for word in ("--skip", text)]
        return self.project.command(session, *words, *packages, *flags, *skipped)

    def _again(self, session: str | None = None) -> str:
        words = [self.options.version, self.options.dry_run and "--dry-run"]
        return self.command(session or self._session, *filter(None, words))

    def _name(self, bumps: Mapping[Line, Bump]) -> None:
        self._version = listed(line.label(bump.version) for line, bump in bumps.items())

    def _show(self, findings: Sequence[Finding]) -> None:
        self._findings += findings
        self.console.findings(findings)

    def _end(self, tag: Outcome, distributions: Mapping[str, str] = {}) -> None:
        outcomes, title = [*self._outcomes, tag], f"{self._policy.noun} {self._version}"
        name = re.sub(r"[^\w.]+", "-", title.lower())[:200]
        page = evidence.write(self.project, name, title, outcomes, self._findings, distributions)
        self.console.outcomes(outcomes)
        self.console.say(f"Evidence: {page}")

    def _stop(self, reason: str, next_command: str) -> NoReturn:
        self._end(Outcome(_TAG, "not run", reason))
        self.console.next(next_command)
        raise Failed


def _fingerprint(receipt: Receipt) -> Fingerprint:
    return Fingerprint(*parts(receipt.tree))


def _limited(context: Context, draft: Draft) -> Plan:
    return context.plan.demanding(concerning(context.project, draft.bumps, context.plan.steps))
