"""The three jobs of CI, in three clones. A script on the CPU stands in for the GPU job's training step."""

import shutil

CHECK = """
    [tool.noxship.parallel.train]
    cpu-env = "default"
    command = ["python", "train.py", "{out}"]
    inputs = ["train.py"]
    layouts = ["tp2-pp1-cp1-dp1"]
"""
TRAIN = "import sys\n\nopen(sys.argv[1], 'w').write('{\"loss\": 1.5}')\n"
RECEIPTS = ".nox/noxship/receipts"


def test_a_third_machine_tags_on_the_receipts_of_two_others(repo, make_repo):
    repo.workspace(app=[]).configure(CHECK).write({"train.py": TRAIN}).nox("-s", "lock")
    repo.commit()
    cpu, gpu, last = (make_repo(path, repo.root) for path in ("cpu", "far/away/gpu", "tag"))
    assert [job["session"] for job in cpu.status()["jobs"]] == ["guard", "test", "parallel"]

    def take_receipts_of(job):
        shutil.copytree(job.root / RECEIPTS, last.root / RECEIPTS, dirs_exist_ok=True)

    cpu.nox("-j", "2", "-s", "guard", "test")
    take_receipts_of(cpu)
    assert "Run `nox -s parallel-train`" in last.nox("-s", "tag", "--", "minor", fails=True)
    for flag in ("--install-only", "--no-dependencies", "-R"):
        last.nox(flag, "-s", "tag", "--", "minor", fails=True)

    gpu.nox("-s", "parallel")
    take_receipts_of(gpu)
    last.write({"train.py": TRAIN.replace("1.5", "2.5")}).commit()
    assert "is stale on cpu: train.py changed" in last.nox("-s", "tag", "--", "minor", fails=True)
    assert last.git("tag") == ""

    last.git("reset", "--hard", "HEAD~")
    last.nox("-s", "tag", "--", "minor")
    assert last.git("describe") == "v0.2.0"
    assert not (last.root / ".nox/noxship/envs").exists()
