import shutil

import pytest

from noxship_core import Finding, Receipt, Result
from noxship_core.receipts import Receipts

FORMAT_1 = b"""{
  "format": 1, "step": "env-cpu", "device": "", "tree": {"noxship": "a"}, "machine": {"python": "b"},
  "result": {
    "summary": "ok", "findings": [{"id": "i", "place": "p", "message": "m", "mend": "n", "warning": true}],
    "outputs": {"python": "{checkout}/bin/python"}, "files": [], "counts": {"packages": 3},
    "evidence": {"k": "v"}, "report": null
  },
  "seconds": 1.5
}"""


def receipt_in(repo):
    findings, outputs = [Finding("i", "p", "m", "n", warning=True)], {"python": f"{repo.root}/bin/python"}
    result = Result("ok", findings, outputs, counts={"packages": 3}, evidence={"k": "v"})
    return Receipt(step="env-cpu", tree={"noxship": "a"}, machine={"python": "b"}, result=result, seconds=1.5)


def test_a_receipt_follows_its_checkout(repo, make_repo):
    repo.commit()
    other = make_repo("elsewhere", repo.root)
    here, there = Receipts(repo.project()), Receipts(other.project())
    here.write("env-cpu", receipt_in(repo), {"a file": "hash"})
    shutil.copytree(here.folder, there.folder)
    assert there.read("env-cpu") == receipt_in(other)
    assert there.files("env-cpu") == {"a file": "hash"}


def test_format_1_opens_whole(repo):
    repo.write({".nox/noxship/receipts/env-cpu.json": FORMAT_1})
    assert Receipts(repo.project()).read("env-cpu") == receipt_in(repo)


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff", FORMAT_1[:90], FORMAT_1.replace(b": 1,", b": 2,")])
def test_a_damaged_or_newer_receipt_is_missing(repo, content):
    repo.write({".nox/noxship/receipts/env-cpu.json": content})
    assert Receipts(repo.project()).read("env-cpu") is None


@pytest.mark.parametrize(("old", "new"), [("bin/python", "bin/pyth0n"), ('"checksum"', '"other"')])
def test_a_receipt_that_is_damaged_but_still_json_is_missing(repo, old, new):
    (receipts := Receipts(repo.project())).write("env-cpu", receipt_in(repo), {})
    name = ".nox/noxship/receipts/env-cpu.json"
    repo.write({name: repo.read(name).replace(old, new)})
    assert receipts.read("env-cpu") is None
