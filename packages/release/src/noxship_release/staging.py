"""From a draft to a commit, distributions and a tag that no ref points to yet. Nothing here needs undoing."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from noxship_core import Project, Result, UserError, unversioned
from noxship_core.files import digest, sha256, write_atomic
from noxship_core.processes import Log
from noxship_core.wording import counted
from noxship_release import notes
from noxship_release.config import to_build
from noxship_release.distributions import Builder, Built
from noxship_release.draft import Draft
from noxship_release.git import commits
from noxship_release.git.checkout import Checkout
from noxship_release.git.commits import ReleaseCommit
from noxship_release.git.locking import git_path
from noxship_release.git.worktree import HOOKS, Worktree, temporary
from noxship_release.notes import Evidence
from noxship_release.numbering import Bump


class Staged(Struct, frozen=True):
    """A release whose objects are all in git."""

    checkout: Checkout
    commit: ReleaseCommit
    tag_object: str

    @property
    def tag(self) -> str:
        return self.checkout.project.version.tag_of(self.commit.version)


def stage(draft: Draft, evidence: Evidence, log: Log) -> Staged:
    with temporary(draft.checkout, log) as worktree:
        commit = _commit(draft, worktree, log, trial=False)
        built = _build_and_keep(draft.project, worktree, commit, log)
    tag = commits.tag(draft.checkout.git, draft.tag, commit.id, _message(draft, evidence, built))
    draft.checkout.require_unchanged()
    return Staged(draft.checkout, commit, tag)


def rehearse(draft: Draft, evidence: Evidence, log: Log, *, rerun: bool = False) -> tuple[Result, bool]:
    """`stage` with no identity, no signature and nothing kept. Also says if an earlier build was reused."""
    folder = draft.project.state / "release"
    memory, key = folder / "rehearsed.json", _rehearsal_key(draft)
    built = None
    with suppress(OSError, msgspec.DecodeError):
        built = None if rerun else msgspec.json.decode(memory.read_bytes(), type=dict[str, Built]).get(key)
    reused = built is not None
    if built is None:
        memory.unlink(missing_ok=True)
        with temporary(draft.checkout, log) as worktree:
            built = _builder(draft.project, worktree, _commit(draft, worktree, log, trial=True), log).build()
        write_atomic(memory, msgspec.json.encode({key: built}))
    page = folder / "rehearsal.md"
    write_atomic(page, notes.as_markdown(_message(draft, evidence, built)).encode(errors="replace"))
    source = "with the uncommitted changes" if draft.uncommitted else f"from {draft.checkout.head[:9]}"
    summary = f"rehearsed {draft.tag} {source}: {summary_of(built)}, no ref moved"
    return Result(summary, built.warnings, report=str(page)), reused


def distributions(staged: Staged, log: Log) -> tuple[Path, Built]:
    """The folder that `stage` filled. If it is gone, they are built again from the same commit."""
    project = staged.checkout.project
    folder = _kept(project, staged.commit)
    with suppress(OSError, msgspec.DecodeError):
        return folder, msgspec.json.decode((folder / "built.json").read_bytes(), type=Built)
    with temporary(staged.checkout, log) as worktree:
        worktree.check_out(staged.commit.id)
        return folder, _build_and_keep(project, worktree, staged.commit, log)


def summary_of(built: Built) -> str:
    wheels = sum(name.endswith(".whl") for name in built.files)
    return f"{counted(wheels, 'wheel')} built and checked" if wheels else "no package to build"


def _commit(draft: Draft, worktree: Worktree, log: Log, *, trial: bool) -> ReleaseCommit:
    if draft.untagged and not draft.uncommitted:
        worktree.check_out(draft.untagged.id)
        return draft.untagged
    log.progress(f"making the release commit of {draft.version}")
    git, versions = draft.checkout.git, (draft.previous, draft.version)
    worktree.stage(draft.tree.id)
    _prove_only_versions_differ(draft, worktree)
    message = worktree.run_hooks(commits.with_trailers(git, draft.message.encode(), *versions))
    message = commits.with_trailers(git, message, *versions)  # A hook may have written below them.
    create = commits.trial_commit if trial else commits.commit
    commit = create(git, draft.tree.id, draft.checkout.head, message)
    worktree.check_out(commit)
    return ReleaseCommit(commit, *versions)


def _prove_only_versions_differ(draft: Draft, worktree: Worktree) -> None:
    """Read each bumped file before and after, as fingerprints do: receipts must not tell them apart."""
    readers = unversioned.readers(draft.project)
    for path in draft.base.differences(draft.tree):
        if path in draft.added and path not in draft.versioned:
            continue
        if path not in readers or readers[path](draft.project.root / path) != readers[path](
            worktree.root / path
        ):
            cause = "would differ from what the steps checked by more than its version"
            raise UserError(path, cause, "If it was edited just now, run the same command again.")


def _builder(project: Project, worktree: Worktree, commit: ReleaseCommit, log: Log) -> Builder:
    bumps = {member.name: Bump(commit.previous, commit.version) for member in to_build(project)}
    return Builder(project, worktree, bumps, log)


def _build_and_keep(project: Project, worktree: Worktree, commit: ReleaseCommit, log: Log) -> Built:
    builder, folder = _builder(project, worktree, commit, log), _kept(project, commit)
    built = builder.build()
    shutil.rmtree(folder.parent, ignore_errors=True)
    folder.parent.mkdir(parents=True)
    shutil.move(builder.folder, folder)
    write_atomic(folder / "built.json", msgspec.json.encode(built))  # Last: it says that the rest is whole.
    return built


def _kept(project: Project, commit: ReleaseCommit) -> Path:
    return project.state / "release" / "built" / commit.id


def _message(draft: Draft, evidence: Evidence, built: Built) -> str:
    sections = {**draft.changes, **notes.evidence(draft.project, draft.tree, evidence)}
    checked = ["installed without dependencies"] if draft.config.no_deps and built.files else []
    sections["Distributions"] = [*built.lines(), *checked]
    dirt = " with uncommitted changes" if draft.uncommitted else ""
    sections["Verified"] = [f"the steps checked commit {draft.checkout.head}{dirt}"]
    return notes.as_text(f"Release {draft.version}", sections)


def _rehearsal_key(draft: Draft) -> str:
    """The tree holds the configuration and the version. The hooks, Python and noxship are outside it."""
    hooks = [git_path(draft.checkout.git, "hooks") / name for name in HOOKS]
    files = [*filter(Path.is_file, hooks), *sorted(Path(__file__).parent.rglob("*.py"))]
    return digest([draft.tree.id, str(draft.version), sys.version, [sha256(file) for file in files]])
