import pytest

FROZEN = "patches/v1.0/a.patch"


@pytest.fixture
def released(repo):
    repo.configure('[tool.noxship.freeze]\nfrom = "patches/latest"\nto = "patches/v{upstream.s.version}"')
    repo.write({"patches/latest/a.patch": "one", FROZEN: "one"}).commit()
    repo.git("tag", "v0.1.0")
    return repo


@pytest.mark.parametrize(
    ("files", "what"),
    [({FROZEN: "two"}, "edited"), ({FROZEN: None}, "deleted"), ({"patches/v2.0/a.patch": "one"}, "added")],
)
def test_a_change_by_hand_is_found_before_and_after_its_commit(released, guard, files, what):
    [uncommitted] = guard(released.write(files)).findings
    assert uncommitted.message == f"a frozen file was {what} outside a release commit"
    assert uncommitted.detail == "commit: not committed yet"
    commit = released.commit("Touch up")
    [committed] = guard(released).findings
    assert (committed.id, committed.detail) == (uncommitted.id, f"commit: {commit[:9]} Touch up")


def test_each_edit_is_a_new_finding_and_undoing_it_mends(released, guard):
    ids = set()
    for text in ("two", "three"):
        released.write({FROZEN: text}).commit()
        ids.add(guard(released).findings[0].id)
    assert len(ids) == 2
    assert guard(released.write({FROZEN: "one"})).findings == []


def test_the_folders_beside_it_are_free(released, guard):
    assert guard(released.write({"patches/latest/a.patch": "two", "patches/vllm/a.patch": ""})).findings == []


@pytest.mark.parametrize("tagged", [False, True])
def test_a_release_commit_may_refresh_it(released, guard, tagged):
    released.write({FROZEN: "two"}).commit("Release" if tagged else "Release\n\nNoxship-Release: 0.2.0")
    if tagged:
        released.git("tag", "v0.2.0")
    assert guard(released, "--since", "v0.1.0").findings == []
    assert len(guard(released.write({FROZEN: "three"}), "--since", "v0.1.0").findings) == 1


def test_the_release_commits_hook_accepts_the_copy_and_nothing_else(released, guard, monkeypatch):
    released.write({"patches/latest/a.patch": "two", FROZEN: "two"}).git("add", "-A")
    assert len(guard(released).findings) == 1
    monkeypatch.setenv("NOXSHIP_RELEASING", "1")
    assert guard(released).findings == []
    assert len(guard(released.write({FROZEN: "three"})).findings) == 1


@pytest.mark.parametrize(("copy", "findings"), [("two", 0), ("three", 1)])
def test_a_squashed_release_is_known_by_its_version_and_its_exact_copy(released, guard, copy, findings):
    released.configure('[project]\nname = "a"\nversion = "0.2.0"')
    released.write({"patches/latest/a.patch": "two", FROZEN: copy}).commit("Merge the release")
    assert len(guard(released).findings) == findings


def test_each_frozen_folder_is_held(repo, guard):
    for name in "ab":
        repo.configure(f'[[tool.noxship.freeze]]\nfrom = "{name}/latest"\nto = "{name}/v{{version}}"')
    repo.commit()
    found = guard(repo.write({"a/v1/x": "", "b/v1/x": ""}), "--since", "HEAD").findings
    assert [finding.place for finding in found] == ["a/v1/x", "b/v1/x"]
