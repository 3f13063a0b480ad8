"""Every step of a project, and what needs what. Nothing here runs or reads a receipt."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

import noxship_envs
import noxship_guard
import noxship_parity
import noxship_patches
import noxship_testing
from noxship.own_sessions import SessionStep
from noxship_core import Project, Step, UserError
from noxship_core.errors import suggest

KINDS = ("patches", "guard", "env", "probes", "lint", "test", "session", "parallel")
"""Cheapest first. A step needs only steps of earlier kinds."""

TABLES = ("version", "freeze", "release", "upstream", "env", "test", "parallel", "pin", "waive")


def project_steps(project: Project) -> list[Step]:
    return [
        *noxship_patches.steps(project),
        *noxship_guard.steps(project, lambda: noxship_patches.placeholders(project)),
        *noxship_envs.steps(project),
        *noxship_testing.steps(project),
        *noxship_parity.steps(project),
    ]


class Plan:
    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = sorted(steps, key=lambda step: KINDS.index(step.kind))
        self.by_name: dict[str, list[Step]] = {}
        """A name has one step for each device that it can run on, the preferred one first."""
        for step in self.steps:
            self.by_name.setdefault(step.name, []).append(step)
        for step in self.steps:
            for need in step.needs:
                self.named(*need.split("-", 1), place=f"pyproject.toml: the step {step.name}")

    @classmethod
    def of(cls, project: Project, own: Sequence[SessionStep] = ()) -> "Plan":
        for key in project.config.keys() - TABLES:
            raise UserError("pyproject.toml: tool.noxship", f"unknown key `{key}`", suggest(key, TABLES))
        # No step reads these, yet a mistake in one should not wait for the end of a release.
        _ = project.waivers, project.version, project.freeze
        return cls([*project_steps(project), *(session.step() for session in own)])

    def of_kind(self, kind: str) -> list[str]:
        return [name for name, steps in self.by_name.items() if steps[0].kind == kind]

    def named(self, kind: str, name: str = "", *, place: str) -> str:
        """The step that a user means by a kind and a name, such as `env` and `cpu`."""
        full = f"{kind}-{name}" if name else kind
        if full not in self.by_name:
            choices = [other.removeprefix(f"{kind}-") for other in self.of_kind(kind)]
            what = {"patches": "upstream", "env": "environment"}.get(kind, f"{kind} step")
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
        needed = {need for step in self.steps for need in step.needs if need.startswith("env-")}
        return needed | {step.name for step in self.steps if step.kind == "env" and not step.release}

    @cached_property
    def release(self) -> list[str]:
        """What a release demands, apart from what those steps need."""
        demanded = (step.name for step in self.steps if step.release and step.name not in self.on_demand)
        return list(dict.fromkeys(demanded))
