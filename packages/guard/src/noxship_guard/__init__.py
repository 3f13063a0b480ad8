"""Pins that must agree, and checks that got weaker."""

from functools import partial

from noxship_core import Project, Result, Run, Step, UserError
from noxship_core.kinds import Option, StepKind
from noxship_core.templates import Placeholders
from noxship_guard.baseline import last_release
from noxship_guard.config import declared_pins, frozen_glob

__all__ = ["GUARD", "rewrite_pins", "steps"]


def steps(project: Project, placeholders: Placeholders) -> list[Step]:
    pins, frozen = declared_pins(project), frozen_glob(project)
    return [
        Step(
            name="guard",
            kind="guard",
            description=GUARD.description,
            action=partial(_guard, placeholders),
            inputs=("**/*.py", *(pin.file for pin in pins), *([frozen] if frozen else [])),
            settings=(pins, project.freeze),
            facts=partial(_facts, project, placeholders if pins else dict),
        )
    ]


def rewrite_pins(project: Project, placeholders: Placeholders) -> list[str]:
    """Bring every pin that can be found into line with the locks. Returns the files that changed."""
    from noxship_guard.pins import rewrite

    return rewrite(project, placeholders)


def _facts(project: Project, placeholders: Placeholders) -> dict[str, object]:
    try:
        locked: object = dict(placeholders())
    except UserError:  # The action reports it.
        locked = None
    release = last_release(project)
    return {
        "the last release": release and release.commit,
        "what the locks pin": locked,
        "what a release demands": [kind.demanded(project) for kind in project.kinds],
    }


def _guard(placeholders: Placeholders, run: Run) -> Result:
    from noxship_guard.action import guard

    return guard(run, placeholders)


GUARD = StepKind(
    name="guard",
    description="Find pins that disagree and checks that got weaker",
    steps=lambda project: steps(project, project.placeholders),
    tables=("pin",),
    options=(Option("--since", "REF", "compare with REF, not with the last release"),),
    reviews_waivers=True,
    demands=lambda project: [],
    lock=lambda run: rewrite_pins(run.project, run.project.placeholders),
)
