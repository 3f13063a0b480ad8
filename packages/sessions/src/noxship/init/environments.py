"""`[tool.noxship.env]`, from the installs of a build, or else from environment.yml and requirements files."""

import re
from collections.abc import Sequence
from typing import Any

from packaging.requirements import Requirement

from noxship.init.disk import below
from noxship.init.notes import Note, Place, Topic
from noxship.init.recipe import Install, Recipe, unique
from noxship.init.repository import Repository
from noxship.init.requirements import name_is_guessed, pin_of, requirement_of
from noxship.init.series import Upstream
from noxship.init.words import known
from noxship_core.workspace import package_name

Table = dict[str, Any]

_KEYS = (
    *("python", "conda", "channels", "conda-file", "cuda", "members", "extras", "upstreams", "requirements"),
    *("no-deps", "overrides", "excludes", "indexes", "build"),
)
_BEYOND_DEFAULT = {"conda", "conda-file", "cuda", "upstreams", "indexes", "build"}
"""A build with none of these is light enough to be the `default` environment, where lint runs too."""
_LISTS = r"(environment\.ya?ml|(\w+[-_])?requirements[^/]*\.txt|requirements/[^/]*\.txt)"
_COMPILER_VARIABLES = re.compile(r"MAX_JOBS|TORCH_CUDA_ARCH_LIST|(NVCC|NVTE|CMAKE)_\w+|(C|CPP|CXX|LD)FLAGS")
"""Of all that a script exports, what a source build is known to read."""


def find(
    repository: Repository, recipes: Sequence[Recipe], upstreams: Sequence[Upstream], notes: list[Note]
) -> tuple[str, Table]:
    """The name and the table of the environment. The table is empty if `default` will do as it is."""
    lists = [file for file in repository.files if re.fullmatch(_LISTS, file)]
    # A build with a conda layer starts from nothing. A Dockerfile leans on its image.
    installing = sorted(
        (r for r in recipes if r.installs or r.conda or r.conda_files),
        key=lambda r: (not r.conda, bool(r.images)),
    )
    table = _Translation(repository, installing[0], upstreams).table() if installing else {}
    name, source = "default", installing[0].file if table else "pyproject.toml"
    if table.keys() & _BEYOND_DEFAULT:
        name = "cuda" if "cuda" in table else "main"
    elif repository.uses_uv:
        table, source = {}, "pyproject.toml"
    else:
        table = {key: value for key, value in table.items() if key != "members"} or _from_lists(
            lists, upstreams
        )
    text = f"its installs: the environment comes from {source}"
    notes += (
        Note(Topic.LEFT_OUT, Place(recipe.file), text) for recipe in installing if recipe.file != source
    )
    used = str(table) + "".join(repository.text(file) for file in ("setup.py",) if file in repository.files)
    notes += (
        Note(Topic.LEFT_OUT, Place(file), "no environment reads it") for file in lists if file not in used
    )
    return name, table


def _from_lists(lists: list[str], upstreams: Sequence[Upstream]) -> Table:
    conda = [file for file in lists if file.startswith("environment.")]
    plain = r"((dev|tests?)[-_])?requirements([-_/](base|common|dev|tests?))?\.txt"
    table = {
        "conda-file": "".join(conda[:1]),
        "upstreams": [upstream.name for upstream in upstreams],
        "requirements": [f"-r {file}" for file in lists if re.fullmatch(plain, file) and not conda],
    }
    return {key: value for key, value in table.items() if value}


class _Translation:
    """A build installs one thing after another, and the last word on a package stands."""

    def __init__(self, repository: Repository, recipe: Recipe, upstreams: Sequence[Upstream]) -> None:
        self._repository, self._recipe = repository, recipe
        self._upstreams = {upstream.name: upstream for upstream in upstreams}
        self._table: Table = {key: [] for key in _KEYS}
        self._packages: dict[str, tuple[Install, Requirement | Table]] = {}
        """By name: a requirement, or the `path` or `upstream` that is built."""

    def table(self) -> Table:
        recipe, table = self._recipe, self._table
        for install in recipe.installs:
            if not install.command.certain and not install.removed:
                recipe.note(
                    Topic.GUESSED,
                    install.command.place,
                    f"{install.command}: translated without its condition",
                )
            self._take(install)
        for name, (install, what) in self._packages.items():
            self._declare(name, install, what)
        table["conda"] = list(
            {package_name(spec.rpartition("::")[2]): spec for spec, _ in recipe.conda}.values()
        )
        table["conda-file"] = "".join(recipe.conda_files[:1])
        if table["conda"] or table["conda-file"]:
            # A package comes from the first channel that has it, and a label is the narrower choice.
            table["channels"] = sorted(unique(recipe.channels), key=lambda channel: "/label/" not in channel)
        elif python := re.search(r"\bpython:(3\.\d+)", " ".join(image.text for image in recipe.images)):
            table["python"] = python[1]
        table["cuda"] = self._cuda()
        table["upstreams"] = unique(table["upstreams"])
        return {key: value for key, value in table.items() if value}

    def _take(self, install: Install) -> None:
        recipe, target = self._recipe, install.target
        clone, requirement = recipe.clone_at(target), requirement_of(install, recipe)
        upstream = self._upstreams.get(clone.name if clone else package_name(target))
        if target.startswith("-"):
            self._table["requirements"] = unique([*self._table["requirements"], target])
        elif (
            upstream
            and not install.removed
            and (not clone or below(target, clone.folder) == (upstream.root or "."))
        ):
            extras = (
                f"[{','.join(sorted(requirement.extras))}]"
                if requirement and requirement.extras
                else install.extras
            )
            self._packages[upstream.name] = install._replace(extras=extras), {"upstream": upstream.name}
        elif not clone and (path := recipe.disk.origin(target)):
            self._packages[path] = install, {"path": path}
        elif requirement:
            self._require(install, requirement)
        else:
            what = "in neither a clone nor this repository" if target.startswith("/") else "no requirement"
            recipe.note(Topic.LEFT_OUT, install.command.place, f"{target} is {what}")

    def _require(self, install: Install, requirement: Requirement) -> None:
        name = package_name(requirement.name)
        earlier, before = self._packages.get(name, (install, None))
        if isinstance(before, Requirement) and not earlier.removed and not install.removed:
            if not pin_of(requirement):
                requirement = before
            elif pin_of(before) not in ("", pin_of(requirement)):
                text = (
                    f"{name} is {pin_of(requirement)} here, after {pin_of(before)} at {earlier.command.place}"
                )
                self._recipe.note(Topic.DISAGREES, install.command.place, text)
            install = install._replace(
                forced=install.forced or earlier.forced, index_url=install.index_url or earlier.index_url
            )
        if name_is_guessed(install, requirement):
            self._recipe.note(
                Topic.GUESSED,
                install.command.place,
                f"the package is taken to be named {name}, as its URL is",
            )
        self._packages.pop(name, None)
        self._packages[name] = install, requirement

    def _declare(self, name: str, install: Install, what: Requirement | Table) -> None:
        table = self._table
        if isinstance(what, Requirement):
            self._declare_requirement(name, install, what)
        elif member := next(
            (m for m in self._repository.project.members.values() if m.path == what.get("path")), None
        ):
            table["members"].append(member.name)
            table["extras"] = unique([*table["extras"], *re.findall(r"[\w.-]+", install.extras)])
        elif "path" in what:
            self._build(install, what)
        else:
            table["upstreams"].append(name + install.extras)
            if self._upstreams[name].source.url and (install.built or install.editable):
                self._build(install, what | ({"editable": True} if install.editable else {}))

    def _declare_requirement(self, name: str, install: Install, requirement: Requirement) -> None:
        table, text = self._table, str(requirement)
        if install.removed:
            table["excludes"].append(name)
        elif install.built:
            self._build(install, {"requirement": text})
        elif install.forced:
            # A forced install replaces what another package had asked for.
            table["requirements"].append(text)
            table["overrides"] += [text] if pin_of(requirement) else []
        else:
            table["no-deps" if install.no_deps else "requirements"].append(text)
        if not known(install.index_url):
            self._recipe.note(Topic.LEFT_OUT, install.command.place, f"the index {install.index_url}")
        elif install.index_url:
            if install.index_url not in (index["url"] for index in table["indexes"]):
                table["indexes"].append({"url": install.index_url, "packages": []})
            next(index for index in table["indexes"] if index["url"] == install.index_url)["packages"].append(
                name
            )

    def _build(self, install: Install, build: Table) -> None:
        command = install.command
        exported = {
            name: value for name, value in command.exported.items() if _COMPILER_VARIABLES.fullmatch(name)
        }
        settings = dict(each.partition("=")[::2] for each in install.config_settings)
        for key, given in (("variables", exported | command.variables), ("config-settings", settings)):
            usable = {name: value for name, value in given.items() if known(value) and name != "PATH"}
            build |= {key: usable} if usable else {}
            for name in given.keys() - usable.keys():
                self._recipe.note(Topic.LEFT_OUT, command.place, f"the value of {name}")
        self._table["build"].append(build)

    def _cuda(self) -> str | None:
        recipe = self._recipe
        clues = [
            *self._table["conda"],
            *recipe.channels,
            *(i.index_url for i in recipe.installs),
            *(i.text for i in recipe.images),
        ]
        found = re.search(
            r"(?:\bcuda(?:-toolkit|toolkit|-version)?[-=: ]*(\d\d)\.|\bcu(\d\d))(\d)", "\n".join(clues)
        )
        return f"{found[1] or found[2]}.{found[3]}" if found else None
