"""Puts a made release in place. Each stage first looks whether it is done, so the whole can run again."""

import re
import shlex
import shutil
from pathlib import Path

from noxship_core import Finding, Project, Result, UserError
from noxship_core.files import write_atomic
from noxship_core.git import Git
from noxship_core.processes import Log
from noxship_release import locking, making, notes
from noxship_release.checkout import Checkout
from noxship_release.commits import ReleaseCommit
from noxship_release.draft import notes_file
from noxship_release.making import Made
from noxship_release.remote import Remote
from noxship_release.workshop import RELEASING


def resume(project: Project, word: str) -> Made | None:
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
            return Made(checkout, commit, tag_object)
    if (head := ReleaseCommit.at(checkout.git, checkout.head)) and head.answers(word):
        checkout.follow(head.id)
    return None


def land(made: Made, log: Log, *, push: bool) -> tuple[Result, str]:
    """Returns what was done, and the command to type next."""
    checkout, branch = made.checkout, str(made.checkout.branch)
    remote = Remote.of(checkout.project, branch)
    folder, built = making.distributions(made, log)
    moved = _move_refs(made)
    kept = checkout.follow(made.commit.id)
    _deliver(checkout, folder, built.files)
    page = _write_notes(made)
    if moved:
        Git(checkout.git.folder, RELEASING).run("hook", "run", "--ignore-missing", "post-commit")
    if push:
        if remote is None:
            raise UserError("--push", "there is no remote to push to", "Add one with `git remote add`.")
        log.progress(f"pushing {branch} and {made.tag} to {remote.name}")
        remote.push(branch, made.commit.id, made.tag)

    summary = f"{made.tag} at {made.commit.id[:9]}: {making.summary_of(built)}"
    summary += f", pushed to {remote.name}" if remote and push else ""
    result = Result(summary, [*built.warnings, *map(_kept_file, kept)], report=str(page))
    if remote and not push:
        return result, remote.push_command(branch, made.tag)
    publish = ["uv", "publish", *(f"dist/{name}" for name in built.files)]
    return result, shlex.join(publish if push and built.files else ["git", "show", made.tag])


def _move_refs(made: Made) -> bool:
    """The point of no return. Returns whether the branch moved.

    Git moves both refs or neither, unless it is killed between two renames. The tag goes first because
    it holds the evidence: from the tag alone, the rest can be finished.
    """
    git, head = made.checkout.git, made.checkout.head
    tag, branch = f"refs/tags/{made.tag}", f"refs/heads/{made.checkout.branch}"
    tagged = git.ask("rev-parse", "--verify", tag) == made.tag_object
    if tagged and head == made.commit.id:
        return False
    orders = [] if tagged else [f"create {tag} {made.tag_object}"]
    orders.append(f"update {branch} {made.commit.id} {head}")
    command = ("update-ref", "-m", f"noxship: release {made.commit.version}", "--stdin")
    stdin = "".join(f"{order}\n" for order in orders).encode(errors="surrogateescape")
    locking.write(git, [tag, branch, "HEAD"], *command, stdin=stdin)
    return head != made.commit.id


def _deliver(checkout: Checkout, folder: Path, names: list[str]) -> None:
    dist = checkout.project.root / "dist"
    for name in names:
        dist.mkdir(exist_ok=True)
        if not checkout.project.git.ignored([f"dist/{name}"]) and not _has_content(dist / ".gitignore"):
            (dist / ".gitignore").write_text("*\n")  # As `uv build` does.
        Path(shutil.copy(folder / name, dist / f".{name}.partial")).replace(dist / name)


def _has_content(file: Path) -> bool:
    return file.exists() and file.stat().st_size > 0


def _write_notes(made: Made) -> Path:
    project = made.checkout.project
    path = notes_file(project, made.commit.version)
    message = project.git.output("cat-file", "tag", made.tag_object).partition(b"\n\n")[2]
    unsigned = re.split(r"(?m)^-----BEGIN ", message.decode(errors="replace"))[0]
    write_atomic(path, notes.as_markdown(unsigned))
    return path


def _kept_file(path: str) -> Finding:
    message = "was edited while the release landed. Your edit is kept, and lacks the bump"
    mend = f"See `{shlex.join(['git', 'diff', '--', path])}`."
    return Finding(f"kept:{path}", path, message, mend, waivable=False, warning=True)
