"""What a tag says: the changes since the last release, and the evidence. The Markdown is made from it."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from noxship_core import Project, Receipt
from noxship_core.errors import redact
from noxship_core.files import encode_like
from noxship_core.markup import markdown
from noxship_core.versions import RELEASE_TRAILER
from noxship_release.git.trees import Tree

Sections = Mapping[str, Sequence[str]]
"""Items by heading. An item that starts with a tab belongs to the one before it."""

_GROUPS = {
    "Breaking changes": r"\w+(\(.*?\))?!:|\W*breaking\b",
    "Features": r"(feat|feature|add|adds|added|support|implement|introduce)\b",
    "Fixes": r"(fix|fixes|fixed|bugfix|hotfix|bug|revert)\b",
    "Performance": r"(perf|speed|optimi[sz]e)\b",
    "Documentation": r"(docs?|document|documentation|readme)\b",
    "Other changes": "",
}


class Evidence(Struct, frozen=True):
    receipts: Sequence[Receipt]
    skips: Mapping[str, str]
    """Reasons, by step."""


def changes(project: Project, commit: str, *, final: bool) -> Sections:
    """The commits since the last release. A final release also takes in those of its candidates."""
    last = project.version.last_tag(project.git, commit, final=final)
    log = ("log", "-z", "--no-merges", "--no-show-signature", "--encoding=UTF-8", "--abbrev=9", "--reverse")
    layout = f"--format=%s (%h)%n%(trailers:key={RELEASE_TRAILER})"
    groups: dict[str, list[str]] = {heading: [] for heading in _GROUPS}
    output = project.git.output(*log, layout, commit, *([f"^refs/tags/{last}"] if last else []), "--")
    for entry in output.decode(errors="replace").split("\0")[:-1]:
        subject, _, trailer = entry.partition("\n")
        if not trailer.strip():
            groups[_group(subject)].append(subject)
    return groups


def evidence(project: Project, tree: Tree, given: Evidence) -> Sections:
    locks = [path for path in tree.entries if path.startswith("locks/") or path == "uv.lock"]
    return {
        "Steps": [line for receipt in given.receipts for line in _step(receipt)],
        "Skipped steps": [f"{name}: {reason}" for name, reason in given.skips.items()],
        "Waivers": list(_waivers(project, given.receipts)),
        "Locks": [f"{path}: sha256 {hashlib.sha256(tree.read(path)).hexdigest()}" for path in locks],
    }


def as_text(title: str, sections: Sections) -> str:
    """Every item is one line behind a dash, so that nobody's words can pass for a heading."""

    def line(item: str) -> str:
        plain = re.sub(r"[\s\x00-\x1f\x7f]+", " ", redact(item)).strip()
        return f"  - {plain}" if item.startswith("\t") else f"- {plain}"

    blocks = ("\n".join([heading, *map(line, items)]) for heading, items in sections.items() if items)
    return "\n\n".join([title, *blocks]) + "\n"


def as_markdown(text: str, level: int = 1) -> str:
    title, *lines = text.splitlines()

    def convert(line: str) -> str:
        if item := re.fullmatch("( *- )(.*)", line):
            return item[1] + markdown(item[2])
        return line and f"{'#' * (level + 1)} {markdown(line)}\n"

    return "\n".join([f"{'#' * level} {markdown(title)}", *map(convert, lines)]) + "\n"


def changelog(content: bytes, title: str, sections: Sections) -> bytes:
    """A changelog with a new section above the last release's, in the file's own line ends."""
    section = as_markdown(as_text(title, sections), level=2)
    if latest := re.search(rb"(?im)(?:^|(?<=\A\xef\xbb\xbf))## (?!\W*unreleased)", content):
        return content[: latest.start()] + encode_like(f"{section}\n", content) + content[latest.start() :]
    return (content.rstrip(b"\r\n") or b"# Changelog") + encode_like(f"\n\n{section}", content)


def _group(subject: str) -> str:
    """By a Conventional Commits type, a label in brackets, or the first word after a label or an area."""
    starts = [subject, subject.lstrip("["), re.sub(r"^(\[.*?\]\s*)+|^[\w./-]+: ", "", subject)]
    return next(name for name, word in _GROUPS.items() if any(re.match(word, s, re.I) for s in starts))


def _step(receipt: Receipt) -> Iterator[str]:
    result, where = receipt.result, f" on {receipt.device}" if receipt.device else ""
    yield f"{receipt.step}: passed{where}: {result.summary}"
    counts = {name: number for name, number in result.counts.items() if number}
    if not all(f"{number} {name}" in result.summary for name, number in counts.items()):
        yield "\t" + ", ".join(f"{name}: {number}" for name, number in counts.items())
    yield from (f"\t{name}: {fact}" for name, fact in result.evidence.items())


def _waivers(project: Project, receipts: Sequence[Receipt]) -> Iterator[str]:
    found = {finding.id: finding for receipt in receipts for finding in receipt.result.findings}
    for id, reason in project.waivers.items():
        yield f"{id}: {reason}"
        yield f"\t{found[id].place}: {found[id].message}" if id in found else "\tmatched no finding"
