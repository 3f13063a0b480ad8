"""A patch's header as a commit message, and back."""

import re
from email import message_from_string, policy
from pathlib import PurePosixPath

from noxship_patches.diffs.model import Patch, printable

_MAIL = re.compile(r"From[ :](?:.+\n)+?(?=Subject: )")
_DIFFSTAT = re.compile(r"(?m)^---\n(?: .*\n)+\n?\Z")


def message_of(patch: Patch) -> str:
    text = printable(patch.header).replace("\0", "")
    if _MAIL.match(text):
        head, _, body = text.partition("\n\n")
        subject = message_from_string(head, policy=policy.default)["Subject"]
        subject = re.sub(r"^\[PATCH[^]]*\] *", "", subject)
        text = f"{subject}\n\n{re.split(r'(?m)^---$', body)[0]}"
    return text.strip() or PurePosixPath(patch.path).stem


def describes(patch: Patch, message: str) -> bool:
    """Git tidies the whitespace of a message whenever its commit is amended."""
    return message_of(patch).split() == message.split()


def header_for(patch: Patch | None, message: str, diffstat: str) -> str:
    """The patch's own header, unless the commit was given another message. A mail stays a mail."""
    if patch and describes(patch, message):
        return _DIFFSTAT.sub(lambda _: f"---\n{diffstat}\n\n", patch.header)
    if patch and (envelope := _MAIL.match(patch.header)):
        subject, _, body = message.partition("\n")
        return f"{envelope[0]}Subject: [PATCH] {subject}\n\n{body.strip()}\n---\n{diffstat}\n\n"
    return f"{message}\n\n"
