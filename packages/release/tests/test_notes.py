import hashlib

import pytest

from noxship_core import Finding, Receipt, Result
from noxship_release import notes
from noxship_release.notes import Evidence


def test_commits_since_the_last_release_are_grouped(ready):
    ready.repo.git("tag", "v0.1.0")
    expected = {
        "Breaking changes": ["feat(api)!: rename"],
        "Features": ["Add a thing", "[rollout] support tools"],
        "Fixes": ["fix: a bug", "[Fix] another", "trainer: fix the loss"],
        "Performance": ["perf: fuse"],
        "Documentation": ["[docs] words"],
        "Other changes": ["Address a review", "Fixture for tests"],
    }
    for subject in (subject for subjects in expected.values() for subject in subjects):
        ready.repo.git("commit", "--allow-empty", "-m", subject)
    found = {
        name: [line.rpartition(" (")[0] for line in lines] for name, lines in ready.draft().changes.items()
    }
    assert found == expected


def test_the_tag_is_the_evidence_and_the_page_says_the_same(ready):
    repo = ready.repo.configure(
        '[[tool.noxship.waive]]\nfinding = "bound:x"\nreason = "<b>noise</b>\\n# more"'
    )
    repo.write({"locks/cpu.txt": "torch==2\n"}).commit("# Use https://me:secret@example.org/x")
    finding = Finding("bound:x", "loss.py:3", "1 became 2", "")
    result = Result("31 layouts", [finding], counts={"layouts": 31, "ranks": 8}, evidence={"tree": "abc"})
    receipt = Receipt(step="parallel-q", device="cuda", tree={}, machine={}, result=result, seconds=1)
    ready.evidence = Evidence([receipt], {"lint": "no *network*"})
    ready.release()
    tag, page = repo.git("cat-file", "tag", "v0.2.0"), repo.read(".nox/noxship/notes/0.2.0.md")
    assert "- parallel-q: passed on cuda: 31 layouts\n  - layouts: 31, ranks: 8\n  - tree: abc\n" in tag
    assert "Skipped steps\n- lint: no *network*\n" in tag
    assert "Waivers\n- bound:x: <b>noise</b> # more\n  - loss.py:3: 1 became 2\n" in tag
    assert "- locks/cpu.txt: sha256 " + hashlib.sha256(b"torch==2\n").hexdigest() in tag
    assert "- # Use https://***@example.org/x" in tag
    assert "## Waivers\n\n- bound:x: \\<b\\>noise\\</b\\> \\# more\n" in page
    assert page.count("- ") == tag.count("- ")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "# Changelog\n\n{}"),
        ("# News\n\n## [Unreleased]\n\n## 1.0\n", "# News\n\n## [Unreleased]\n\n{}\n## 1.0\n"),
        ("\ufeff## 1.0\r\n", "\ufeff{}\r\n## 1.0\r\n"),
    ],
)
def test_a_changelog_gains_a_section(before, after):
    section = "## 1.1\n\n### Fixes\n\n- One\n".replace("\n", "\r\n" if "\r" in before else "\n")
    assert notes.changelog(before.encode(), "1.1", {"Fixes": ["One"]}).decode() == after.format(section)


def test_the_changelog_is_in_the_release_commit_and_the_page_where_it_is_asked_for(ready):
    ready.repo.configure('changelog = "docs/NEWS.md"\nnotes = "../{tag}.md"').commit("Fix the loss")
    ready.release()
    assert "- Fix the loss" in ready.repo.git("show", "v0.2.0:docs/NEWS.md")
    assert ready.repo.read("../v0.2.0.md").startswith("# Release 0.2.0\n")
    assert ready.repo.git("status", "--porcelain") == ""
