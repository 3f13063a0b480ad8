import pytest

TEST = "def test_a(tp, pp):\n    run(tp, pp)\n"
ROWS = "[(1, 1), (2, 1), (2, 2)]"
FEWER = "[(1, 1), (2, 2)]"
PARAMETRIZED = "@pytest.mark.parametrize('tp, pp', {})\n" + TEST


@pytest.mark.parametrize(
    "source",
    [
        PARAMETRIZED,
        "@pytest.mark.parametrize(argnames=('tp', 'pp'), argvalues={})\n" + TEST,
        "CASES = {}\n" + PARAMETRIZED.format("CASES") + PARAMETRIZED.format("CASES").replace("_a", "_b"),
        "CASES = {}\n" + PARAMETRIZED.format("[*CASES, (4, 4)]"),
        "CASES = {}\ndef execute():\n    for tp, pp in CASES:\n        run(tp, pp)",
        "def test_a():\n    for i, (a, b) in enumerate({}):\n        assert f(a) == b",
        "@pytest.fixture(params={})\ndef layout(request): ...",
    ],
)
def test_a_dropped_row_is_named(weaker, source):
    [found] = weaker(source.format(ROWS), source.format(FEWER))
    assert (found.rule, found.after.partition(", without ")[2]) == ("cases", "(2, 1)")
    assert weaker(source.format(FEWER), source.format(ROWS)) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (ROWS, f"{ROWS}[:1]"),
        (ROWS, "[]"),
        ("itertools.product([1, 2], [1, 2])", "itertools.product([1, 2], [1])"),
    ],
)
def test_other_ways_to_cut_a_table(weaker, before, after):
    assert [w.rule for w in weaker(PARAMETRIZED.format(before), PARAMETRIZED.format(after))] == ["cases"]


@pytest.mark.parametrize(
    "after",
    [
        PARAMETRIZED.format("[(2, 2), (1, 1), (2, 1)]"),
        PARAMETRIZED.format("[(1, 1), (4, 1), (2, 2)]"),
        PARAMETRIZED.format("[(1, 1), (4, 1), (4, 1)]"),
        PARAMETRIZED.format("[(1, 1), pytest.param(2, 1, id='tp'), (2, 2)]"),
        PARAMETRIZED.format(FEWER) + PARAMETRIZED.format("[(2, 1)]").replace("_a", "_b"),
        PARAMETRIZED.format("layouts()"),
        "CASES = []\nCASES.extend(layouts())\n" + PARAMETRIZED.format("CASES"),
    ],
)
def test_rows_that_were_edited_or_moved_are_quiet(weaker, after):
    assert weaker(PARAMETRIZED.format(ROWS), after) == []


def test_other_loops_are_no_tables_of_cases(weaker):
    source = "for tp, pp in {}:\n    run(tp, pp)"
    for path in ("train.py", "tests/check_licences.py"):
        assert weaker({path: source.format(ROWS)}, {path: source.format(FEWER)}) == []
    keys = "def test_a():\n    for key in {}:\n        assert key in result"
    assert weaker(keys.format("['a', 'b']"), keys.format("['a']")) == []


@pytest.mark.parametrize(
    ("still_known", "rows", "reported"),
    [
        ("['ring', 'mesh']", "['ring', 'mesh']", False),
        ("['ring', 'mesh', 'star']", "['ring', 'mesh']", True),
        ("['ring', 'mesh']", "['ring']", True),
    ],
)
def test_a_row_goes_with_the_feature_that_it_names(weaker, still_known, rows, reported):
    def files(known, rows):
        test = f"@mark.parametrize('shape', {rows})\ndef test_a(shape): connect(shape)"
        return {"net.py": f"def connect(shape): return {known}.index(shape)", "test_net.py": test}

    every = "['ring', 'mesh', 'star']"
    assert len(weaker(files(every, every), files(still_known, rows))) == reported


def test_an_input_may_stop_being_refused(weaker):
    head = "@mark.parametrize('tp, pp', {})\ndef test_a(tp, pp):\n"
    always = head + "    with pytest.raises(ValueError):\n        run(tp, pp)"
    assert weaker(always.format(ROWS), always.format(FEWER)) == []
    exits = always.replace("ValueError", "SystemExit")
    assert len(weaker(exits.format(ROWS), exits.format(FEWER))) == 1
    at_times = head + "    if tp > 2:\n        with pytest.raises(ValueError): run(tp)\n    run(pp)"
    assert len(weaker(at_times.format(ROWS), at_times.format(FEWER))) == 1


@pytest.mark.parametrize(("users", "reported"), [(1, False), (2, True)])
@pytest.mark.parametrize("row", ["'star'", "'net.star=on'"])
def test_a_feature_is_gone_when_most_of_its_uses_are(weaker, row, users, reported):
    def files(count, rows):
        source = "\n".join(f"def use_{n}(net): return net.star" for n in range(count))
        return {"net.py": source, "test_net.py": f"@mark.parametrize('n', [{rows}])\ndef test_a(n): ..."}

    assert len(weaker(files(3, f"'ring', {row}"), files(users, "'ring'"))) == reported
