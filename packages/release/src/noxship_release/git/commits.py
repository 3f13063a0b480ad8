"""The release commit and its tag as git objects: made with no ref moved, and recognised by a trailer."""

from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct
from packaging.version import Version

from noxship_core import UserError
from noxship_core.git import Git
from noxship_core.versions import RELEASE_TRAILER
from noxship_release.git.locking import git_path
from noxship_release.numbering import next_version, parse

PREVIOUS_TRAILER = "Noxship-Previous"
NO_HOOKS = ("-c", "core.hooksPath=/dev/null")


class ReleaseCommit(Struct, frozen=True):
    id: str
    previous: Version
    version: Version

    @classmethod
    def at(cls, git: Git, revision: str) -> "ReleaseCommit | None":
        trailers = (f"%(trailers:key={key},valueonly)" for key in (PREVIOUS_TRAILER, RELEASE_TRAILER))
        layout = f"--format=%H {' '.join(trailers)}"
        words = (git.ask("log", "-1", "--no-show-signature", layout, revision, "--") or "").split()
        versions = [version for word in words[1:] if (version := parse(word))]
        return cls(words[0], *versions) if len(versions) == 2 else None

    def answers(self, word: str) -> bool:
        """Whether this is the release that `word` asked for."""
        return next_version(self.previous, word) == self.version


def with_trailers(git: Git, message: bytes, previous: Version, version: Version) -> bytes:
    trailers = (f"--trailer={PREVIOUS_TRAILER}: {previous}", f"--trailer={RELEASE_TRAILER}: {version}")
    options = ("--no-divider", "--if-exists=doNothing", "--if-missing=add")
    return git.output("interpret-trailers", *options, *trailers, stdin=message.strip() + b"\n")


def commit(git: Git, tree: str, parent: str, message: bytes) -> str:
    """By the user, and signed if they sign their commits."""
    signed = git.ask("config", "--type=bool", "commit.gpgSign") == "true"
    return _create("the release commit", git, message, "commit-tree", *["-S"] * signed, "-p", parent, tree)


def trial_commit(git: Git, tree: str, parent: str, message: bytes) -> str:
    """One that needs no identity and no key."""
    nobody = {f"GIT_{role}_{key}": "noxship" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    return Git(git.folder, nobody)("commit-tree", "--no-gpg-sign", "-p", parent, tree, stdin=message)


def tag(git: Git, name: str, commit: str, message: str) -> str:
    """An annotated tag's object, signed if the user signs their tags.

    Only `git tag` can sign one, and it writes a ref. So it runs in a throwaway repository that has the
    user's objects and settings.
    """
    settings = git.ask("config", "-z", "--get-regexp", r"^(user|committer|gpg|tag)\.") or ""
    options = [word for entry in settings.split("\0")[:-1] for word in ("-c", entry.replace("\n", "=", 1))]
    with TemporaryDirectory(prefix="noxship-") as folder:
        hashing = f"--object-format={git('rev-parse', '--show-object-format')}"
        Git(Path(folder))(*NO_HOOKS, "init", "--quiet", "--bare", "--template=", hashing)
        aside = Git(git.folder, {"GIT_DIR": folder, "GIT_OBJECT_DIRECTORY": str(git_path(git, "objects"))})
        arguments = ("tag", "--cleanup=verbatim", "--file=-", "--", name, commit)
        _create(name, aside, message.encode(errors="replace"), *options, *NO_HOOKS, *arguments)
        return aside("rev-parse", f"refs/tags/{name}")


def _create(what: str, git: Git, message: bytes, *arguments: str) -> str:
    try:
        return git(*arguments, stdin=message)
    except UserError as error:
        fix = "Nothing was released. Check your identity and signing key, and run the same command again."
        raise UserError(what, "git could not make it", fix, error.detail) from None
