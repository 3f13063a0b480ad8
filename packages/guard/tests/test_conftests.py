import pytest

FILE, CONFTEST = "tests/test_pool.py", "tests/conftest.py"
TEST = "def test_grows():\n    grow()\n"
EACH = "def pytest_collection_modifyitems(config, items):\n    for item in items:\n        "
SLOW = EACH + "if 'slow' in item.keywords: item.add_marker(pytest.mark.skip)"
LISTED = "\n" + EACH + "if item.name in FLAKY: item.add_marker(pytest.mark.xfail())"


@pytest.fixture
def found(repo, guard):
    def compare(before, after, files=None):
        repo.write({FILE: TEST, CONFTEST: before}).commit()
        repo.write({CONFTEST: after, **(files or {})})
        return [(f.id.partition(":")[0], f.warning) for f in guard(repo, "--since", "HEAD").findings]

    return compare


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", SLOW),
        ("", "later = pytest.mark.skip(reason='x')\n" + EACH + "item.add_marker(later)"),
        ("", "def pytest_collection_modifyitems(items):\n    items[:] = [i for i in items if fast(i)]"),
        ("", "def pytest_runtest_setup(item):\n    if not gpu(): pytest.skip()"),
        ("", "def pytest_ignore_collect(collection_path):\n    return 'pool' in collection_path.name"),
        ("", "@pytest.fixture(autouse=True)\ndef ray():\n    pytest.importorskip('ray')"),
        (SLOW, SLOW + "\n        if ci: item.add_marker(pytest.mark.skip)"),
        ("FLAKY = []" + LISTED, "FLAKY = ['test_grows']" + LISTED),
        ("FLAKY = []" + LISTED, "FLAKY = ['tests/test_pool.py']" + LISTED),
    ],
)
def test_a_hook_that_skips_more_blocks(found, before, after):
    assert found(before, after) == [("skip", False)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (SLOW, ""),
        (SLOW, SLOW.replace("mark.skip", "mark.skip(reason='slow')")),
        ("", EACH + "item.add_marker(pytest.mark.unit)"),
        ("", "def pytest_collection_modifyitems(items):\n    items[:] = sorted(items, key=str)"),
        ("", "@pytest.fixture\ndef ray():\n    pytest.importorskip('ray')"),
        ("FLAKY = []" + LISTED, "FLAKY = ['test_new']" + LISTED),
    ],
)
def test_other_changes_to_hooks_are_quiet(found, before, after):
    assert found(before, after) == []


def test_a_hook_in_a_folder_of_new_tests_is_quiet(found):
    assert found("", "", {"tests/new/conftest.py": SLOW, "tests/new/test_new.py": TEST}) == []


@pytest.mark.parametrize(("file", "warning"), [(FILE, False), ("tests/test_new.py", True)])
def test_a_hook_for_a_mark_is_a_warning_if_only_new_tests_gain_it(found, file, warning):
    assert found("", SLOW, {file: f"@pytest.mark.slow\n{TEST}"}) == [("skip", warning)]
