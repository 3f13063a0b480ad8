"""`tag -- minor --push` is killed at every boundary, and the same command must finish the same release.

The release runs in a forked process. An audit hook there sees each process that it starts and each file
that it renames, and sends SIGKILL before the chosen one. Git's hooks do the same from inside git.
"""

import multiprocessing
import os
import shutil
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import noxship_release.transaction  # noqa: F401 (once here, and not in every fork)
from noxship.context import Context
from noxship.registration import parser_of
from noxship.sessions.release import SESSIONS
from noxship_core import Project
from noxship_core.git import Git

FORK = multiprocessing.get_context("fork")
WORDS = ["minor", "--push", *(f"--skip={kind}=not the subject" for kind in ("guard", "env", "test"))]

# Git commands that write nothing outside a throwaway index, or only objects that no ref points to.
HARMLESS = {
    *("rev-parse", "diff", "ls-files", "ls-tree", "cat-file", "log", "describe", "config", "branch", "var"),
    *("remote", "ls-remote", "merge-base", "for-each-ref", "check-ignore", "check-ref-format", "rev-list"),
    *("list", "interpret-trailers", "hash-object", "read-tree", "update-index", "write-tree", "init"),
}

KILL = 'rm "$0"; kill -9 0'
LOCKED = 'test "$1" = prepared && grep -q refs/tags/ || exit 0'
INSIDE_GIT = {
    "in a commit hook": ("work/.git/hooks/pre-commit", 'rm "$0"; kill -9 -"$RELEASE_GROUP" 0'),
    "with the refs locked": ("work/.git/hooks/reference-transaction", f"{LOCKED}; {KILL}"),
    # Git cannot be stopped between its two renames, so the hook does one of them for it.
    **{
        f"with only {ref} moved": (
            "work/.git/hooks/reference-transaction",
            f"{LOCKED}; mv .git/refs/{ref}.lock .git/refs/{ref}; {KILL}",
        )
        for ref in ("tags/v0.2.0", "heads/main")
    },
    "with the index locked": (
        "work/.git/hooks/post-index-change",
        f'test -z "$GIT_INDEX_FILE" -a -d .git && git describe || exit 0; touch .git/index.lock; {KILL}',
    ),
    "before the remote accepts": ("origin.git/hooks/pre-receive", KILL),
    "after the remote accepts": ("origin.git/hooks/post-receive", KILL),
}


def boundary(event, arguments, work):
    """A name for the event, if the world may differ on its two sides."""
    if event == "subprocess.Popen":
        words = [Path(word).name for word in map(str, arguments[1])]
        return None if HARMLESS.intersection(words) else " ".join(words)
    if event in ("os.rename", "os.remove") and str(path := arguments[event == "os.rename"]).startswith(work):
        return None if str(path).endswith(".partial") else f"{event} {Path(path).name}"
    return None


def tag(folder, stop_at=None):
    """Returns the exit status, and the boundaries that were reached."""
    trace = folder / "trace"

    def run():
        os.setsid()
        os.environ.update(RELEASE_GROUP=str(os.getpid()), NOXSHIP_CACHE=str(folder / "cache"))
        seen, context = [], Context(Project(folder / "work"))

        def watch(event, arguments):
            if name := boundary(event, arguments, str(context.project.root)):
                seen.append(name)
                trace.write_text("\n".join(seen))
                if len(seen) - 1 == stop_at:
                    os.killpg(0, signal.SIGKILL)

        sys.addaudithook(watch)
        SESSIONS[1].run(context, parser_of(SESSIONS[1], context.project).parse_args(WORDS))

    process = FORK.Process(target=run)
    process.start()
    process.join()
    return process.exitcode, trace.read_text().splitlines()


def kill_and_finish(start, folder, point):
    """Returns how far the killed release had come."""
    shutil.copytree(start, folder)
    work, origin = Git(folder / "work"), Git(folder / "origin.git")
    parent = work("rev-parse", "HEAD")
    if point in INSIDE_GIT:
        path, script = INSIDE_GIT[point]
        (folder / path).write_text(f"#!/bin/sh\n{script}\n")
        (folder / path).chmod(0o755)
    assert tag(folder, point)[0] == -signal.SIGKILL, point

    release = work.ask("rev-parse", "v0.2.0^{}") or work("rev-parse", "HEAD")
    if release == parent:
        assert work("status", "--porcelain") == "", point
        assert not (folder / "work/dist").exists(), point
    published = origin("rev-parse", "main"), origin.ask("rev-parse", "v0.2.0^{}")
    assert published in [(parent, None), (release, release)], point

    assert tag(folder)[0] == 0, point
    head = work("rev-parse", "HEAD")
    assert release in (parent, head), point
    for git in (work, origin):
        assert git("rev-parse", "main^", "main", "v0.2.0^{}").split() == [parent, head, head], point
        assert git("tag") == "v0.2.0", point
    assert work("status", "--porcelain") == "", point
    assert len(work("worktree", "list").splitlines()) == 1, point
    assert len(list((folder / "work/dist").glob("*low-0.2.0*"))) == 2, point
    assert (folder / "work/.nox/noxship/notes/0.2.0.md").exists(), point
    return "unchanged" if release == parent else "published" if published[1] else "unfinished"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_killed_release_is_unchanged_or_finished_by_the_same_command(make_repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "files")  # Two of the hooks rename a ref's file.
    repo = make_repo("start/work")
    repo.write({
        "pyproject.toml": '[tool.noxship.freeze]\nfrom = "patches/latest"\nto = "patches/old"\n',
        "noxfile.py": "import noxship\n\nnoxship.register()\n",
        ".gitignore": "__pycache__\n",
        "patches/latest/new.txt": "new",
        "patches/old/gone.txt": "gone",
    })  # fmt: skip
    repo.workspace(low=[]).nox("-s", "lock")
    repo.commit()
    repo.git("clone", "--bare", ".", "../origin.git")
    repo.git("remote", "add", "origin", "../origin.git")

    status, boundaries = tag(Path(shutil.copytree(tmp_path / "start", tmp_path / "whole")))
    assert status == 0
    points = [*range(len(boundaries)), *INSIDE_GIT]
    folders = [tmp_path / f"killed-{number}" for number in range(len(points))]
    with ProcessPoolExecutor(2, FORK) as pool:
        states = list(pool.map(kill_and_finish, [tmp_path / "start"] * len(points), folders, points))
    for name, state in zip([*boundaries, *INSIDE_GIT], states, strict=True):
        print(f"{state:<11}{name}")
    assert set(states) == {"unchanged", "unfinished", "published"}
