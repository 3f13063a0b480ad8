"""The commit that the working tree is compared with."""

from typing import NamedTuple

from noxship_core import Project, UserError
from noxship_core.versions import RELEASE_TRAILER


class Baseline(NamedTuple):
    name: str
    commit: str


def last_release(project: Project) -> Baseline | None:
    """The last final release; in a clone that was made without tags, the nearest release commit."""
    git = project.git
    if release := project.releases.last(project.lines[0], final=True):
        return Baseline(release.tag, release.base)
    commit = git.ask("rev-list", "-1", f"--grep=^{RELEASE_TRAILER}: ", "HEAD", "--")
    return Baseline(commit[:9], commit) if commit else None


def choose_baseline(project: Project, since: str | None) -> Baseline | None:
    """What `--since` names, or else the last release. None if there has been none."""
    if since is not None:
        commit = project.git.ask("rev-parse", "--verify", "--end-of-options", f"{since}^{{commit}}")
        if not commit:
            raise UserError(f"--since {since}", "names no commit in this clone", "Correct it, or fetch it.")
        return Baseline(since, commit)
    release = last_release(project)
    if release is None and _may_hide_a_release(project):
        fix = "Run `git fetch --unshallow --tags`. In GitHub Actions, check out with `fetch-depth: 0`."
        raise UserError("guard", "this clone is shallow, and the last release is not in it", fix)
    return release


def _may_hide_a_release(project: Project) -> bool:
    """Only the remote can tell whether a shallow clone lacks a release or there has been none."""
    if project.git("rev-parse", "--is-shallow-repository") != "true":
        return False
    remotes, pattern = project.git("remote").split(), f"refs/tags/{project.lines[0].tag_of('[0-9]*')}"
    answers = (project.git.unattended("ls-remote", "--tags", "--", remote, pattern) for remote in remotes)
    return not remotes or any(answer.returncode or answer.stdout for answer in answers)
