"""The mechanical part of a release, as changes to a git tree: versions, uv.lock and the frozen folder."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from packaging.version import Version

from noxship_core import Project, UserError, version_files
from noxship_core.templates import fill
from noxship_core.workspace import setting
from noxship_release import pyprojects
from noxship_release.config import to_build
from noxship_release.git.trees import Changes, Tree
from noxship_release.numbering import parse


def written_versions(project: Project, tree: Tree) -> list[tuple[str, Version]]:
    """Each place in the tree that holds the repository's version, and what it says."""
    texts = [
        (path, content[start:end].decode())
        for path, content in _version_files(project, tree).items()
        for start, end in version_files.spans(path, content)
    ]
    built = to_build(project)
    placeholders: list[tuple[str, str]] = []
    for member in project.members.values():
        if text := setting(member.pyproject, "project.version"):
            counts = member in built or project.is_package(member)
            (texts if counts else placeholders).append((member.file("pyproject.toml"), str(text)))
    # A member that is never built, such as a virtual root, may keep a version that means nothing.
    texts += [entry for entry in placeholders if not texts or entry[1] == texts[0][1]]
    return [(path, _version(path, text)) for path, text in texts]


def version_changes(project: Project, tree: Tree, old: Version, new: Version) -> Changes:
    written = dict(written_versions(project, tree))
    moving = {
        name
        for name, member in project.members.items()
        if member.file("pyproject.toml") in written or not setting(member.pyproject, "project.version")
    }
    edited = {
        path: version_files.replaced(path, content, str(new))
        for path, content in _version_files(project, tree).items()
    }
    for path in project.pyprojects & tree.entries.keys():
        edited[path] = pyprojects.bumped(path, tree.read(path).decode(), moving, old, new).encode()
    if "uv.lock" in tree.entries:
        edited["uv.lock"] = version_files.replaced_in_uv_lock(tree.read("uv.lock"), moving, str(new))
    return {path: tree.entry_for(path, content) for path, content in edited.items()}


def frozen_changes(project: Project, tree: Tree, placeholders: Mapping[str, object]) -> Changes:
    """Make the frozen folder a copy of its source."""
    if project.freeze is None:
        return {}
    place = project.place("freeze")
    source = project.inside(project.freeze.source, "freeze.from")
    target = project.inside(fill(project.freeze.to, placeholders, f"{place}.to"), "freeze.to")
    if PurePosixPath(source).is_relative_to(target) or PurePosixPath(target).is_relative_to(source):
        raise UserError(place, f"{source} and {target} overlap", "Name two separate folders.")
    if target in tree.entries:
        raise UserError(f"{place}.to", f"{target} is a file or a link", "Name a folder.")
    if not (files := tree.below(source)):
        raise UserError(f"{place}.from", f"git tracks no file in {source}", "Name the folder of the patches.")
    return {f"{target}/{name}": files.get(name) for name in tree.below(target) | files}


def _version_files(project: Project, tree: Tree) -> dict[str, bytes]:
    """A discovered file that git does not track is a build's output. A listed one must be there."""
    paths = [path for path in project.version_files if path not in project.pyprojects]
    files = {path: tree.read(path) for path in paths if path in tree.entries}
    place = project.place("version.files")
    for path in (project.inside(path, "version.files") for path in project.version.files):
        if path not in tree.entries:
            raise UserError(place, f"git does not track {path}", "Correct the path, or commit the file.")
        if path in files and not version_files.spans(path, files[path]):
            fix = 'Write it alone in the file, or as `__version__ = "1.2.3"` or `version = "1.2.3"`.'
            raise UserError(place, f"no version is found in {path}", fix)
    return files


def _version(path: str, text: str) -> Version:
    if (version := parse(text)) is None:
        raise UserError(path, f"`{text}` is not a PEP 440 version", "Write one such as 1.2.3 or 1.2.3rc1.")
    return version
