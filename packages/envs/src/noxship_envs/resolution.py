"""One resolution of the whole Python layer, by uv.

What must not come from an index, which is conda's packages and the patched upstreams, is shown to uv as
wheels that hold only metadata. So the resolver honours their versions and their requirements, and it
fetches nothing for them.
"""

import os
import re
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import tomlkit
from msgspec import Struct
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from noxship_core import Upstream, UserError
from noxship_core.config import read_toml
from noxship_core.files import digest
from noxship_core.workspace import package_name, setting
from noxship_envs import cuda, pins, upstreams
from noxship_envs.declaration import Declaration
from noxship_envs.installers import Installers, UnsolvableError
from noxship_envs.pins import Pin
from noxship_envs.python_spec import WORKSPACE_SETTINGS, PythonSpec, address, requires_python
from noxship_envs.upstreams import Metadata

_INDEX_SETTINGS = (
    *(
        "index",
        "index-url",
        "extra-index-url",
        "find-links",
        "no-index",
        "index-strategy",
        "keyring-provider",
    ),
    *("allow-insecure-host", "native-tls", "system-certs", "offline"),
)
_LOCAL = re.compile(r"^(-e |[\w.-]+ @ |)((?:file://|[./]).*?|(?<=-e )[^:]+?)(?= ;|$)")
_GIT_URL = re.compile(r"(git\+\w+://[^/\s]*/[^@#\s]*)(?:@([^#\s]+))?")
_TARGETS = {
    "linux-64": "x86_64-manylinux_{glibc}",
    "linux-aarch64": "aarch64-manylinux_{glibc}",
    "osx-64": "x86_64-apple-darwin",
    "osx-arm64": "aarch64-apple-darwin",
}


class Beneath(Struct, frozen=True):
    """The conda layer, as the resolver must know it."""

    platform: str
    python: str
    packages: list[Metadata]


class Resolution:
    def __init__(
        self, declaration: Declaration, spec: PythonSpec, installers: Installers, scratch: Path
    ) -> None:
        self.declaration, self.spec, self.installers, self.scratch = declaration, spec, installers, scratch
        self.root = declaration.project.root
        self.own = {*declaration.project.members, *map(package_name, spec.upstreams)}
        self.bare = [entry for entry in spec.no_deps if package_name(entry) not in self.own] + spec.sources
        self.wanted = [*spec.options, *spec.wanted, *self.bare]
        self.constraints = list(spec.constraints)
        # A URL's version is not known until it is built, so no other package's bound may judge it.
        self.overrides = [*spec.overrides, *(entry for entry in self.bare if Requirement(entry).url)]
        self.arguments = [f"--no-binary={package_name(entry)}" for entry in spec.sources]
        self.commits: dict[str, str] = {}
        """What each git URL of the declaration stands for. uv would follow a branch at every resolution."""

    def resolve(self, beneath: Beneath | None, patched: Mapping[str, Upstream], kept: str) -> list[Pin]:
        """The third-party pins. The versions and commits in the old lock `kept` stay where they can."""
        self._add_workspace()
        self._add_target(beneath)
        for name, extras in self.spec.upstreams.items():
            self._add_upstream(patched[name], extras, beneath)
        self._write("pyproject.toml", [tomlkit.dumps(self._pyproject())])
        self.commits = pins.parse_header(kept)
        found = self._compile(kept)
        while barriers := self._barriers(found):
            self.constraints += barriers.values()
            try:
                found = self._compile(kept)
            except UnsolvableError as error:
                raise self._wrong_cuda(found, list(barriers), error) from None
        self.commits = _commits([*self.wanted, *self.overrides], found)
        return [self._portable(pin) for pin in found if not self._is_ours(pin)]

    def _add_workspace(self) -> None:
        declaration, no_deps = self.declaration, set(map(package_name, self.spec.no_deps))
        for member in (member for member in declaration.members if member.name not in no_deps):
            offered = setting(member.pyproject, "project.optional-dependencies")
            extras = [extra for extra in declaration.config.extras if offered is None or extra in offered]
            if member in declaration.editables:
                self.wanted.append(
                    f"-e {(self.root / member.path).as_uri()}" + (f"[{','.join(extras)}]" * bool(extras))
                )
            else:
                self.arguments.append(member.file("pyproject.toml"))
                self.wanted += [entry for extra in extras for entry in (offered or {}).get(extra, [])]
        self.arguments += [
            f"--group={self.root / o.file('pyproject.toml')}:{group}" for o, group in declaration.groups
        ]

    def _add_target(self, beneath: Beneath | None) -> None:
        if beneath is None:
            self.arguments += ["--universal", f"--python-version={self.spec.python or self._oldest_python()}"]
            return
        target = _TARGETS[beneath.platform].format(glibc=self.declaration.config.glibc.replace(".", "_"))
        self.arguments += [f"--python-platform={target}", f"--python-version={beneath.python}"]
        for package in beneath.packages:
            # conda has met the package's own requirements. Those of its extras may still be asked for.
            optional = [entry for entry in package.requires if "extra" in entry.partition(";")[2]]
            self.constraints.append(
                f"{package.name} @ {self._stub(Metadata(package.name, package.version, optional))}"
            )

    def _add_upstream(self, upstream: Upstream, extras: str, beneath: Beneath | None) -> None:
        stated = upstreams.metadata(upstream)
        names = {package_name(upstream.name), stated.name if stated else ""}
        no_deps = names.intersection(map(package_name, self.spec.no_deps))
        if stated is None:
            if not no_deps:
                self.wanted.append(
                    upstreams.export(upstream, self.scratch / "trees" / upstream.name).as_uri() + extras
                )
            return
        if beneath and stated.name in (package.name for package in beneath.packages):
            cause = f"conda installs {stated.name}, which is also the patched upstream `{upstream.name}`"
            raise UserError(self.declaration.place, cause, "Take it, or what needs it, out of `conda`.")
        stub = self._stub(Metadata(stated.name, stated.version, [] if no_deps else stated.requires))
        self.wanted.append(requirement := f"{stated.name}{extras} @ {stub}")
        if stated.version is None:
            self.overrides.append(requirement)

    def _oldest_python(self) -> str:
        specifiers = SpecifierSet(requires_python(self.declaration))
        bounds = [
            Version(s.version.removesuffix(".*")) for s in specifiers if s.operator in (">=", ">", "~=", "==")
        ]
        return str(max(bounds)) if bounds else "{}.{}".format(*sys.version_info)

    def _pyproject(self) -> dict[str, Any]:
        """A project that holds what uv takes in no other form, with the user's own settings carried over."""
        own = setting(self.declaration.project.pyproject, "tool.uv") or {}
        user = own | read_toml(self.root / "uv.toml") if (self.root / "uv.toml").is_file() else own
        keys = _INDEX_SETTINGS + (WORKSPACE_SETTINGS if self.declaration.uses_workspace else ())
        settings = {key: user[key] for key in keys if key in user}
        names = {
            url: f"declared-{number}" for number, url in enumerate(dict.fromkeys(self.spec.indexes.values()))
        }
        indexes: list[dict[str, Any]] = [
            *settings.get("index", []),
            *({"name": n, "url": url, "explicit": True} for url, n in names.items()),
        ]
        settings |= {
            "index": [index | {"url": address(self.root, index["url"])} for index in indexes],
            "find-links": [address(self.root, each) for each in settings.get("find-links", [])],
            "sources": {package: {"index": names[url]} for package, url in self.spec.indexes.items()},
            "dependency-metadata": [
                *settings.get("dependency-metadata", []),
                *map(_without_requirements, self.bare),
            ],
            "workspace": {},
        }
        project = {"name": "declaration", "version": "0", "dependencies": list(self.spec.indexes)}
        return {
            "project": project,
            "tool": {"uv": {key: value for key, value in settings.items() if value != []}},
        }

    def _compile(self, kept: str) -> list[Pin]:
        # With no hashes: uv would keep those too, although the package may now come from another index.
        output = self._write("pins.txt", [pin.requirement for pin in pins.parse(kept) if pin.version])
        self.installers.uv(
            "resolving the Python layer",
            *("pip", "compile", "--quiet", "--generate-hashes", "--no-header", "--annotation-style=split"),
            *(f"--project={self.scratch}", f"--python={sys.executable}", f"--output-file={output}"),
            # uv splits the values of these three at spaces, so they are given as URLs.
            f"--constraints={self._write('constraints.txt', self.constraints).as_uri()}",
            f"--overrides={self._write('overrides.txt', self._held(self.overrides)).as_uri()}",
            f"--excludes={self._write('excludes.txt', self.spec.excludes).as_uri()}",
            self._write("wanted.txt", self._held(self.wanted)),
            self.scratch / "pyproject.toml",
            *self.arguments,
            mend="If a package cannot be built to learn its requirements, list it in `build` or `no-deps`.",
        )
        return pins.parse(output.read_text(encoding="utf-8"))

    def _held(self, lines: list[str]) -> list[str]:
        def hold(url: re.Match[str]) -> str:
            commit = self.commits.get(f"git {digest(url[0])}")
            return f"{url[1]}@{commit}" if commit else url[0]

        return [_GIT_URL.sub(hold, line) for line in lines]

    def _barriers(self, found: list[Pin]) -> dict[str, str]:
        if not self.spec.cuda:
            return {}
        barriers = {pin.name: cuda.barrier(pin, cuda.major(self.spec.cuda)) for pin in found}
        return {
            name: barrier for name, barrier in barriers.items() if barrier and barrier not in self.constraints
        }

    def _wrong_cuda(self, found: list[Pin], foreign: list[str], error: UserError) -> UserError:
        versions = {pin.name: f"{pin.name} {pin.version}".strip() for pin in found}
        chains = sorted((pins.chain(found, name) for name in foreign), key=len)
        # One line for each package that lets the other major in, not one for each library that follows it.
        entries = {
            tuple(chain[:-1]): chain for chain in reversed(chains) if not set(chain[:-1]) & set(foreign)
        }
        lines = sorted(" -> ".join(versions.get(name, name) for name in chain) for chain in entries.values())
        askers = ", ".join(sorted({chain[-2:][0] for chain in entries.values()}))
        return UserError(
            self.declaration.place,
            f'cuda = "{self.spec.cuda}", but another major of CUDA comes in through {"; ".join(lines)}',
            f"Take {askers} from an index of CUDA {self.spec.cuda} builds with `indexes`, choose another "
            "version with `overrides`, or leave the package at the end of the chain out with `excludes`.",
            error.detail,
        )

    def _is_ours(self, pin: Pin) -> bool:
        path = self._path(pin)
        members = (self.root / member.path for member in self.declaration.project.members.values())
        return path is not None and (path.is_relative_to(self.scratch) or path in members)

    def _portable(self, pin: Pin) -> Pin:
        """With no path of this machine in it."""
        if (path := self._path(pin)) and path.is_relative_to(self.root):
            pin.requirement = _LOCAL.sub(
                lambda found: f"{found[1]}./{path.relative_to(self.root)}", pin.requirement
            )
        return pin

    def _path(self, pin: Pin) -> Path | None:
        found = _LOCAL.match(pin.requirement)
        return (
            Path(os.path.normpath(self.root / unquote(found[2].removeprefix("file://")))) if found else None
        )

    def _stub(self, package: Metadata) -> str:
        name, version = package.name.replace("-", "_"), Version(package.version or "0")
        extras = {
            extra for entry in package.requires for extra in re.findall(r"""extra *== *["']([^"']+)""", entry)
        }
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        fields += [
            *(f"Requires-Dist: {entry}" for entry in package.requires),
            *(f"Provides-Extra: {e}" for e in extras),
        ]
        path = self.scratch / f"{name}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            for file, text in (
                ("METADATA", "\n".join(fields)),
                ("WHEEL", "Wheel-Version: 1.0"),
                ("RECORD", ""),
            ):
                wheel.writestr(f"{name}-{version}.dist-info/{file}", text + "\n")
        return path.as_uri()

    def _write(self, name: str, lines: list[str]) -> Path:
        (self.scratch / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return self.scratch / name


def _commits(lines: list[str], found: list[Pin]) -> dict[str, str]:
    resolved = {url[1]: url[2] for pin in found if (url := _GIT_URL.search(pin.requirement))}
    declared = filter(None, map(_GIT_URL.search, lines))
    return {f"git {digest(url[0])}": resolved[url[1]] for url in declared if url[1] in resolved}


def _without_requirements(entry: str) -> dict[str, str]:
    """Metadata that spares uv a build. A URL's must have a version, and a wheel's the true one."""
    requirement = Requirement(entry)
    if not requirement.url:
        return {"name": requirement.name}
    wheel = re.search(r"/[^/-]+-([^/-]+)-[^/]+\.whl", unquote(requirement.url))
    return {"name": requirement.name, "version": wheel[1] if wheel else "0"}
