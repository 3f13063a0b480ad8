"""The step `patches-NAME`."""

from noxship_core import Finding, Result, Run, Upstream
from noxship_core.wording import counted
from noxship_patches import pins
from noxship_patches.application import Applied, apply_series
from noxship_patches.config import Declared
from noxship_patches.defects import new_defects
from noxship_patches.diffs import printable

MOST_OFFSETS = 5
"""More than these are left to the log."""


def verify(upstream: Declared, run: Run) -> Result:
    if stale := pins.staleness(upstream):
        return Result("the lock is stale", [stale])
    applied = apply_series(upstream, run.log)
    findings = [*applied.failures, *_loose_ends(upstream), *new_defects(applied), *_remarks(applied, run)]
    if applied.failures:
        return Result(f"{counted(len(applied.failures), 'failure')} on {applied.pin.label}", findings)

    store, pin, root = applied.store, applied.pin, upstream.config.root
    files, wheel = [store.keep(f"patched-{applied.patched}", applied.patched)], None
    if pin.pypi:
        from noxship_patches import wheels

        files.append(wheel := wheels.build(store, f"{applied.patched}:{root}", pin, run.folder))
    outputs = Upstream(
        name=upstream.name,
        origin=pin.origin,
        tree=applied.patched,
        git_dir=str(store.path),
        root=root,
        wheel=str(wheel) if wheel else None,
    )
    counts = {
        "patches": len(applied.patches),
        "files": len({path for patch in applied.patches for path in patch.paths}),
        "hunks": sum(len(entry.hunks) for patch in applied.patches for entry in patch.entries),
        "offsets": len(applied.offsets),
    }
    summary = f"{counted(counts['patches'], 'patch')} to {counted(counts['files'], 'file')} of {pin.label}"
    evidence = {"upstream": pin.origin, "patched tree": applied.patched}
    return Result(summary, findings, outputs, list(map(str, files)), counts, evidence)


def _loose_ends(upstream: Declared) -> list[Finding]:
    """Patches that a release would pass over."""
    name, series = upstream.name, upstream.series
    findings = [finding for finding in series.findings if finding.waivable]
    for path in upstream.unused_patches():
        mend = f"Add it to `patches` in [tool.noxship.upstream.{name}], or delete it."
        findings.append(Finding(f"unused-patch:{path}", path, "is in no upstream's series", mend))
    for path in upstream.project.git.ignored([*series.lists, *series.paths]):
        message, mend = "is ignored by git, so no release would hold it", "Add it with `git add --force`."
        findings.append(Finding(f"ignored-patch:{name}:{path}", path, message, mend, waivable=False))
    return findings


def _remarks(applied: Applied, run: Run) -> list[Finding]:
    upstream, root, findings = applied.upstream, applied.upstream.config.root, []
    if offsets := [printable(offset) for offset in applied.offsets]:
        run.log.write("\n".join(offsets))
    if offsets and not applied.failures:
        more = [f"and {len(offsets) - MOST_OFFSETS} more in {run.log.path}"] * (len(offsets) > MOST_OFFSETS)
        message = f"{counted(len(offsets), 'hunk')} matched exactly, but not at the stated line"
        edit, save = upstream.command("patch-edit"), upstream.command("patch-save", "--refresh")
        mend = f"To renumber them, run `{edit}` and `{save}`."
        detail = "\n".join(offsets[:MOST_OFFSETS] + more)
        findings.append(
            Finding(f"offsets:{upstream.name}", upstream.name, message, mend, detail, warning=True)
        )
    for patch in applied.patches if applied.pin.pypi and root else ():
        for entry in patch.entries:
            if not entry.old and not entry.path.startswith(f"{root}/"):
                identity, place = (
                    printable(f"outside-wheel:{upstream.name}:{entry.path}"),
                    f"{patch.path}:{entry.line}",
                )
                message = printable(f"{entry.path} is outside `{root}`, so the wheel lacks it")
                mend = "If it must be installed, take the upstream from `git`."
                findings.append(Finding(identity, place, message, mend, warning=True))
    return findings
