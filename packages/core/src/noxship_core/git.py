"""The git program."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

from msgspec import Struct

from noxship_core.errors import UserError
from noxship_core.processes import inherited, run

FILE, EXECUTABLE, LINK, SUBMODULE = "100644", "100755", "120000", "160000"

PATIENCE_SECONDS = 4
"""How long a remote has to answer a question that nobody is watching."""

_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}


class Blob(Struct, frozen=True):
    """What a tree holds at a path."""

    mode: str
    id: str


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

    def files(self, tree: str, *paths: str) -> dict[str, Blob]:
        """What a tree holds within this folder, or at these paths."""
        entries = (entry.partition("\t") for entry in self.paths("ls-tree", "-r", "-z", tree, "--", *paths))
        return {path: Blob(*head.split()[::2]) for head, _, path in entries}

    def contents(self, blobs: Sequence[Blob | None]) -> list[bytes]:
        """Read by one process. Empty for a submodule and for None."""
        ids = [blob.id if blob and blob.mode != SUBMODULE else "" for blob in blobs]
        wanted = "".join(f"{each}\n" for each in ids if each).encode()
        stream = BytesIO(self.output("cat-file", "--batch=%(objectsize)", "--buffer", stdin=wanted))
        return [stream.read(int(stream.readline()) + 1)[:-1] if each else b"" for each in ids]

    def blob(self, content: bytes, mode: str = FILE) -> Blob:
        """Store `content` byte for byte."""
        return Blob(mode, self("hash-object", "-w", "--stdin", stdin=content))

    def with_files(self, tree: str, files: Mapping[str, Blob | None]) -> str:
        """The tree of this id with these paths, from its top, replaced or, for None, removed."""
        gone = Blob("0", "0" * len(tree))
        lines = (f"{(blob or gone).mode} {(blob or gone).id}\t{path}" for path, blob in files.items())
        with self.holding(tree) as git:
            git("update-index", "-z", "--index-info", stdin=nul_separated(lines))
            return git("write-tree")

    @contextmanager
    def holding(self, tree: str | None, work_tree: Path | None = None) -> Iterator["Git"]:
        """A git with a temporary index that holds `tree` or nothing, and optionally another work tree."""
        from tempfile import TemporaryDirectory

        with TemporaryDirectory(prefix="noxship-") as folder:
            git = Git(work_tree or self.folder, self.variables | {"GIT_INDEX_FILE": f"{folder}/index"})
            git.variables |= {"GIT_WORK_TREE": "."} if work_tree else {}
            git("read-tree", tree or "--empty")
            yield git

    def output(self, *arguments: str | Path, stdin: bytes = b"") -> bytes:
        done = self.run(*arguments, stdin=stdin)
        if done.returncode:
            said = (done.stderr or done.stdout).decode(errors="replace").strip()
            verb = next((word for word in map(str, arguments) if word.replace("-", "").isalpha()), "")
            raise UserError(self.folder, f"`git {verb}` failed", "Fix what git reports.", said)
        return done.stdout

    def run(self, *arguments: str | Path, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        """The finished process, whatever its status."""
        if not shutil.which("git"):
            raise UserError("git", "not found on PATH", "Install git 2.39 or later.")
        return run(["git", "-C", self.folder, *arguments], stdin=stdin, env=self._env(), may_prompt=True)

    def unattended(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        """As `run`, for a question to a remote: with no terminal for ssh to ask on, and little time."""
        command = ["git", *arguments]
        try:
            return run(command, cwd=self.folder, env=self._env() | _NO_PROMPTS, timeout=PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, 1, b"", b"no answer in %d s" % PATIENCE_SECONDS)

    def _env(self) -> dict[str, str]:
        return inherited() | {"LANGUAGE": "en"} | self.variables


def nul_separated(entries: Iterable[str]) -> bytes:
    """The input of a command that is given `-z`."""
    return os.fsencode("".join(f"{entry}\0" for entry in entries))
