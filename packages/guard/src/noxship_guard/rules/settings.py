"""Where a release demands less than it did. Each kind of step says what it demands, then and now."""

from collections import defaultdict
from collections.abc import Iterator

from noxship_core.demands import Demand, Loss
from noxship_guard.revisions import Past, Revision
from noxship_guard.syntax.changes import Weakening

PYPROJECT = "pyproject.toml"


def reduced_settings(old: Past, new: Revision) -> Iterator[Weakening]:
    sources = frozenset(path for path in old.blobs if path.endswith(PYPROJECT))
    for kind, before in old.demands.items():
        if (after := new.demands.get(kind, before)) != before:
            for key, was, now in (*_steps(before, after), *_tests(before, after, old, new)):
                message = f"tool.noxship.{key} was reduced"
                yield Weakening("setting", key, message, str(was), str(now), PYPROJECT, None, key, sources)


def _steps(before: list[Demand], after: list[Demand]) -> Iterator[Loss]:
    fresh = [new for new in after if all(new.key != old.key for old in before)]
    for old in before:
        renamed = [new for new in fresh if old.subject is not None and new.subject == old.subject]
        if candidates := [new for new in after if new.key == old.key] or renamed:
            yield from min((list(_terms(old, new)) for new in candidates), key=len)
        elif not old.tests:
            yield Loss(old.key, "part of a release", "not part of a release")


def _terms(old: Demand, new: Demand) -> Iterator[Loss]:
    for key, term in old.terms.items():
        yield from term.losses(f"{old.key}.{key}", new.terms.get(key))


def _tests(before: list[Demand], after: list[Demand], old: Past, new: Revision) -> Iterator[Loss]:
    """Test files that are still there, and that a release runs less of."""
    unrun, narrowed = defaultdict(list), set()
    for path in sorted(old.blobs):
        if not (then := _runs(before, path)) or not new.is_file(path):
            continue
        if not (now := _runs(after, path)):
            unrun[min(then)].append(path)
        elif not any(filters <= former for former in then.values() for filters in now.values()):
            narrowed.add((min(now), " ".join(sorted(now[min(now)] - then[min(then)]))))
    yield from (Loss(key, f"in a release: {', '.join(paths)}", "not run") for key, paths in unrun.items())
    yield from (Loss(key, "in a release: its tests", f"run only with {added}") for key, added in narrowed)


def _runs(demands: list[Demand], path: str) -> dict[str, set[str]]:
    """The steps that run a file, each with the options that narrow it."""
    return {demand.key: {*tests.filters} for demand in demands for tests in demand.tests if tests.holds(path)}
