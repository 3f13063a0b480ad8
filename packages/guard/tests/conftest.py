import textwrap

import pytest

import noxship_guard
from noxship_guard.rules.assertions import weaker_assertions
from noxship_guard.rules.cases import dropped_rows
from noxship_guard.rules.skips import added_skips
from noxship_guard.syntax.changes import Change
from noxship_guard.syntax.code import Code


def _code(files):
    files = files if isinstance(files, dict) else {"tests/test_x.py": files}
    return Code(files, lambda path: textwrap.dedent(files[path]).encode())


@pytest.fixture
def weaker():
    """Compares two sources, or two dictionaries of them, with no git."""

    def compare(before, after):
        old, new = _code(before), _code(after)
        change = Change(old, new, old.paths | new.paths)
        found = {*weaker_assertions(change), *dropped_rows(change), *added_skips(change)}
        assert not old.unreadable | new.unreadable
        return sorted(
            {w._replace(sources=None) for w in found}, key=lambda w: (w.path, w.line or 0, w.before)
        )

    return compare


@pytest.fixture
def guard():
    """Runs the step in a repository."""

    def run(repo, *arguments, locked=None):
        [step] = noxship_guard.steps(repo.project(), lambda: locked or {})
        return step.action(repo.run(arguments=arguments))

    return run
