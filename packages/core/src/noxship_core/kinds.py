"""A kind of step, as its package declares it. The plan, the sessions, `lock` and `guard` loop over these."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from noxship_core.demands import Demand
from noxship_core.findings import Finding
from noxship_core.outputs import Series
from noxship_core.processes import Log
from noxship_core.project import Project
from noxship_core.receipts import Receipt, Result
from noxship_core.sections import Section
from noxship_core.steps import Step


class Option(Struct, frozen=True):
    """A flag that narrows a run. It reaches the action in `run.arguments`, followed by its value."""

    flag: str
    metavar: str
    """Empty for a flag that takes no value. Its value is then "yes"."""
    help: str


class LockRun(Struct, frozen=True):
    """What `nox -s lock` gives each kind."""

    project: Project
    log: Log
    upgrade: bool
    only: Collection[str]
    """The environments that the user named, if any."""
    receipts: Callable[[Collection[str]], Mapping[str, Receipt]]
    """Brings these steps up to date, for their outputs."""


class Unused(Struct, frozen=True):
    """A file or a folder that `clean` may remove."""

    path: Path
    what: str
    locks: tuple[Path, ...] = ()
    """While another command holds one of these, it stays."""


class StepKind(Struct, frozen=True, kw_only=True):
    name: str
    steps: Callable[[Project], Iterable[Step]]
    tables: tuple[str, ...] = ()
    """The keys of `[tool.noxship]` that it reads."""
    noun: str = ""
    """What users call one of its steps, if not "KIND step"."""
    test_paths: Callable[[Project], Iterable[str]] = lambda project: ()
    """Files, folders and globs of tests that it runs in its own way, which the suites leave alone."""

    # Its session.
    description: str = ""
    """With none, there is no session that runs all its steps."""
    takes_names: bool = False
    options: tuple[Option, ...] = ()
    passes_on: bool = False
    """Whether any other arguments reach the action too."""
    check_narrowed: Callable[[Project, Sequence[str], Sequence[Result]], None] = lambda *given: None
    """Raises UserError if these arguments, which gave these results, selected nothing."""
    default: bool = False
    """Whether bare `nox` runs it."""
    optional: bool = False
    """Whether the session exists only where there are steps, and else leaves its name to the user."""
    reviews_waivers: bool = False
    """Whether the session also warns of waivers that match nothing."""

    # Its part in a release.
    skippable: bool = True
    on_demand: bool = False
    """Whether it builds what others run in. Such a step runs when needed, and is never stopped halfway."""
    lock: Callable[[LockRun], list[str]] = lambda run: []
    """Renews its locks, and returns the paths that changed."""
    placeholders: Callable[[Project], Mapping[str, str]] = lambda project: {}
    """What its locks say, by name, for pins and commands."""
    hook_variables: Callable[[Project], Mapping[str, str]] = lambda project: {}
    """Variables for git's hooks in the release commit."""
    preflight: Callable[[Project], Iterable[Finding]] = lambda project: ()
    """What a release should know before any step runs."""
    demands: Callable[[Project], list[Demand]] | None = None
    """What its steps must check. `guard` asks a past commit too, so read through `project.reader`.
    Without it, a kind demands its steps by name."""
    series: Callable[[Project, str, Log], Series] | None = None
    """For the kind that applies patches: an upstream's series, by its name."""
    conclude: Callable[[Project, Receipt, Sequence[Receipt]], Result] | None = None
    """One of its steps' result, with what only all of a release's receipts can tell. The gate asks."""
    unused: Callable[[Project], Iterable[Unused]] = lambda project: ()
    """What it has left on disk that nothing uses any more."""
    sections: Callable[[Receipt], Iterable[Section]] = lambda receipt: ()
    """What the evidence page shows of one of its steps."""

    def demanded(self, project: Project) -> list[Demand]:
        if self.demands:
            return self.demands(project)
        names = dict.fromkeys(self.short_name(step.name) for step in self.steps(project) if step.release)
        return [Demand(f"{self.name}.{name}" if name else self.name) for name in names]

    def step_name(self, name: str) -> str:
        """`env-cpu` for `cpu`."""
        return f"{self.name}-{name}" if name else self.name

    def short_name(self, step_name: str) -> str | None:
        """`cpu` for `env-cpu`, or None for the step of another kind."""
        short = step_name[len(self.name) + 1 :]
        return short if self.step_name(short) == step_name else None
