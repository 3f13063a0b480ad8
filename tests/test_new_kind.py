"""A kind of step is one module and one line."""

MODULE = """
    from functools import partial

    from noxship_core import Finding, Result, Step
    from noxship_core.config import Table
    from noxship_core.kinds import StepKind
    from noxship_core.sections import Section

    class Spelling(Table):
        file: str

    def check(file, run):
        words = (run.project.root / file).read_text().split()
        findings = [Finding("spelling:teh", file, "says teh", "Fix it.")] * ("teh" in words)
        return Result(f"{len(words)} words", findings, details=words)

    def steps(project):
        for name, table in project.tables("spelling", Spelling).items():
            yield Step(
                name=f"spelling-{name}",
                kind="spelling",
                description="Check one file",
                action=partial(check, table.file),
                inputs=(table.file,),
            )

    SPELLING = StepKind(
        name="spelling",
        description="Check the spelling",
        steps=steps,
        tables=("spelling",),
        sections=lambda receipt: [Section("Words", ["word"], [[word] for word in receipt.result.details])],
    )
"""

NOXFILE = """
    import runpy

    import noxship, noxship.kinds

    noxship.kinds.KINDS += (runpy.run_path("spelling.py")["SPELLING"],)
    noxship.register()
"""


def test_a_new_kind_shows_everywhere(repo):
    repo.workspace(low=[]).write({"spelling.py": MODULE, "noxfile.py": NOXFILE, "NOTES": "the <b>end"})
    repo.nox("-s", "lock")
    without = repo.read("pyproject.toml")
    repo.configure('[tool.noxship.spelling.notes]\nfile = "NOTES"\n').commit()

    listed = repo.nox("-l")
    assert "spelling -> Check the spelling" in listed
    assert "spelling-notes -> Check one file" in listed
    assert {step["name"]: step["state"] for step in repo.status()["steps"]}["spelling-notes"] == "missing"
    assert "spelling-notes: has no receipt" in repo.nox("-s", "tag", "--", "patch", fails=True)

    said = repo.nox("-s", "release", "--", "patch")
    assert "spelling-notes: passed: 2 words" in repo.git("tag", "--format=%(contents)")
    page = repo.read(said.partition("Evidence: ")[2].split()[0])
    assert "<h3>Words</h3>" in page
    assert "&lt;b&gt;end" in page

    assert "spelling" in repo.write({"pyproject.toml": without}).nox("-s", "guard", fails=True)
