import pytest

from noxship_core import UserError
from noxship_core.workspace import dependency_graph, reachable


def test_the_graph_follows_dependencies_extras_and_groups(repo):
    repo.workspace(a=[], b=["A>=0.1", "numpy"], c=[], d=[])
    extra = '[project.optional-dependencies]\nx = ["b[fast]"]\n[dependency-groups]\ndev = ["d"]\n'
    repo.write({"packages/c/pyproject.toml": repo.read("packages/c/pyproject.toml") + extra})
    graph = dependency_graph(repo.project().members)
    assert graph == {"a": set(), "b": {"a"}, "c": {"b", "d"}, "d": set()}
    assert reachable(graph, ["c"]) == {"a", "b", "c", "d"}


def test_excluded_folders_are_no_members(repo):
    repo.workspace(a=[], b=[])
    text = repo.read("pyproject.toml").replace("members =", 'exclude = ["packages/b"]\nmembers =')
    assert list(repo.write({"pyproject.toml": text}).project().members) == ["a"]


def test_a_package_with_only_setup_py(repo):
    project = repo.write({"setup.py": 'setup(\n    version="1.0",\n    name="My_Lib",\n)\n'}).project()
    assert [(m.name, m.path) for m in project.members.values()] == [("my-lib", ".")]
    assert project.version_files == ["setup.py"]


def test_two_members_may_not_share_a_name(repo):
    repo.workspace(a=[]).write({"packages/b/pyproject.toml": '[project]\nname = "a"\n'})
    with pytest.raises(UserError, match="also the name of packages/a"):
        _ = repo.project().members
