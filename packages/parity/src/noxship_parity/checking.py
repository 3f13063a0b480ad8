"""The step's action: run the baseline, then every case that has no current pass, and report."""

import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from noxship_core import Result, Run, UserError
from noxship_core.config import decode
from noxship_core.errors import suggest
from noxship_core.files import write_atomic
from noxship_core.wording import counted
from noxship_parity import jobs, measurements, report
from noxship_parity.breakdowns import breakdown, quote
from noxship_parity.config import PLACEHOLDERS, Check, Device
from noxship_parity.diagnosis import Diagnosis
from noxship_parity.jobs import Case, Job, Launcher
from noxship_parity.layouts import BASELINE, NAMES, Layout
from noxship_parity.local import Local
from noxship_parity.slurm import Slurm
from noxship_parity.verdicts import Breakdown, Verdict, judge
from noxship_parity.worker.gpt.shape import Shape, read_shape

PASSED = "passed"
"""The file that marks a case's folder as one to reuse."""


def run_check(name: str, check: Check, device: Device, run: Run) -> Result:
    _validate(check, run.project.place(f"parallel.{name}"), run.project.root)
    layouts = [_narrowed(run.arguments[-1])] if run.arguments else check.matrix
    with _launcher(check, device, run, max(layout.ranks for layout in layouts)) as launcher:
        verdicts = Matrix(check, device, run, launcher).verdicts(layouts)
    return _result(name, check, run, verdicts, launcher.description)


class Matrix:
    def __init__(self, check: Check, device: Device, run: Run, launcher: Launcher) -> None:
        self._check, self._device, self._run, self._launcher = check, device, run, launcher
        self._results = _results_folder(run)

    def verdicts(self, layouts: Sequence[Layout]) -> list[Verdict]:
        baselines = self._cases([BASELINE])
        cases = self._cases([layout for layout in layouts if layout != BASELINE])
        if not all(map(self._reused, baselines)):  # What was measured against another baseline is void.
            shutil.rmtree(self._results, ignore_errors=True)
        # The layout that was asked for by name is one that somebody wants to see run.
        asked = bool(self._run.arguments)
        verdicts = self._bring_up_to_date(baselines, again=False)
        if any(verdict.state == "failed" for verdict in verdicts):
            return verdicts
        if skipped := next((verdict for verdict in verdicts if verdict.skipped is not None), None):
            cause = f"the workload skips its own baseline: {skipped.skipped}"
            raise UserError(BASELINE, cause, "Change the model's sizes or the variants.")
        return verdicts + self._bring_up_to_date(cases, again=asked)

    def _cases(self, layouts: Sequence[Layout]) -> list[Case]:
        return [Case(layout, v, self._results) for layout in layouts for v in self._check.combinations]

    def _bring_up_to_date(self, cases: list[Case], *, again: bool) -> list[Verdict]:
        verdicts = {case.folder: kept for case in cases if not again and (kept := self._reused(case))}
        if verdicts:
            self._run.log.write(f"passes kept from earlier runs: {len(verdicts)}")
        pending = jobs.group(self._check, self._device, [c for c in cases if c.folder not in verdicts])
        for number, job in enumerate(self._launcher.run(pending), 1):
            judged = self._judge_job(job)
            for verdict in judged:
                verdicts[verdict.case.folder] = verdict
                if verdict.state == "passed":
                    (verdict.case.folder / PASSED).touch()
            states = " and ".join(dict.fromkeys(verdict.state for verdict in judged))
            place = "baseline" if job.layout == BASELINE else f"{number}/{len(pending)} {job.layout}"
            self._run.log.progress(f"{place} {states}")
        return [verdicts[case.folder] for case in cases]

    def _reused(self, case: Case) -> Verdict | None:
        if not (case.folder / PASSED).exists() or not (self._check.command or case.gradients.exists()):
            return None
        try:
            return self._judge(case)
        except measurements.Unreadable:
            return None

    def _judge_job(self, job: Job) -> list[Verdict]:
        """A breakdown fails the cases that had not finished, and at least the last."""
        broken, verdicts = breakdown(job), []
        for case in job.cases:
            try:
                verdict = self._judge(case)
            except measurements.Unreadable as error:
                log = quote(job.folder / "job.log") or quote(job.folder / "rank-0.log")
                verdict = Verdict(case, breakdown=broken or Breakdown("crash", str(error), log))
            verdicts.append(Verdict(case, breakdown=broken) if broken and case is job.cases[-1] else verdict)
        return verdicts

    def _judge(self, case: Case) -> Verdict:
        command = bool(self._check.command)
        reports = measurements.read(case, command=command)
        return judge(self._check, case, reports, measurements.read(case.baseline, command=command)[0])


def _launcher(check: Check, device: Device, run: Run, widest: int) -> AbstractContextManager[Launcher]:
    if check.launcher == "slurm":
        return Slurm(check, device, run)
    return Local(check, device, run, widest).opened()


def _results_folder(run: Run) -> Path:
    """Results are kept under the fingerprint of their inputs, and those of other inputs deleted."""
    current = run.folder / f"results-{run.fingerprint[:12]}"
    for folder in run.folder.glob("results-*"):
        if run.rerun or folder != current:
            shutil.rmtree(folder)
    return current


def _narrowed(text: str) -> Layout:
    try:
        return Layout.parse(text)
    except ValueError as error:
        raise UserError("--layout", str(error), f"Give sizes for some of {', '.join(NAMES)}.") from None


def _validate(check: Check, place: str, root: Path) -> None:
    """What is too slow to check on every call of nox, yet should not wait for a rank to trip over it."""
    jobs.fill_command(check, dict.fromkeys([*PLACEHOLDERS, *check.variants]), f"{place}.command")
    if not check.built_in:
        return
    keys = [field.replace("_", "-") for field in Shape.__annotations__]
    for key in check.options.keys() - keys:
        raise UserError(f"{place}.options", f"unknown key `{key}`", suggest(key, keys))
    decode({key.replace("-", "_"): value for key, value in check.options.items()}, Shape, f"{place}.options")
    try:
        decode(vars(read_shape(check.options, root)), Shape, f"{place}.options.checkpoint")
    except ValueError as error:
        raise UserError(
            f"{place}.options", str(error), "Name a folder with a Qwen3 or Llama model."
        ) from None


def _result(name: str, check: Check, run: Run, verdicts: list[Verdict], device: str) -> Result:
    findings = Diagnosis(run.project, name, verdicts).findings()
    compared = [verdict for verdict in verdicts if verdict.case.layout != BASELINE]
    failed, passed, skipped = (
        {verdict.case.layout for verdict in compared if verdict.state == state}
        for state in ("failed", "passed", "skipped")
    )
    layouts, variants = failed | passed, check.combinations
    summary = counted(len(layouts), "layout") if compared else "the baseline"
    summary += f" in {len(variants)} variants on {device}" if len(variants) > 1 else f" on {device}"
    summary += "".join(
        f", {len(some)} {word}" for word, some in [("failed", failed), ("skipped", skipped)] if some
    )
    evidence = {"device": device, "layouts": " ".join(map(str, sorted(layouts)))}
    if check.variants:
        evidence["variants"] = "; ".join(", ".join(variant.values()) for variant in variants)
    if skipped:
        evidence["skipped layouts"] = " ".join(map(str, sorted(skipped)))
    for kind, errors in [
        ("gradient", [c.error for verdict in compared for c in verdict.gradients.values()]),
        ("scalar", [c.error for verdict in compared for c in verdict.scalars.values()]),
    ]:
        if errors:
            evidence[f"worst {kind} error"] = f"{max(errors):.1e}"
    page = run.folder / ("layout.html" if run.arguments else "report.html")
    write_atomic(page, report.page(name, summary, findings, verdicts))
    counts = {
        "layouts": len(layouts),
        "variants": len(variants),
        "failed": len(failed),
        "skipped": len(skipped),
    }
    details = [*report.heat_maps(verdicts, fold=True)]
    return Result(summary, findings, counts=counts, evidence=evidence, report=str(page), details=details)
