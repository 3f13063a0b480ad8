"""Puts a staged release in place. Each part first looks whether it is done, so the whole can run again."""

import re
import shlex
import shutil
from pathlib import Path

from noxship_core import Finding, Project, Result, UserError
from noxship_core.files import write_atomic
from noxship_core.git import Git
from noxship_core.processes import Log
from noxship_release import notes, staging
from noxship_release.draft import notes_file
from noxship_release.git import locking
from noxship_release.git.checkout import Checkout
from noxship_release.git.commits import ReleaseCommit
from noxship_release.git.remote import Remote
from noxship_release.git.worktree import RELEASING
from noxship_release.staging import Staged


def resume(project: Project, word: str) -> Staged | None:
    """The tagged release that `word` led to before, if the branch is at it or one commit short of it.

    A release commit that has no tag needs its evidence again. For that, the files are brought up to it.
    """
    checkout = Checkout(project)
    if checkout.branch is None:
        return None
    layout = "--format=%(objectname) %(*objectname) %(refname:strip=2) %(*parent)"
    for line in checkout.git("for-each-ref", layout, "refs/tags").splitlines():
        tag_object, target, name, parents = line.split(" ", 3)
        commit = ReleaseCommit.at(checkout.git, target) if checkout.head in (target, parents) else None
        if commit and commit.answers(word) and name == project.version.tag_of(commit.version):
            return Staged(checkout, commit, tag_object)
    if (head := ReleaseCommit.at(checkout.git, checkout.head)) and head.answers(word):
        checkout.follow(head.id)
    return None


def finish(staged: Staged, log: Log, *, push: bool) -> tuple[Result, str]:
    """Returns what was done, and the command to type next."""
    checkout, branch = staged.checkout, str(staged.checkout.branch)
    remote = Remote.of(checkout.project, branch)
    folder, built = staging.distributions(staged, log)
    moved = _move_refs(staged)
    kept = checkout.follow(staged.commit.id)
    _deliver(checkout, folder, built.files)
    page = _write_notes(staged)
    if moved:
        Git(checkout.git.folder, RELEASING).run("hook", "run", "--ignore-missing", "post-commit")
    if push:
        if remote is None:
            raise UserError("--push", "there is no remote to push to", "Add one with `git remote add`.")
        log.progress(f"pushing {branch} and {staged.tag} to {remote.name}")
        remote.push(branch, staged.commit.id, staged.tag)

    summary = f"{staged.tag} at {staged.commit.id[:9]}: {staging.summary_of(built)}"
    summary += f", pushed to {remote.name}" if remote and push else ""
    result = Result(summary, [*built.warnings, *map(_kept_file, kept)], report=str(page))
    if remote and not push:
        return result, remote.push_command(branch, staged.tag)
    publish = ["uv", "publish", *(f"dist/{name}" for name in built.files)]
    return result, shlex.join(publish if push and built.files else ["git", "show", staged.tag])


def _move_refs(staged: Staged) -> bool:
    """The point of no return. Returns whether the branch moved.

    Git moves both refs or neither, unless it is killed between two renames. The tag goes first because
    it holds the evidence: from the tag alone, the rest can be finished.
    """
    git, head = staged.checkout.git, staged.checkout.head
    tag, branch = f"refs/tags/{staged.tag}", f"refs/heads/{staged.checkout.branch}"
    tagged = git.ask("rev-parse", "--verify", tag) == staged.tag_object
    if tagged and head == staged.commit.id:
        return False
    orders = [] if tagged else [f"create {tag} {staged.tag_object}"]
    orders.append(f"update {branch} {staged.commit.id} {head}")
    command = ("update-ref", "-m", f"noxship: release {staged.commit.version}", "--stdin")
    stdin = "".join(f"{order}\n" for order in orders).encode(errors="surrogateescape")
    locking.write(git, [tag, branch, "HEAD"], *command, stdin=stdin)
    return head != staged.commit.id


def _deliver(checkout: Checkout, folder: Path, names: list[str]) -> None:
    dist = checkout.project.root / "dist"
    ignore = dist / ".gitignore"
    for name in names:
        dist.mkdir(exist_ok=True)
        if not checkout.project.git.ignored([f"dist/{name}"]) and not (
            ignore.exists() and ignore.read_bytes()
        ):
            ignore.write_text("*\n")  # As `uv build` does.
        Path(shutil.copy(folder / name, dist / f".{name}.partial")).replace(dist / name)


def _write_notes(staged: Staged) -> Path:
    project = staged.checkout.project
    path = notes_file(project, staged.commit.version)
    message = project.git.output("cat-file", "tag", staged.tag_object).partition(b"\n\n")[2]
    unsigned = re.split(r"(?m)^-----BEGIN ", message.decode(errors="replace"))[0]
    write_atomic(path, notes.as_markdown(unsigned))
    return path


def _kept_file(path: str) -> Finding:
    message = "was edited while the release finished. Your edit is kept, and lacks the bump"
    fix = f"See `{shlex.join(['git', 'diff', '--', path])}`."
    return Finding(f"kept:{path}", path, message, fix, waivable=False, warning=True)
