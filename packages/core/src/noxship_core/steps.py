"""A step is frozen data and an action. `Run` is all that the action is given."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr, replace

from noxship_core.files import share
from noxship_core.outputs import Environment, Upstream
from noxship_core.processes import Log
from noxship_core.project import Project
from noxship_core.receipts import Receipt, Result


class Run(Struct, frozen=True):
    project: Project
    folder: Path
    """This step's own folder, kept from run to run."""
    log: Log
    needs: Mapping[str, Receipt] = {}
    arguments: tuple[str, ...] = ()
    """What narrows this run, such as `-k name`. A narrowed run leaves no receipt."""
    rerun: bool = False
    """Whether the user asked for the work to be done again, so that no partial result may be reused."""
    fingerprint: str = ""
    """One hash of every input, for a step that keeps partial results."""
    variables: Mapping[str, str] = {}
    """What has its Python processes observed. An environment from `environment` has them already."""
    fingerprint_without: Callable[[Collection[str]], str] = lambda paths: ""
    """One hash of the declared inputs but these files, for a step that observes each of its parts itself."""

    def environment(self, name: str) -> Environment:
        share(self.project.in_use(f"env-{name}"))
        built = msgspec.convert(self.needs[f"env-{name}"].result.outputs, Environment)
        return replace(built, variables={**built.variables, **self.variables})

    def upstream(self, name: str) -> Upstream:
        return msgspec.convert(self.needs[f"patches-{name}"].result.outputs, Upstream)


class Step(Struct, frozen=True, kw_only=True):
    name: str
    """`KIND` or `KIND-NAME`. The session `KIND` runs every step of its kind."""
    kind: str = ""
    group: str = ""
    """A name for it and its siblings together, as a session and in `--skip`."""
    description: str
    action: Callable[[Run], Result]
    """May raise UserError, which fails the step as a finding that cannot be waived."""
    needs: tuple[str, ...] = ()

    # The tree part of the fingerprint. The needs' own and noxship's source are added to it.
    inputs: tuple[str, ...] = ()
    """Files, folders and globs from the project's root. What a run is seen to read counts too."""
    named_inputs: Mapping[str, str] = {}
    """Those that the user wrote, each with its place. One that names nothing is an error."""
    without: tuple[str, ...] = ()
    """What to leave out of `inputs`."""
    settings: object = None
    """The step's parsed configuration."""
    facts: Callable[[], Mapping[str, object]] = dict
    """Whatever else is the same in every clone, by name: `{"last tag": "v1.2"}`."""

    # The machine part. The needs' outputs are added to it.
    machine: Callable[[], Mapping[str, object]] = dict
    damage: Callable[[], str | None] = lambda: None
    """Why what its last run left on this machine cannot be reused, if it cannot."""

    members: tuple[str, ...] = ()
    """The members that it is about, if not the whole repository. A release of others leaves it out."""
    release: bool = True
    """Whether a release demands this step, or accepts this device's receipt for it."""
    device: str = ""
    """Steps may share a name if they differ in this. The first that can run here does."""
    obstacle: Callable[[], str | None] = lambda: None
    """Why this machine cannot run the step, if it cannot."""
    alone: bool = False
    """Whether it takes the whole machine, so that no other step runs beside it."""
    resumes: bool = False
    """Whether it keeps partial results under `Run.fingerprint`, so that the lines they ran still count."""
    touches_inputs: bool = False
    """Whether it may write its inputs back unchanged, as formatters do."""

    def __post_init__(self) -> None:
        if not self.kind:  # As programs wrote it before kinds were declared.
            force_setattr(self, "kind", self.name.partition("-")[0])

    @property
    def key(self) -> str:
        """Names its receipt, its log and its folder."""
        return f"{self.name}@{self.device}" if self.device else self.name


def pytest_settings(paths: Sequence[str]) -> list[str]:
    """The files above these tests that pytest reads: inputs of any step that runs them."""
    names = ["conftest.py", "pyproject.toml", "tox.ini", "setup.cfg"]
    names += ["pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"]
    above = {parent for path in paths for parent in PurePosixPath(path).parents}
    return sorted(str(parent / name) for parent in above for name in names)
