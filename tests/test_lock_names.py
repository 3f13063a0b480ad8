"""An environment that this machine cannot lock does not hold up the others."""


def test_lock_takes_the_names_of_environments(repo):
    repo.configure('[tool.noxship.env.far]\nrequirements = ["-r only-elsewhere.txt"]\n')
    assert "Did you mean `far`?" in repo.nox("-s", "lock", "--", "farr", fails=True)
    assert "only-elsewhere.txt" in repo.nox("-s", "lock", "--", "far", fails=True)
    assert "Wrote locks/default.txt" in repo.nox("-s", "lock", "--", "default")
