"""The remote: what it has, and the one push that publishes a release."""

import os
import shlex

from noxship_core import Project, UserError
from noxship_core.errors import suggest
from noxship_release.config import ReleaseConfig


class Remote:
    def __init__(self, project: Project, name: str) -> None:
        self._git, self.name = project.git, name

    @classmethod
    def of(cls, project: Project, branch: str | None) -> "Remote | None":
        names, chosen = project.git("remote").splitlines(), ReleaseConfig.of(project).remote
        if chosen is not None and chosen not in names:
            place = project.place("release.remote")
            raise UserError(place, f"there is no remote `{chosen}`", suggest(chosen, names))
        tracked = branch and project.git.ask("config", f"branch.{branch}.remote")
        preferred = (chosen, tracked, "origin", names[0] if len(names) == 1 else None)
        return next((cls(project, name) for name in preferred if name and name in names), None)

    def refs(self, names: list[str], *, may_prompt: bool) -> dict[str, str]:
        """What those of the refs that exist there point to. It fetches nothing."""
        arguments = ("ls-remote", "--", self.name, *names)
        done = self._git.run(*arguments) if may_prompt else self._git.unattended(*arguments)
        if done.returncode:
            said = done.stderr.decode(errors="replace")
            fix = "Check the network and your credentials."
            raise UserError(self.name, "cannot be reached, so its branch and tags are unknown", fix, said)
        return {name: id for id, name in map(str.split, os.fsdecode(done.stdout).splitlines())}

    def push_command(self, branch: str, tag: str) -> str:
        return shlex.join(["git", "push", "--atomic", self.name, branch, tag])

    def push(self, branch: str, commit: str, tag: str) -> None:
        """Branch and tag arrive together or not at all, and nothing is ever forced."""
        refs = (f"{commit}:refs/heads/{branch}", f"refs/tags/{tag}")
        done = self._git.run("push", "--atomic", "--no-follow-tags", "--", self.name, *refs)
        if not done.returncode:
            return
        said = (done.stdout + done.stderr).decode(errors="replace").splitlines()
        detail = "\n".join(line for line in said if not line.startswith("hint:"))
        if fix := self._recovery(branch, commit, tag):
            raise UserError(self.name, f"did not take {tag}, which is complete here", fix, detail)

    def _recovery(self, branch: str, commit: str, tag: str) -> str | None:
        """After a failed push. None if the remote has the release already, and has gone on from it."""
        head, label = f"refs/heads/{branch}", f"refs/tags/{tag}"
        try:
            there = self.refs([head, label], may_prompt=False)
        except UserError:
            there = {}
        drop = f"git tag -d {shlex.quote(tag)} && git reset --keep {commit[:12]}^"
        moved = head in there and self._git.ask("merge-base", "--is-ancestor", there[head], commit) is None
        if label in there and there[label] != self._git("rev-parse", label):
            return f"It has another {tag}. Drop yours, which is unpublished, then pull:\n  {drop}"
        if moved and label in there:
            return None
        if moved:
            pull = shlex.join(["git", "pull", "--no-rebase", self.name, branch])
            return (
                f"Its {branch} has moved. To publish {tag} as it was verified, merge:\n"
                f"  {pull} && {self.push_command(branch, tag)}\n"
                f"To release the new commits too, drop {tag}, which is unpublished, then pull:\n  {drop}"
            )
        return "Fix what git reports, and run the same command again: it only pushes."
