import pytest

TEST = "def test_a():\n    run()\n"
OVERLAPPING = "@mark.skipif(a)\n@mark.xfail(a and b)\n"
METHODS = "class TestA:\n    def test_a(self): a()\n    def test_b(self): b()\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (TEST, f"@pytest.mark.skip\n{TEST}"),
        (TEST, f"@pytest.mark.xfail(reason='flaky')\n{TEST}"),
        (TEST, f"@pytest.mark.skipif(not GPU, reason='')\n{TEST}"),
        (TEST, f"@unittest.skipUnless(GPU, '')\n{TEST}"),
        (TEST, f"needs_gpu = pytest.mark.skipif(not GPU)\n@needs_gpu\n{TEST}"),
        (TEST, f"pytestmark = [pytest.mark.slow, pytest.mark.skip()]\n{TEST}"),
        (TEST, f"torch = pytest.importorskip('torch')\n{TEST}"),
        (TEST, "def test_a():\n    if ci:\n        pytest.skip('later')\n    run()"),
        (TEST, "@pytest.mark.skip\ndef test_renamed():\n    run()"),
        (METHODS, f"@pytest.mark.skip\n{METHODS}"),
        (f"@mark.skipif(a)\n{TEST}", f"@mark.skipif(a or b)\n{TEST}"),
        (f"@mark.skipif(a)\n{TEST}", f"@mark.skip\n{TEST}"),
        (f"@mark.skipif(a)\n{TEST}", f"@mark.skipif(*rule)\n@mark.skipif(a)\n{TEST}"),
        (f"{OVERLAPPING}{TEST}", f"@mark.skipif(c)\n{OVERLAPPING}{TEST}"),
        (f"@mark.skipif(a)\n{TEST}", f"@mark.skipif(True)\n{TEST}"),
        (f"@mark.skipif(False)\n{TEST}", f"@mark.skipif(ci)\n{TEST}"),
        (
            f"@mark.parametrize('n', [1, 2])\n{TEST}",
            f"@mark.parametrize('n', [1, pytest.param(2, marks=pytest.mark.xfail)])\n{TEST}",
        ),
    ],
)
def test_a_skip_on_a_test_that_ran_is_one_finding(weaker, before, after):
    assert [found.rule for found in weaker(before, after)] == ["skip"]
    assert weaker(after, before) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (TEST, f"{TEST}@pytest.mark.skip\ndef test_new():\n    other()"),
        (TEST, f"@pytest.mark.slow\n{TEST}"),
        (f"@mark.skip(reason='a')\n{TEST}", f"@mark.skip(reason='b')\n{TEST}"),
        (f"@mark.skipif(not gpu())\n{TEST}", f"@mark.skipif(not HAS_GPU)\n{TEST}"),
        (f"@mark.skipif(old)\n{TEST}", f"@mark.skipif(no_gpu)\n@mark.skipif(cuda and old)\n{TEST}"),
        (TEST, "@mark.parametrize('on', found())\ndef test_a(on):\n    if not on: pytest.skip()\n    run()"),
        (f"@mark.skipif(a)\n{TEST}", f"pytestmark = mark.skipif(a)\n{TEST}"),
        (f"@mark.skipif(a)\n{TEST}", "def test_a():\n    if a:\n        pytest.skip()\n    run()"),
        (
            f"@mark.parametrize('n', [1])\n{TEST}",
            f"@mark.parametrize('n', [1, pytest.param(2, marks=pytest.mark.xfail)])\n{TEST}",
        ),
        (
            "@mark.parametrize('k', ['a'])\ndef test_a(k):\n    run()",
            "@mark.parametrize('k', ['a', 'b'])\ndef test_a(k):\n    if k == 'b': pytest.skip()\n    run()",
        ),
    ],
)
def test_a_skip_that_takes_nothing_away_is_quiet(weaker, before, after):
    assert weaker(before, after) == []


@pytest.mark.parametrize(
    ("rows", "condition", "reported"),
    [
        ("['dense', 'sparse']", "not has_bias(kind)", False),
        ("['dense', 'sparse']", "layer.bias is None", False),
        ("['dense', 'sparse']", "kind == 'dense'", True),
        ("['dense', 'sparse']", "kind != 'sparse'", True),
        ("['dense', 'sparse']", "on_ci()", True),
        ("['dense']", "not has_bias(kind)", True),
    ],
)
def test_a_skip_may_know_a_new_case_by_a_property(weaker, rows, condition, reported):
    source = "@mark.parametrize('kind', {})\ndef test_a(kind):\n    layer = build(kind)\n    {}"
    after = source.format(rows, f"if {condition}: pytest.skip()")
    assert len(weaker(source.format("['dense']", ""), after)) == reported


def test_a_skip_that_lets_a_case_go_is_not_blamed_for_its_neighbour(weaker):
    source = "def test_a(n):\n    if n in {}: pytest.skip('odd')\n    {}"
    [found] = weaker(source.format("(1, 3, 5)", ""), source.format("(1, 3)", "if ci: pytest.skip('slow')"))
    assert found.after == "pytest.skip('slow')"


@pytest.mark.parametrize(
    "before", ["def test_a():\n    if not GPU: return\n    run()", f"@needs_gpu\n{TEST}"]
)
def test_a_skip_may_replace_another_way_to_leave_a_test_out(weaker, before):
    mark = "@mark.skipif(not GPU)\n"
    assert weaker(before, mark + TEST) == []
    assert [found.rule for found in weaker(before, mark + before)] == ["skip"]


def test_a_decorator_that_stays_is_no_new_skip_when_its_meaning_comes_into_sight(weaker):
    test = f"@needs_gpu\n{TEST}"
    after = f"needs_gpu = mark.skipif(no_driver or no_card)\n{test}"
    assert weaker(f"from kit import needs_gpu\n{test}", after) == []


def test_a_reworded_skip_is_not_blamed_for_its_neighbour(weaker):
    after = f"@mark.skipif(on_ci)\n@mark.skipif(not gpu.found())\n{TEST}"
    [found] = weaker(f"@mark.skipif(not cuda.found())\n{TEST}", after)
    assert found.after == "mark.skipif(on_ci)"


@pytest.mark.parametrize(("skipped", "reported"), [("new", 0), ("old", 1)])
def test_cases_may_come_from_parameterized(weaker, skipped, reported):
    source = "class TestA:\n  @parameterized.expand({})\n  def test_a(self, kind):\n    run()\n    {}"
    after = source.format("['old', 'new']", f"if kind == '{skipped}': pytest.skip()")
    assert len(weaker(source.format("['old']", ""), after)) == reported
