"""An environment that cannot be locked here holds up neither the other locks nor a release that skips it."""

import re


def test_an_environment_out_of_reach(repo):
    repo.workspace(one=[]).configure(
        '[tool.noxship.env.far]\nrequirements = ["server @ file:///elsewhere/server"]\n'
    )
    repo.configure('[tool.noxship.test.one]\nenv = "far"\n')
    assert "Did you mean `far`?" in repo.nox("-s", "lock", "--", "farr", fails=True)
    assert "Wrote locks/default.txt" in repo.nox("-s", "lock", "--", "default")
    repo.commit()
    assert "preflight: stale-lock:far" in repo.nox("-s", "release", "--", "patch", fails=True)
    said = repo.nox("-s", "release", "--", "patch", "--skip=env-far=out of reach", "--skip=test=needs it")
    assert "warning: locks/far.txt" in said
    assert re.search(r"env-far +skipped +out of reach", said)
    assert repo.git("tag") == "v0.1.1"
