"""Which patches belong to which upstream, in which order, and where that upstream comes from."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from noxship_core.workspace import package_name
from noxship_init.builds.recipe import Clone, Recipe, Ref, repository_name, unique, version_in
from noxship_init.builds.requirements import exact_version, parse, requirement_of
from noxship_init.disk import below
from noxship_init.notes import Place, Topic
from noxship_init.repository import Repository
from noxship_init.shell.expansion import known


class Source(Struct, frozen=True):
    name: str
    ref: Ref
    url: str | None = None
    """None for a release on an index."""
    submodules: bool = False
    guess: str = ""
    """Why it is taken for the source, where no command says that it is."""


class Series(Struct):
    name: str
    patches: list[str]
    place: Place
    source: Source | None = None

    @property
    def frozen(self) -> bool:
        """Whether it lies in a folder that is named for a version."""
        return bool(version_in(posixpath.dirname(self.patches[0])))


class Upstream(Struct):
    name: str
    source: Source
    patches: list[str]
    root: str
    others: list[Series]
    """How the other builds patch it."""

    def table(self) -> dict[str, object]:
        source = self.source
        table: dict[str, object] = (
            {"git": source.url, "rev": source.ref.text or "HEAD"}
            if source.url
            else {"pypi": f"{source.name}=={source.ref.text}"}
        )
        stated = {"submodules": source.submodules, "root": self.root, "patches": self.patches}
        return table | {key: value for key, value in stated.items() if value}


class UpstreamFinder:
    def __init__(self, repository: Repository, recipes: Sequence[Recipe]) -> None:
        self._repository, self._recipes = repository, recipes

    def upstreams(self) -> list[Upstream]:
        by_name: dict[str, list[Series]] = {}
        for series in (series for recipe in self._recipes for series in self._applied(recipe)):
            by_name.setdefault(series.name, []).append(series)
        for series in self._unapplied([series for each in by_name.values() for series in each]):
            by_name.setdefault(series.name, [series])
        return [upstream for name in sorted(by_name) if (upstream := self._upstream(by_name[name]))]

    def note_unused(self, upstreams: Sequence[Upstream]) -> None:
        used = {patch for upstream in upstreams for patch in upstream.patches}
        for folder, patches in _by_folder([p for p in self._patches if p not in used]).items():
            text = f"patches in no series: {', '.join(map(posixpath.basename, patches))}"
            self._repository.note(Topic.LEFT_OUT, Place(f"{folder or '.'}/"), text)

    def _upstream(self, candidates: list[Series]) -> Upstream | None:
        """The working copy of a series comes before a frozen one. A version says more than a commit."""
        sourced = [(series, series.source) for series in candidates if series.source]
        usable = [pair for pair in sourced if known(f"{pair[1].url}{pair[1].ref.text}")]
        if not usable:
            first, why = candidates[0], "nothing says where it comes from, and at which version"
            self._repository.note(Topic.LEFT_OUT, first.place, f"the patches of {first.name}: {why}")
            return None
        series, source = min(usable, key=lambda p: (p[0].frozen, not p[1].ref.version, bool(p[1].guess)))
        if source.guess:
            self._repository.note(Topic.GUESSED, source.ref.place, source.guess)
        others = [other for other in candidates if other is not series]
        return Upstream(series.name, source, series.patches, self._root(series, source), others)

    def _applied(self, recipe: Recipe) -> Iterator[Series]:
        found: dict[str, Series] = {}
        for patch, folder, place in recipe.applications:
            if clone := recipe.clone_at(folder):
                name, source = clone.name, Source(clone.name, clone.ref, clone.url, clone.submodules)
                if folder != clone.folder:
                    recipe.note(Topic.GUESSED, place, f"applied within {name}: noxship applies it at the top")
                found.setdefault(name, Series(name, [], place, source))
            else:
                names = [package_name(posixpath.basename(folder)), *self._names_for(patch)]
                offered = next(filter(None, (self._source(name, recipe) for name in names)), None)
                name = offered.name if offered else next(filter(None, names), "an upstream")
                found.setdefault(name, Series(name, [], place, offered))
            found[name].patches = unique([*found[name].patches, patch])
        yield from found.values()

    def _unapplied(self, applied: list[Series]) -> Iterator[Series]:
        """Patches that no build applies, where their names lead to something that the repository pins."""
        taken = {posixpath.dirname(patch) for series in applied for patch in series.patches}
        for folder, patches in _by_folder(self._patches).items():
            found: dict[str, Series] = {}
            for patch in self._ordered(folder, patches) if folder not in taken else []:
                if source := next(filter(None, map(self._source, self._names_for(patch))), None):
                    guess = f"the patches in {folder}/ are taken to be for {source.name} {source.ref.text}"
                    series = Series(source.name, [], Place(patch), replace(source, guess=guess))
                    found.setdefault(source.name, series).patches.append(patch)
            for series in found.values():
                if not series.frozen or version_in(folder) == (series.source and series.source.ref.version):
                    yield series

    def _ordered(self, folder: str, patches: list[str]) -> list[str]:
        if (quilt := posixpath.join(folder, "series")) not in self._repository.files:
            return patches
        names = re.findall(r"(?m)^\s*([^#\s]+)", self._repository.text(quilt))
        return [path for name in names if (path := posixpath.join(folder, name)) in patches]

    def _source(self, name: str, recipe: Recipe | None = None) -> Source | None:
        """Where a package that is patched, yet not cloned on the spot, may come from."""
        clones = [*(c for each in self._recipes for c in each.clones), *self._submodules]
        clone = next((c for c in reversed(clones) if name in (c.name, repository_name(c.folder))), None)
        for image in recipe.images if recipe else []:
            title, _, tag = image.text.rpartition(":")
            version = version_in(tag)
            if name == repository_name(title) and version and tag.lstrip("v").startswith(version):
                text = tag[: tag.index(version)] + version if clone else version
                origin = f"the tag {text} of {clone.url}" if clone else f"{name}=={version}"
                guess = f"the {name} in the image {image.text} is taken to be {origin}"
                return Source(name, image._replace(text=text), clone.url if clone else None, guess=guess)
        if clone:
            return Source(clone.name, clone.ref, clone.url, clone.submodules)
        return self._releases.get(name)

    @cached_property
    def _releases(self) -> dict[str, Source]:
        """The packages that are pinned to one version. A build's word counts over a file's."""
        repository = self._repository
        lines = [
            (line.partition(" #")[0].rstrip(" \\"), Place(file, number))
            for file in repository.files
            if re.fullmatch(r"requirements[^/]*\.txt|requirements/[^/]*\.txt", file)
            for number, line in enumerate(repository.text(file).splitlines(), 1)
        ]
        for member in repository.project.members.values():
            lines += ((line, Place(member.file("pyproject.toml"))) for line in member.requirements())
        stated = [(parse(line), place, frozenset[Place]()) for line, place in lines]
        for recipe in self._recipes:
            stated += ((requirement_of(i, recipe), i.place, i.command.sources) for i in recipe.installs)
        return {
            (name := package_name(requirement.name)): Source(name, Ref(version, place, sources))
            for requirement, place, sources in stated
            if requirement and (version := exact_version(requirement))
        }

    def _root(self, series: Series, source: Source) -> str:
        """The folder of the upstream that holds its Python project."""
        paths = [path for patch in series.patches for path in self._patched(patch)]
        roots = [
            below(install.target, clone.folder) or "."
            for recipe in self._recipes
            for install in recipe.installs
            if (clone := recipe.clone_at(install.target)) and clone.name == series.name
        ]
        if not roots and not source.url:
            package = f"/{source.name.replace('-', '_')}/"
            roots = [f"/{path}".partition(package)[0][1:] or "." for path in paths if package in f"/{path}"]
        root = max(roots, key=lambda root: sum(bool(below(path, root)) for path in paths), default=".")
        return "" if root == "." else root

    def _names_for(self, patch: str) -> list[str]:
        """What a patch's upstream may be called: as the file, as a folder above it, or as what it changes."""
        *folders, stem = posixpath.splitext(patch)[0].split("/")
        changed = [part for path in self._patched(patch)[:1] for part in path.split("/")[:-1][:2]]
        return list(map(package_name, (stem, *reversed(folders), re.split(r"[-_.]", stem)[0], *changed)))

    def _patched(self, patch: str) -> list[str]:
        return re.findall(r"(?m)^\+\+\+ (?:b/)?([^/\s]\S*)", self._repository.text(patch))

    @cached_property
    def _submodules(self) -> list[Clone]:
        git, clones = self._repository.project.git, []
        listing = git.ask("config", "--file=.gitmodules", "--get-regexp", r"\.path$") or ""
        for key, path in re.findall(r"(?m)^(.*?)\.path (.*)", listing):
            url = git.ask("config", "--file=.gitmodules", f"{key}.url")
            if url and (commit := git.ask("rev-parse", f":./{path}")):
                clones.append(Clone(url, path, Ref(commit, Place(".gitmodules"))))
        return clones

    @cached_property
    def _patches(self) -> list[str]:
        return [file for file in self._repository.files if file.endswith((".patch", ".diff"))]


def _by_folder(files: list[str]) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for file in files:
        folders.setdefault(posixpath.dirname(file), []).append(file)
    return folders
