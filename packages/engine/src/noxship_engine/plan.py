"""Every step of a project, and what needs what. Nothing here runs or reads a receipt."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import product

from msgspec.structs import replace

from noxship_core import Project, Step, UserError
from noxship_core.errors import suggest
from noxship_core.kinds import StepKind

TABLES = ("members", "version", "freeze", "release", "publish", "waive")
"""The keys of `[tool.noxship]` that belong to no kind of step."""


class Plan:
    tables: tuple[str, ...] = ()
    """The keys that `[tool.noxship]` has."""

    def __init__(self, kinds: Sequence[StepKind], steps: Iterable[Step]) -> None:
        self.kinds = {kind.name: kind for kind in kinds}
        self.steps = sorted(steps, key=lambda step: list(self.kinds).index(step.kind))
        self.by_name: dict[str, list[Step]] = {}
        """A name has one step for each device that it can run on, the preferred one first."""
        for step in self.steps:
            self.by_name.setdefault(step.name, []).append(step)
        for step in self.steps:
            for need, kind in product(set(step.needs) - self.by_name.keys(), kinds):
                if (name := kind.short_name(need)) is not None:
                    self.named(kind.name, name, place=f"pyproject.toml: the step {step.name}")

    @classmethod
    def of(cls, project: Project) -> "Plan":
        tables = [*TABLES, *(table for kind in project.kinds for table in kind.tables)]
        for key in project.config.keys() - tables:
            raise UserError("pyproject.toml: tool.noxship", f"unknown key `{key}`", suggest(key, tables))
        # No step reads these, yet a mistake in one should not wait for the end of a release.
        _ = project.waivers, project.lines, project.freezes
        plan = cls(project.kinds, [step for kind in project.kinds for step in kind.steps(project)])
        plan.tables = tuple(project.config)
        return plan

    def demanding(self, names: Collection[str]) -> "Plan":
        """The plan of a release that demands no step but these."""
        steps = (step if step.name in names else replace(step, release=False) for step in self.steps)
        return Plan(list(self.kinds.values()), steps)

    def kind_of(self, step: Step) -> StepKind:
        return self.kinds[step.kind]

    def of_kind(self, kind: str) -> list[str]:
        return [name for name, steps in self.by_name.items() if steps[0].kind == kind]

    def named(self, kind: str, name: str = "", *, place: str) -> str:
        """The step that a user means by a kind and a name, such as `env` and `cpu`."""
        declared = self.kinds[kind]
        if (full := declared.step_name(name)) not in self.by_name:
            choices = [*filter(None, map(declared.short_name, self.of_kind(kind)))]
            what = declared.noun or f"{kind} step"
            raise UserError(place, f"there is no {what} `{name}`", suggest(name, choices))
        return full

    def here(self, name: str) -> Step:
        """The step of this name for this machine. If none can run here, the last, obstacle and all."""
        *preferred, last = self.by_name[name]
        return next((step for step in preferred if step.obstacle() is None), last)

    def closure(self, names: Iterable[str], skipped: Collection[str] = ()) -> list[Step]:
        """The named steps for this machine and all that they need, each after its needs."""
        chosen: dict[str, Step] = {}
        waiting = list(names)
        while waiting:
            if (name := waiting.pop()) not in chosen:
                step = chosen[name] = self.here(name)
                if name not in skipped and step.obstacle() is None:
                    waiting += step.needs
        return [chosen[name] for name in self.by_name if name in chosen]

    @cached_property
    def on_demand(self) -> set[str]:
        """Environments that other steps run in, or that no release wants. Each is built only when needed."""
        needed = {need for step in self.steps for need in step.needs}
        builds = (step for step in self.steps if self.kind_of(step).on_demand)
        return {step.name for step in builds if step.name in needed or not step.release}

    @cached_property
    def release(self) -> list[str]:
        """What a release demands, apart from what those steps need."""
        demanded = (step.name for step in self.steps if step.release and step.name not in self.on_demand)
        return list(dict.fromkeys(demanded))
