"""What the conda layer is asked to hold: the table's keys, and an environment.yml."""

import re

import msgspec
from msgspec import Struct

from noxship_core import UserError
from noxship_core.files import read_text
from noxship_core.workspace import package_name
from noxship_envs.config import check_variables
from noxship_envs.declaration import Declaration


class EnvironmentFile(Struct):
    dependencies: list[str | dict[str, list[str] | None]] = []
    channels: list[str] = []
    variables: dict[str, str | int | float | bool | None] = {}

    def __post_init__(self) -> None:
        check_variables(self.variables)

    @property
    def texts(self) -> dict[str, str]:
        """The variables, which YAML may have read as numbers or as nothing."""
        return {name: "" if value is None else str(value) for name, value in self.variables.items()}

    @property
    def pip(self) -> list[str]:
        return [
            line for entry in self.dependencies if isinstance(entry, dict) for line in entry.get("pip") or []
        ]


class CondaSpec(Struct, frozen=True):
    specs: list[str]
    channels: list[str]
    cuda: str | None
    glibc: str
    platform: str | None


def environment_file(declaration: Declaration) -> EnvironmentFile:
    if not (path := declaration.config.conda_file):
        return EnvironmentFile()
    import yaml

    try:
        document = yaml.safe_load(read_text(declaration.project.root / declaration.inside(path)))
        stated = (
            {k: v for k, v in document.items() if v is not None} if isinstance(document, dict) else document
        )
        return msgspec.convert(stated, EnvironmentFile)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise UserError(path, "is not a conda environment file", "Mend it.", str(error)) from None


def conda_spec(declaration: Declaration) -> CondaSpec:
    config, file = declaration.config, environment_file(declaration)
    listed = [entry for entry in file.dependencies if isinstance(entry, str)]
    # `name=version=build` is how conda exports a package. rattler takes it only with spaces.
    specs = [
        re.sub(r"^([\w.:/-]+)==?([^=<>! ]+)=(\S+)$", r"\1 \2 \3", s.strip()) for s in (*listed, *config.conda)
    ]
    if config.python:
        specs.append(f"python={config.python}")
    elif "python" not in (package_name(spec.rpartition("::")[2]) for spec in specs):
        specs.append("python")
    channels = [name for name in (*config.channels, *file.channels) if name != "nodefaults"] or [
        "conda-forge"
    ]
    channels += [spec.partition("::")[0] for spec in specs if "::" in spec]
    return CondaSpec(
        sorted(set(specs)), list(dict.fromkeys(channels)), config.cuda, config.glibc, config.platform
    )
