"""Everything that stands in a release's way and can be known before a step runs."""

import os
import shlex
from collections.abc import Iterable, Iterator
from functools import partial

from noxship_core import Finding, UserError
from noxship_core.wording import listing
from noxship_release.draft import Draft, notes_file
from noxship_release.git.commits import ReleaseCommit
from noxship_release.git.remote import Remote

_problem = partial(Finding, waivable=False)


def problems(draft: Draft, inputs: Iterable[str], *, push: bool, may_prompt: bool) -> list[Finding]:
    """`inputs` are the files, folders and globs that the steps read."""
    return [
        *_checkout(draft),
        *_ignored_files(draft, inputs),
        *_notes(draft),
        *draft.problems,
        *_versions(draft),
        *_tag(draft),
        *_remote(draft, push=push, may_prompt=may_prompt),
        *_identity(draft),
    ]


def _checkout(draft: Draft) -> Iterator[Finding]:
    checkout, git = draft.checkout, draft.checkout.git
    head = ReleaseCommit.at(git, checkout.head)
    if head and not draft.untagged and (not draft.is_tagged(head) or checkout.lagging(head.id)):
        fix = f"Finish it with `{draft.project.command('release', str(head.version))}`."
        yield _problem("unfinished", "HEAD", f"the release of {head.version} is not finished", fix)
    elif paths := draft.uncommitted:
        fix = "Commit, stash or ignore them. Files marked assume-unchanged or skip-worktree count too."
        yield _problem("dirty", "the checkout", "has changes that are not committed", fix, listing(paths))
    if checkout.branch is None:
        yield _problem("detached", "HEAD", "is not on a branch", "Run `git switch BRANCH`.")
    if git("rev-parse", "--is-shallow-repository") == "true":
        message = "is shallow, so the last release and the notes may be wrong"
        yield _problem("shallow", "the clone", message, "Run `git fetch --unshallow --tags`.", warning=True)


def _ignored_files(draft: Draft, inputs: Iterable[str]) -> Iterator[Finding]:
    """Git, and so a receipt, is blind to these."""
    root, ignored = draft.project.root, draft.project.git.ignored
    named = {pattern for pattern in inputs if "**" not in pattern} - {".", "uv.lock"}
    files = {os.path.relpath(f, root) for pattern in named for f in root.glob(pattern) if f.is_file()}
    for path in ignored(sorted(files)):
        message = "is read by a step, but git ignores it, so the release would lack it"
        yield _problem(f"ignored-input:{path}", path, message, "Commit it with `git add -f`, or delete it.")
    for path in sorted(draft.added.keys() - draft.base.entries.keys()):
        if os.path.lexists(root / path):
            message = "is a file that git ignores, where the release would write one"
            yield _problem(f"in-the-way:{path}", path, message, "Move it away.")


def _notes(draft: Draft) -> Iterator[Finding]:
    project, file = draft.project, notes_file(draft.project, draft.version)
    hidden = any(file.is_relative_to(folder) for folder in (project.state, project.root / "dist"))
    seen = file.is_relative_to(project.root) and not hidden and not draft.project.git.ignored([str(file)])
    if seen or file.is_dir():
        fix = "Name a file that git ignores. For a tracked file of changes, set `changelog`."
        yield _problem("notes", project.place("release.notes"), f"the notes cannot go to {file}", fix)


def _versions(draft: Draft) -> Iterator[Finding]:
    if len({version for _, version in draft.written}) > 1:
        detail = "\n".join(f"{path}: {version}" for path, version in draft.written)
        fix = "Give them one version: all packages move together."
        yield _problem("versions-disagree", "the version files", "disagree", fix, detail)
    floor = max(filter(None, [draft.previous, None if draft.untagged else draft.released]))
    if draft.version <= floor:
        source = "the current version" if floor == draft.previous else f"the version of {draft.last_tag}"
        fix = f"Name a version above {floor}."
        yield _problem("not-higher", str(draft.version), f"is not above {floor}, {source}", fix)


def _tag(draft: Draft) -> Iterator[Finding]:
    if draft.checkout.git.ask("check-ref-format", f"refs/tags/{draft.tag}") is None or draft.tag[0] == "-":
        place = draft.project.place("version.tag")
        yield _problem("tag-name", place, f"git allows no tag named `{draft.tag}`", "Change the pattern.")
    elif commit := draft.commit_of(draft.tag):
        fix = f"Name another version or, if it was never published, run `git tag -d {draft.tag}`."
        yield _problem("tag-exists", draft.tag, f"exists already, at {commit[:9]}", fix)


def _remote(draft: Draft, *, push: bool, may_prompt: bool) -> Iterator[Finding]:
    git, branch = draft.checkout.git, draft.checkout.branch
    head, tag, last = f"refs/heads/{branch}", f"refs/tags/{draft.tag}", f"refs/tags/{draft.last_tag}"
    try:
        remote = Remote.of(draft.project, branch)
    except UserError as error:
        yield Finding.of("no-remote", error)
        return
    if remote is None:
        if push:
            fix = "Add one with `git remote add`, or choose one with `remote` in [tool.noxship.release]."
            yield _problem("no-remote", "--push", "there is no remote to push to", fix)
        return
    try:
        there = remote.refs([head, tag, last], may_prompt=may_prompt)
    except UserError as error:
        yield Finding.of("unreachable", error, warning=not push)
        return
    if tag in there and not draft.commit_of(draft.tag):
        fix = f"Run `git fetch --tags {shlex.quote(remote.name)}`, and name another version."
        yield _problem("remote-tag", draft.tag, f"exists already on {remote.name}", fix)
    if branch and head in there and git.ask("merge-base", "--is-ancestor", there[head], "HEAD") is None:
        fix = f"Run `{shlex.join(['git', 'pull', remote.name, branch])}`."
        yield _problem("behind", branch, f"is behind {remote.name}", fix)
    # After a rejected push and a merge, the same command would otherwise start a second release.
    if push and branch and draft.last_tag and last not in there and not draft.untagged:
        fix = f"Publish it first: `{remote.push_command(branch, draft.last_tag)}`."
        if ReleaseCommit.at(git, last):
            yield _problem("unpushed", draft.last_tag, f"was never pushed to {remote.name}", fix)


def _identity(draft: Draft) -> Iterator[Finding]:
    roles = ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT")
    if not all(draft.checkout.git.ask("-c", "user.useConfigOnly=true", "var", role) for role in roles):
        fix = "Run `git config user.name NAME` and `git config user.email ADDRESS`."
        yield _problem("no-identity", "git", "does not know who you are", fix)
