"""`--skip STEP=REASON`: which steps a release leaves out, and whether it may."""

from collections.abc import Iterable

from noxship_core import UserError
from noxship_core.errors import suggest
from noxship_core.workspace import reachable
from noxship_engine.plan import Plan


def resolve(plan: Plan, given: Iterable[str]) -> dict[str, str]:
    """Reasons by step, in the plan's order. STEP is a step's name, or a kind for all its steps."""
    needs = {name: [need for step in steps for need in step.needs] for name, steps in plan.by_name.items()}
    kinds = {name: plan.by_name[name][0].kind for name in reachable(needs, plan.release)}
    reasons: dict[str, str] = {}
    for text in given:
        word, _, reason = (part.strip() for part in text.partition("="))
        place, names = (
            f"--skip {word}",
            [
                name
                for name, kind in kinds.items()
                if word and word in (name, kind, plan.by_name[name][0].group)
            ],
        )
        for kind in plan.kinds.values():
            if not kind.skippable and kind.short_name(word) is not None:
                raise UserError(place, f"the {kind.name} cannot be skipped", "Fix them, or waive a finding.")
        if not names:
            raise UserError(place, "a release has no such step", suggest(word, [*{*kinds, *kinds.values()}]))
        if not reason:
            raise UserError(place, "a skip needs a reason, for the tag", f'Write --skip "{word}=REASON".')
        reasons |= {name: reason for name in names if name == word or name not in reasons}
    _refuse_stranded(plan, reasons)
    return {name: reasons[name] for name in plan.by_name if name in reasons}


def _refuse_stranded(plan: Plan, reasons: dict[str, str]) -> None:
    steps = (step for step in plan.closure(plan.release, reasons) if step.name not in reasons)
    if stranded := {step.name: need for step in steps for need in step.needs if need in reasons}:
        detail = "\n".join(f"{name} needs {need}" for name, need in stranded.items())
        fix = f"Skip {'them' if len(stranded) > 1 else 'it'} too, by name or by kind."
        raise UserError("--skip", "a step cannot run without one that is skipped", fix, detail)
