"""What several steps must agree on about releases: their tags, their commits, and the frozen folder."""

import re

from msgspec import field

from noxship_core.config import Table
from noxship_core.git import Git

RELEASE_TRAILER = "Noxship-Release"
"""The trailer that marks a release commit. Its value is the version."""


class VersionConfig(Table):
    """`[tool.noxship.version]`"""

    files: tuple[str, ...] = ()
    tag: str = "v{version}"

    def __post_init__(self) -> None:
        if self.tag.count("{version}") != 1:
            raise ValueError("`tag` must hold {version} once")

    def tag_of(self, version: object) -> str:
        return self.tag.replace("{version}", str(version))

    def version_of(self, tag: str) -> str | None:
        before, after = map(re.escape, self.tag.split("{version}"))
        match = re.fullmatch(rf"{before}(\d[\w.+!-]*){after}", tag)
        return match[1] if match else None

    def last_tag(self, git: Git, commit: str = "HEAD", *, final: bool = False) -> str | None:
        """The release tag nearest to `commit` in its history."""
        candidates = [f"--exclude={self.tag_of('*[0-9]rc[0-9]*')}"] * final
        return git.ask(
            "describe", "--tags", "--abbrev=0", "--match", self.tag_of("[0-9]*"), *candidates, commit
        )


class FreezeConfig(Table):
    """`[tool.noxship.freeze]`"""

    source: str = field(name="from")
    to: str
