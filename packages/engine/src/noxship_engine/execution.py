"""One run of one step's action, and the receipt that it earns."""

import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from noxship_core import Environment, Finding, Project, Receipt, Result, Run, Step, UserError
from noxship_core.errors import redact
from noxship_core.files import digest
from noxship_core.observation import Observed
from noxship_core.processes import Log
from noxship_core.receipts import Receipts
from noxship_core.wording import clipped, listed
from noxship_engine.fingerprints import FILES, Fingerprints, differences, machine
from noxship_engine.reads import Observation


def execute(
    project: Project,
    step: Step,
    before: Fingerprints,
    needs: Mapping[str, Receipt],
    on_progress: Callable[[str], object],
    *,
    arguments: tuple[str, ...],
    rerun: bool,
    earlier: Iterable[Receipt] = (),
) -> Receipt:
    """The receipt is kept too, unless the run was narrowed or its inputs changed under it.

    `earlier` are the receipts of its needs, and of theirs in turn.
    """
    tree, here, receipts = before.tree(step), machine(project, step, needs), Receipts(project)
    last, keep = receipts.read(step.key), not arguments
    afresh = rerun or bool(last and before.reads.changes(last.observed, local=True))
    if keep:
        receipts.remove(step.key)  # A run that is killed must not leave the last one's pass.
    folder, log = project.state / "steps" / step.key, Log(project.log_file(step.key), on_progress)
    folder.mkdir(parents=True, exist_ok=True)
    observation = Observation(project, step, digest([tree, here]), afresh=afresh)
    observation.count_lines(earlier, resume=step.resumes)

    def without(paths: Collection[str]) -> str:
        files = {path: entry for path, entry in before.files(step).items() if path not in paths}
        rest = {name: value for name, value in tree.items() if name not in {FILES + p for p in step.inputs}}
        return digest([rest, here, digest(os.fsencode(str(files)))])

    fingerprint, variables = observation.fingerprint, observation.variables
    run = Run(project, folder, log, needs, arguments, rerun, fingerprint, variables, without)

    stamps, start = before.stamps(step), time.monotonic()
    result = _fit_to_keep(_result_of(step, run, before))
    seconds = round(time.monotonic() - start, 2)

    after = before.afresh()
    observed, touched = observation.finish(before.reads, after.reads, before.files(step))
    observed = replace(
        observed, reads=[*observed.reads, *(before.reads.state("file", p, ()) for p in result.read)]
    )
    touched += differences(stamps, after.stamps(step))
    changed = (
        differences(before.files(step), after.files(step))
        or ([] if step.touches_inputs else sorted({*touched}))
        or [name for name in differences(tree, after.tree(step)) if name not in step.needs]
    )
    if keep and changed:
        shutil.rmtree(folder)  # Partial results are filed under the old fingerprint.
        keep, result = False, Result("its inputs changed", [*result.findings, _changed(step, changed)])
    result = replace(result, evidence=result.evidence | _circumstances(needs, observed))
    receipt = Receipt(
        step=step.name,
        device=step.device,
        tree=tree,
        machine=here,
        observed=observed,
        lines=observation.lines_run(),
        result=result,
        seconds=seconds,
    )
    if keep:
        receipts.write(step.key, receipt, before.files(step))
    return receipt.as_stored()


def _result_of(step: Step, run: Run, fingerprints: Fingerprints) -> Result:
    try:
        for pattern, place in step.named_inputs.items():
            if not fingerprints.snapshot.files(pattern):
                cause = f"the input `{pattern}` of {step.name} names nothing, or only what git ignores"
                raise UserError(place, cause, "Give a path from the project's root.")
        return step.action(run)
    except (UserError, OSError) as raised:
        return Result("could not finish", [Finding.of(f"error:{step.name}", UserError.of(raised))])


def _fit_to_keep(result: Result) -> Result:
    """With no credentials and no text of megabytes. The log has it all."""

    def fit(text: str, most: int = 2_000) -> str:
        return clipped(redact(text), most).encode(errors="backslashreplace").decode()

    findings = [
        replace(
            f,
            id=fit(f.id),
            place=fit(f.place),
            message=fit(f.message),
            mend=fit(f.mend),
            detail=fit(f.detail, 50_000),
        )
        for f in result.findings
    ]
    evidence = {name: fit(fact, 50_000) for name, fact in result.evidence.items()}
    return replace(result, summary=fit(result.summary), findings=findings, evidence=evidence)


def _circumstances(needs: Mapping[str, Receipt], observed: Observed) -> dict[str, str]:
    """What the tag must learn from this receipt, since those beside it may come from another machine."""
    facts = {}
    for need in needs.values():
        with suppress(msgspec.ValidationError):
            facts["environment"] = msgspec.convert(need.result.outputs, Environment).description()
    ignored = [read.path for read in observed.reads if read.how == "file" and read.local and not read.tracked]
    return facts | ({"read, though git ignores it": listed(ignored, 5)} if ignored else {})


def _changed(step: Step, changed: list[str]) -> Finding:
    message = f"{listed(changed)} changed while it ran, so it leaves no receipt"
    fix = "Run it again. If the step itself writes there, have git ignore those files."
    return Finding(f"changed:{step.name}", step.name, message, fix, waivable=False)
