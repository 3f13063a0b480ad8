"""The git program."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from noxship_core.errors import UserError
from noxship_core.processes import inherited


class Git:
    """Runs git in `folder`. It keeps the terminal, since credentials and signing may prompt there."""

    def __init__(self, folder: Path, variables: Mapping[str, str] | None = None) -> None:
        self.folder = folder
        self.variables = dict(variables or {})

    def __call__(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        """The output as text, without its last newline."""
        return os.fsdecode(self.output(*arguments, stdin=stdin)).removesuffix("\n")

    def ask(self, *arguments: str | Path) -> str | None:
        """Like a call, but a failure is an answer: None."""
        done = self.run(*arguments)
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def paths(self, *arguments: str | Path) -> list[str]:
        """The entries of a command that is given `-z`."""
        return os.fsdecode(self.output(*arguments)).split("\0")[:-1]

    def ignored(self, paths: Iterable[str]) -> list[str]:
        """Those of the paths that git ignores."""
        done = self.run("check-ignore", "-z", "--stdin", stdin=nul_separated(paths))
        return os.fsdecode(done.stdout).split("\0")[:-1]

    @contextmanager
    def holding(self, tree: str) -> Iterator["Git"]:
        """A git whose index is a throwaway one that holds `tree`."""
        from tempfile import TemporaryDirectory

        with TemporaryDirectory(prefix="noxship-") as folder:
            git = Git(self.folder, self.variables | {"GIT_INDEX_FILE": f"{folder}/index"})
            git("read-tree", tree)
            yield git

    def output(self, *arguments: str | Path, stdin: bytes = b"") -> bytes:
        done = self.run(*arguments, stdin=stdin)
        if done.returncode:
            said = (done.stderr or done.stdout).decode(errors="replace").strip()
            verb = next((word for word in map(str, arguments) if word.replace("-", "").isalpha()), "")
            raise UserError(self.folder, f"`git {verb}` failed", "Mend what git reports.", said)
        return done.stdout

    def run(self, *arguments: str | Path, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        """The finished process, whatever its status."""
        env = inherited() | {"LANGUAGE": "en"} | self.variables
        try:
            return subprocess.run(
                ["git", "-C", self.folder, *arguments], input=stdin, capture_output=True, env=env
            )
        except FileNotFoundError:
            raise UserError("git", "not found on PATH", "Install git 2.39 or later.") from None


def nul_separated(entries: Iterable[str]) -> bytes:
    """The input of a command that is given `-z`."""
    return os.fsencode("".join(f"{entry}\0" for entry in entries))
