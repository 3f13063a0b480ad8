"""Pins that must agree, and checks that got weaker."""

from functools import cache, partial

from noxship_core import Project, Result, Run, Step, UserError
from noxship_core.kinds import Option, StepKind
from noxship_core.templates import Placeholders
from noxship_core.versions import Line
from noxship_guard.baseline import Baselines
from noxship_guard.config import declared_pins, frozen_glob

__all__ = ["GUARD", "rewrite_pins", "steps"]


def steps(project: Project, placeholders: Placeholders) -> list[Step]:
    """One for each line of versions."""
    pins, baselines = declared_pins(project), Baselines(project)
    frozen = [frozen_glob(project, freeze) for freeze in project.freezes]
    shared = cache(partial(_shared_facts, project, placeholders if pins else dict))

    def facts(line: Line) -> dict[str, object]:
        release = baselines.last_release(line)
        return {"the last release": release and release.commit, **shared()}

    return [
        Step(
            name=GUARD.step_name(line.name),
            kind="guard",
            description=GUARD.description + (f" in {line.name}" if line.name else ""),
            action=partial(_guard, placeholders, line),
            inputs=("**/*.py", *(pin.file for pin in pins), *frozen),
            settings=(pins, project.freezes, line.members if len(project.lines) > 1 else ()),
            facts=partial(facts, line),
            members=line.members,
        )
        for line in project.lines
    ]


def rewrite_pins(project: Project, placeholders: Placeholders) -> list[str]:
    """Bring every pin that can be found into line with the locks. Returns the files that changed."""
    from noxship_guard.pins import rewrite

    return rewrite(project, placeholders)


def _shared_facts(project: Project, placeholders: Placeholders) -> dict[str, object]:
    try:
        locked: object = dict(placeholders())
    except UserError:  # The action reports it.
        locked = None
    demands = [demand for kind in project.kinds for demand in kind.demanded(project)]
    scripts = (demand.tests for demand in demands if demand.tests and demand.tests.whole_files)
    return {
        "what the locks pin": locked,
        "what a release demands": demands,
        "the scripts that it runs": [project.reader.matches(path) for each in scripts for path in each.paths],
    }


def _guard(placeholders: Placeholders, line: Line, run: Run) -> Result:
    from noxship_guard.action import guard

    return guard(run, placeholders, line)


GUARD = StepKind(
    name="guard",
    description="Find pins that disagree and checks that got weaker",
    steps=lambda project: steps(project, project.placeholders),
    tables=("pin",),
    noun="line of versions",
    takes_names=True,
    options=(Option("--since", "REF", "compare with REF, not with the last release"),),
    reviews_waivers=True,
    demands=lambda project: [],
    lock=lambda run: rewrite_pins(run.project, run.project.placeholders),
)
