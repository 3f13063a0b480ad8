"""Upstreams and their patch series."""

import os
from functools import partial

from noxship_core import Finding, Project, Result, Run, Step, UserError
from noxship_core.kinds import StepKind
from noxship_core.outputs import Series
from noxship_core.processes import Log
from noxship_core.steps import pytest_settings
from noxship_patches.config import Declared, Probes, declared, named
from noxship_patches.coverage import counts
from noxship_patches.demands import probe_demands, probe_paths, series_demands
from noxship_patches.leftovers import damage, unused
from noxship_patches.sources import submodule

__all__ = ["PATCHES", "PROBES", "lock", "placeholders", "stale_locks", "steps"]


def steps(project: Project) -> list[Step]:
    return [*PATCHES.steps(project), *PROBES.steps(project)]


def lock(project: Project, log: Log, upgrade: bool = False) -> list[str]:
    """Renew the locks that are stale, or all of them with `upgrade`. Returns the paths that changed."""
    from noxship_patches.sources.pristine import renew

    written = []
    for upstream in declared(project):
        try:
            written += [upstream.lock_file] * renew(upstream, log, upgrade)
        except UserError as error:
            if upstream.config.release:
                raise
            log.progress(f"warning: `{upstream.name}` is not locked, but no release needs it: {error}")
    return written


def stale_locks(project: Project) -> list[Finding]:
    """The locks that no longer answer to their upstreams. Nothing is fetched."""
    from noxship_patches.sources.pins import staleness

    return [
        found for upstream in declared(project) if upstream.config.release and (found := staleness(upstream))
    ]


def placeholders(project: Project) -> dict[str, str]:
    """`upstream.NAME.commit`, `.rev` and `.version`, where they apply. A stale lock is an error."""
    from noxship_patches.sources.pins import current, names_of, staleness

    return {
        f"upstream.{upstream.name}.{key}": value
        for upstream in declared(project)
        if upstream.config.release or not staleness(upstream)
        for key, value in names_of(upstream, current(upstream)).items()
    }


def _series_step(upstream: Declared) -> Step:
    series = upstream.series
    return Step(
        name=f"patches-{upstream.name}",
        kind="patches",
        description=f"Apply and verify the patches of `{upstream.name}`",
        action=partial(_verify, upstream),
        inputs=(upstream.lock_file, *series.lists, *series.paths),
        settings=upstream.settings,
        facts=partial(_facts, upstream),
        machine=partial(_machine, upstream),
        release=upstream.config.release,
        damage=partial(damage, upstream),
    )


def _probes_step(upstream: Declared, probes: Probes) -> Step:
    name = upstream.name
    paths = [upstream.project.inside(path, f"upstream.{name}.probes.paths") for path in probes.paths]
    return Step(
        name=f"probes-{name}",
        kind="probes",
        description=f"Run the probes of `{name}` on the patched and the pristine tree",
        action=partial(_probe, upstream, probes),
        needs=(f"patches-{name}", f"env-{probes.env}"),
        inputs=(*paths, *pytest_settings(paths)),
        settings=probes,
        release=upstream.config.release,
    )


def _facts(upstream: Declared) -> dict[str, object]:
    facts: dict[str, object] = {
        "the series": upstream.series.paths,
        "the unused patches": [finding.place for finding in upstream.unused_patches()],
    }
    if upstream.config.submodule:
        facts["the submodule's commit"] = submodule.gitlink(upstream)
    if upstream.journal_file.exists():
        facts["an interrupted save"] = True
    return facts


def _machine(upstream: Declared) -> dict[str, object]:
    return {"architecture": os.uname().machine, "the submodule's checkout": submodule.checked_out(upstream)}


def _preflight(project: Project) -> list[Finding]:
    from noxship_patches.edit.worktree import WorkTree

    edited = (each for each in declared(project) if each.config.release and each.work_folder.exists())
    return [*stale_locks(project), *filter(None, (WorkTree(upstream).unsaved() for upstream in edited))]


def _subsets(project: Project, name: str, log: Log) -> Series:
    from noxship_patches.apply.application import apply_series
    from noxship_patches.apply.subsets import Subsets

    return Subsets(apply_series(named(project, name), log).complete())


def _verify(upstream: Declared, run: Run) -> Result:
    from noxship_patches.checks.verification import verify

    return verify(upstream, run)


def _probe(upstream: Declared, probes: Probes, run: Run) -> Result:
    from noxship_patches.checks.probes import run_probes

    return run_probes(upstream, probes, run)


PATCHES = StepKind(
    name="patches",
    description="Apply and verify every patch series",
    steps=lambda project: map(_series_step, declared(project)),
    tables=("upstream",),
    noun="upstream",
    takes_names=True,
    skippable=False,
    lock=lambda run: lock(run.project, run.log, run.upgrade),
    placeholders=placeholders,
    preflight=_preflight,
    series=_subsets,
    unused=unused,
    demands=series_demands,
    conclude=counts.conclude,
    sections=counts.sections,
)

PROBES = StepKind(
    name="probes",
    description="Run each series' tests on the patched and the pristine tree",
    steps=lambda project: [_probes_step(u, u.config.probes) for u in declared(project) if u.config.probes],
    test_paths=probe_paths,
    demands=probe_demands,
    takes_names=True,
)
