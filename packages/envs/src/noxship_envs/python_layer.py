"""Making the venv hold what the lock lists, and nothing else."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from noxship_core.files import digest, read_text
from noxship_envs import pins
from noxship_envs.declaration import Declaration
from noxship_envs.installers import Installers
from noxship_envs.layout import Layout
from noxship_envs.locks import uses_uv_lock
from noxship_envs.pins import Pin
from noxship_envs.python_spec import python_spec, workspace_indexes

_DOING = "installing the Python layer"


class PythonLayer:
    def __init__(self, declaration: Declaration, installers: Installers, layout: Layout) -> None:
        self.declaration, self.installers, self.layout = declaration, installers, layout
        self.from_uv_lock = uses_uv_lock(declaration)
        self.locked = pins.parse(self._export() if self.from_uv_lock else self._read(declaration.python_lock))

    def sources(self) -> dict[str, Pin]:
        """The pins of the source builds, by name."""
        return {pin.name: pin for pin in pins.parse(self._read(self.declaration.source_lock))}

    def identities(self) -> dict[str, str]:
        """By name. Two indexes may give one version different contents, which uv would not notice."""
        names = {pin.name for pin in self.locked} - {""}
        return {
            name: digest([[p.requirement, p.hashes] for p in self.locked if p.name == name]) for name in names
        }

    def sync(self, wheels: Mapping[str, Path], present: Collection[str], again: Collection[str]) -> None:
        """Install the lock, the members and `wheels`, less what a stand-in has `present`."""
        self.installers.log.progress(_DOING)
        wanted = pins.lacking(self.locked, {*present, *wheels}) if present else self.locked
        wanted = [pin for pin in wanted if pin.name not in wheels]
        reinstall = [f"--reinstall-package={name}" for name in sorted(again)]
        local = [f"{name} @ {wheel.as_uri()}" for name, wheel in wheels.items()]
        if self.from_uv_lock:
            self._sync_uv_lock(wanted, present, reinstall)
            if local:
                self.install(local, *reinstall)
        else:
            self._sync_pins(wanted, local, reinstall)

    def install(self, lines: Sequence[str], *options: str) -> None:
        """Add packages, with none of their requirements."""
        self._pip("install", "--no-deps", "--requirements", self._file(lines), *options)

    def _sync_pins(self, wanted: list[Pin], local: list[str], reinstall: list[str]) -> None:
        declaration, spec = self.declaration, python_spec(self.declaration)
        indexes = workspace_indexes(declaration) | spec.indexes
        # The lock names no index. These go in first, each from its own, and the rest finds them in place.
        for url in dict.fromkeys(indexes.values()):
            if served := [pin for pin in wanted if indexes.get(pin.name) == url]:
                again = [option for option in reinstall if indexes.get(option.partition("=")[2]) == url]
                reinstall = [option for option in reinstall if option not in again]
                address = url if "://" in url else (self.installers.root / url).as_uri()
                self.install(list(map(str, served)), f"--index={address}", *again)
        editables = [
            f"-e {(self.installers.root / member.path).as_uri()}" for member in declaration.editables
        ]
        file = self._file([*spec.options, *map(str, wanted), *local, *editables])
        self._pip("sync", "--allow-empty-requirements", file, *reinstall)

    def _sync_uv_lock(self, wanted: list[Pin], present: Collection[str], reinstall: list[str]) -> None:
        skipped = [
            f"--no-install-package={pin.name}" for pin in self.locked if pin.name and pin not in wanted
        ]
        self.installers.uv(
            _DOING,
            *(
                "sync",
                *self._selection(),
                "--compile-bytecode",
                f"--python={self.layout.python}",
                *skipped,
                *reinstall,
            ),
            env={"UV_PROJECT_ENVIRONMENT": str(self.layout.venv)},
        )
        tools = ["pytest", *(["setuptools"] if self.declaration.config.build else [])]
        if unlocked := [name for name in tools if name not in (*present, *(pin.name for pin in self.locked))]:
            self._pip("install", *unlocked)

    def _selection(self) -> list[str]:
        config = self.declaration.config
        groups = (
            [] if config.groups is None else ["--no-default-groups", *(f"--group={g}" for g in config.groups)]
        )
        return ["--frozen", "--all-packages", *groups, *(f"--extra={extra}" for extra in config.extras)]

    def _export(self) -> str:
        return self.installers.uv(
            "reading uv.lock", "export", *self._selection(), "--no-emit-workspace", "--no-header"
        )

    def _pip(self, command: str, *arguments: str | Path) -> None:
        # Where PYTHONDONTWRITEBYTECODE is set, as in many images, no import would ever compile it.
        self.installers.uv(
            _DOING, "pip", command, f"--python={self.layout.python}", "--compile-bytecode", *arguments
        )

    def _file(self, lines: Sequence[str]) -> Path:
        file = self.layout.folder / "requirements.txt"
        file.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return file

    def _read(self, path: str) -> str:
        file = self.installers.root / path
        return read_text(file) if file.is_file() else ""
