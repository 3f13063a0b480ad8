"""A tag's text read as a record. That is all there is of a tag from before the records."""

import re

from noxship_release.record import File, FindingRecord, Record, StepRecord


def read(tag: str, commit: str, text: str) -> Record | None:
    """With no fingerprint and no file's hash. None if noxship did not write the text."""
    title, *blocks = text.strip().split("\n\n")
    sections = {
        heading: [line[2:] for line in lines if line.startswith("- ")]
        for heading, *lines in (block.split("\n") for block in blocks)
    }
    label = re.fullmatch(r"Release (?:(\S+) )?(\S+)", title)
    checked = re.fullmatch(r"the steps checked commit ([0-9a-f]+)", "".join(sections.get("Verified", [])))
    if not label or not checked:
        return None

    def pairs(heading: str, separator: str = ": ") -> list[tuple[str, str]]:
        return [item.partition(separator)[::2] for item in sections.get(heading, [])]

    steps = [StepRecord(name, "passed", rest.partition(": ")[2]) for name, rest in pairs("Steps")]
    return Record(
        format=0,
        tag=tag,
        line=label[1] or "",
        version=label[2],
        previous="",
        packages=[],
        commit=commit,
        checked=checked[1],
        steps=steps + [StepRecord(name, "skipped", reason) for name, reason in pairs("Skipped steps")],
        warnings=[],
        waivers=[FindingRecord(id, reason=reason) for id, reason in pairs("Waivers")],
        locks=dict(pairs("Locks", ": sha256 ")),
        files={
            n: File("", "")
            for n in sections.get("Distributions", [])
            if re.fullmatch(r"\S+\.(whl|tar\.gz)", n)
        },
    )
