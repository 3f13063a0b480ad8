"""`--undo`: takes back the release at HEAD. The refs go last, so that the same command can finish it."""

import shutil

from packaging.version import Version

from noxship_core import Project, UserError
from noxship_core.files import sha256
from noxship_core.versions import Line
from noxship_core.wording import listing
from noxship_core.workspace import package_name
from noxship_release import config, record, staging
from noxship_release.git import locking
from noxship_release.git.checkout import Checkout
from noxship_release.git.commits import ReleaseCommit
from noxship_release.git.remote import Remote


def undo(project: Project, *, dry_run: bool = False) -> list[str]:
    """Returns what it removed."""
    checkout = Checkout(project)
    git, head = checkout.git, checkout.head
    commit, records = ReleaseCommit.at(git, head), record.at(git, head)
    lines = {line.name: line for line in project.lines}
    # A tag that `current` put on a commit does not make that commit its own.
    drops_commit = commit is not None and all(each.checked != head for each in records)
    versions = {lines[each.line]: Version(each.version) for each in records if each.line in lines}
    if commit and drops_commit:
        versions |= {lines[name]: bump.version for name, bump in commit.bumps.items() if name in lines}
    if not versions:
        raise UserError(
            "HEAD", "is no release that noxship made", "Only a release at HEAD can be taken back."
        )
    names = (line.tag_of(version) for line, version in versions.items())
    tags = [name for name in names if project.releases.commits.get(name) == head]

    for remote in (Remote(project, name) for name in git("remote").splitlines()):
        if ref := remote.holding(tags, head if drops_commit else None):
            fix = "Others may have it already. Release a new version instead."
            raise UserError(remote.name, f"has this release, in {ref}, so it cannot be taken back", fix)
    if drops_commit:
        if checkout.branch is None:
            raise UserError("HEAD", "is not on a branch", "Run `git switch BRANCH`.")
        if edited := checkout.edited_since(head):
            fix = "Nothing was changed. Stash or discard your edits to them, and run the same command again."
            raise UserError(edited[0], "has edits that --undo would lose", fix, listing(edited[1:]))

    hashes = {name: file.sha256 for each in records for name, file in each.files.items()}
    built = (f for f in sorted((project.root / "dist").glob("*")) if f.is_file())
    files = [
        f
        for f in built
        if (f.name in hashes and sha256(f) == hashes[f.name]) or (not records and _is_of(f.name, versions))
    ]
    files += [
        f for line, version in versions.items() if (f := config.notes_file(project, line, version)).is_file()
    ]
    removed = [
        *(f"the tag {name}" for name in tags),
        *[f"the commit {head[:9]}"] * drops_commit,
        *map(str, files),
    ]
    if dry_run:
        return removed

    for file in files:
        file.unlink()
    shutil.rmtree(staging.kept_folder(project), ignore_errors=True)
    orders = {f"refs/tags/{name}": f"delete refs/tags/{name}" for name in tags}
    if drops_commit:
        checkout.go_back(head)
        branch = f"refs/heads/{checkout.branch}"
        orders[branch] = f"update {branch} {git('rev-parse', f'{head}^')} {head}"
    # Git renames the branch's ref before it deletes any, and a kill between would strand the tags.
    for kind in ("refs/tags/", "refs/heads/"):
        if some := {ref: order for ref, order in orders.items() if ref.startswith(kind)}:
            locking.update_refs(git, some, "undo the release")
    return removed


def _is_of(file: str, versions: dict[Line, Version]) -> bool:
    """For a tag with no record: whether this is a distribution of that release."""
    return any(
        package_name(name) in line.members and (rest.startswith("-") or rest == ".tar.gz")
        for line, version in versions.items()
        for name, _, rest in [file.partition(f"-{version}")]
    )
