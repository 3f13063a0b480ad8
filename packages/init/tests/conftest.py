import pytest

from noxship.__main__ import main


@pytest.fixture
def bare(make_repo):
    return make_repo("my répo")


@pytest.fixture
def init(bare, monkeypatch, capsys):
    def init(*arguments, status=0):
        monkeypatch.chdir(bare.root)
        assert main(["init", *arguments]) == status
        return "".join(capsys.readouterr())

    return init
