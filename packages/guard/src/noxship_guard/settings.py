"""noxship's own configuration, where it asks less of a release than it did.

The tables belong to other packages, which check them. Only what they demand is read here, so another
way to write the same demand is no finding.
"""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from math import inf
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from noxship_core import Project
from noxship_core.globs import glob_regex
from noxship_core.workspace import setting
from noxship_guard.changes import Weakening
from noxship_guard.code import TEST_FILE
from noxship_guard.revisions import Revision

T = TypeVar("T")

PYPROJECT = "pyproject.toml"
DEFAULT_TOLERANCES = {
    "fp32": {"gradients": 1e-4, "scalars": 1e-4},
    "bf16": {"gradients": 0.15, "scalars": 0.02},
}

_NARROWING = re.compile(r"(?:^| )(-k|-m|--deselect|--ignore|--ignore-glob)[ =]?(.*?)(?= -|$)")


class _Less(NamedTuple):
    key: str
    before: object
    after: object


class Parallel(Struct, rename="kebab"):
    cpu_env: str | None = None
    release: bool = True
    release_device: str | None = None
    ranks: list[int] = []
    sizes: dict[str, list[int]] = {}
    layouts: list[str] = []
    variants: dict[str, list[str]] = {}
    bounds: dict[str, tuple[float, float]] = {}
    tolerance: dict[str, float] = {}

    @property
    def matrix(self) -> set[str]:
        sizes = product(self.ranks, *(self.sizes.get(name, [1]) for name in ("tp", "pp", "cp")))
        shapes = {
            (tp, pp, cp, n // size) for n, tp, pp, cp in sizes if (size := tp * pp * cp) and not n % size
        }
        for layout in self.layouts:
            given = {name: int(size) for name, size in re.findall(r"([a-z]+)(\d+)", layout)}
            shapes.add((given.get("tp", 1), given.get("pp", 1), given.get("cp", 1), given.get("dp", 1)))
        return {"tp{}-pp{}-cp{}-dp{}".format(*shape) for shape in shapes - {(1, 1, 1, 1)}}

    @property
    def needs_gpu(self) -> bool:
        return self.release_device == "cuda" or not self.cpu_env

    @property
    def dtypes(self) -> list[str]:
        return self.variants.get("dtype", ["fp32"])

    def allows(self, metric: str, dtype: str) -> float:
        limits = DEFAULT_TOLERANCES.get(dtype, DEFAULT_TOLERANCES["fp32"]) | self.tolerance
        return limits.get(metric, limits["scalars"])


class _Suite(Struct):
    paths: list[str] = []
    release: bool = True
    markers: str = ""
    arguments: list[str] = []

    @property
    def filters(self) -> set[str]:
        found = _NARROWING.findall(
            " ".join([*self.arguments, *(["-m", self.markers] if self.markers else [])])
        )
        return {f"{option} {value}" for option, value in found}


class _Upstream(Struct):
    probes: _Suite = msgspec.field(default_factory=_Suite)


def reduced_settings(project: Project, old: Revision, new: Revision) -> Iterator[Weakening]:
    before, after = _configuration(old), _configuration(new)
    if before is None or after is None or before == after:
        return
    tests = sorted(filter(TEST_FILE.search, old.code.paths & new.code.paths))
    for key, was, now in (
        *_parallel_checks(_tables(before, "parallel", Parallel), _tables(after, "parallel", Parallel)),
        *_suites(project, _tables(before, "test", _Suite), _tables(after, "test", _Suite), tests),
        *_probes(_tables(before, "upstream", _Upstream), _tables(after, "upstream", _Upstream), tests),
    ):
        message = f"tool.noxship.{key} was reduced"
        yield Weakening(
            "setting", key, message, str(was), str(now), PYPROJECT, None, key, frozenset({PYPROJECT})
        )


def _configuration(revision: Revision) -> dict[str, Any] | None:
    with suppress(UnicodeDecodeError, tomllib.TOMLDecodeError):
        table = setting(tomllib.loads(revision.read(PYPROJECT).decode("utf-8-sig")), "tool.noxship")
        return table if isinstance(table, dict) else None
    return None


def _tables(configuration: dict[str, Any], key: str, kind: type[T]) -> dict[str, T]:
    """A table that was invalid at some past commit demanded nothing."""
    tables, given = {}, configuration.get(key)
    for name, table in given.items() if isinstance(given, dict) else ():
        with suppress(msgspec.ValidationError):
            tables[name] = msgspec.convert(table, kind)
    return tables


def _parallel_checks(olds: dict[str, Parallel], news: dict[str, Parallel]) -> Iterator[_Less]:
    fresh = [check for name, check in news.items() if name not in olds]
    for name, old in olds.items():
        if not old.release:
            continue
        candidates = [new for new in ([news[name]] if name in news else fresh) if new.release]
        if not candidates:
            yield _Less(f"parallel.{name}", "part of a release", "not part of a release")
        # A check that was renamed is the new one that lost least.
        for key, before, after in min((list(_parallel(old, new)) for new in candidates), key=len, default=[]):
            yield _Less(f"parallel.{name}.{key}", before, after)


def _parallel(old: Parallel, new: Parallel) -> Iterator[_Less]:
    if lost := sorted(old.matrix - new.matrix):
        yield _Less("layouts", f"{len(old.matrix)} layouts", f"{len(new.matrix)}, without {', '.join(lost)}")
    variants = new.variants | {"dtype": new.dtypes}
    for key, values in (old.variants | {"dtype": old.dtypes}).items():
        if set(values) - set(variants.get(key, ())):
            yield _Less(f"variants.{key}", values, variants.get(key, "not set"))
    for metric, (low, high) in old.bounds.items():
        lower, upper = new.bounds.get(metric, (-inf, inf))
        if lower < low or upper > high:
            yield _Less(f"bounds.{metric}", [low, high], [lower, upper])
    for metric in sorted({*old.tolerance, *new.tolerance}):
        pairs = [(old.allows(metric, t), new.allows(metric, t)) for t in old.dtypes if t in new.dtypes]
        if raised := [(before, after) for before, after in pairs if after > before]:
            yield _Less(f"tolerance.{metric}", *raised[0])
    if old.needs_gpu and not new.needs_gpu:
        yield _Less("release-device", "a release needs a pass on a GPU", "a pass on the CPU is enough")


def _suites(
    project: Project, olds: dict[str, _Suite], news: dict[str, _Suite], tests: list[str]
) -> Iterator[_Less]:
    """Test files that are still there, and that a release runs less of."""
    lost: dict[tuple[str, str], list[str]] = {}
    for path in tests:
        before, after = _runs(project, olds, path), _runs(project, news, path)
        if before and not after:
            lost.setdefault((min(before), "not run"), []).append(path)
        elif before and not any(now <= was for was in before.values() for now in after.values()):
            name, added = min(after), after[min(after)] - before[min(before)]
            lost.setdefault((name, _only_with(added)), []).append(path)
    for (name, how), paths in lost.items():
        files = ", ".join(paths) if how == "not run" else "its tests"
        yield _Less(f"test.{name}", f"in a release: {files}", how)


def _runs(project: Project, suites: dict[str, _Suite], path: str) -> dict[str, set[str]]:
    """The suites of a release that run a file, each with the options that narrow it."""
    found = _discovered(project)
    paths = {name: suite.paths or found.get(name, []) for name, suite in suites.items()}
    # The suite that names a file most closely takes it from those that name a folder above it.
    depths = {name: _depth(path, patterns) for name, patterns in paths.items()}
    if deepest := max(depths.values(), default=0):
        return {n: suites[n].filters for n in suites if depths[n] == deepest and suites[n].release}
    return {name: set() for name, patterns in found.items() if name not in suites and _depth(path, patterns)}


def _discovered(project: Project) -> dict[str, list[str]]:
    """Where each member's tests are looked for when no suite is configured."""
    roots = {member.path: (name, member.pyproject) for name, member in project.members.items()}
    found = {}
    for folder, (name, pyproject) in ({".": ("root", project.pyproject)} | roots).items():
        pytest = setting(pyproject, "tool.pytest") or {}
        declared = pytest.get("ini_options", pytest).get("testpaths") or "tests test"
        found[name] = [f"{folder}/{p}" for p in (declared.split() if isinstance(declared, str) else declared)]
    return found


def _probes(olds: dict[str, _Upstream], news: dict[str, _Upstream], tests: list[str]) -> Iterator[_Less]:
    kept = [pattern for upstream in news.values() for pattern in upstream.probes.paths]
    for name, old in olds.items():
        if lost := [path for path in tests if _depth(path, old.probes.paths) and not _depth(path, kept)]:
            yield _Less(f"upstream.{name}.probes", f"in a release: {', '.join(lost)}", "not run")
        if old.probes.paths and name in news and (added := news[name].probes.filters - old.probes.filters):
            yield _Less(f"upstream.{name}.probes", "in a release: its tests", _only_with(added))


def _only_with(filters: set[str]) -> str:
    return f"run only with {' '.join(sorted(filters))}"


def _depth(path: str, patterns: list[str]) -> int:
    """How closely the best of the patterns names a file; 0 if none does."""
    plain = ("**" if (p := os.path.normpath(pattern)) == "." else p for pattern in patterns)
    return max((p.count("/") + 1 for p in plain if glob_regex(p).fullmatch(path)), default=0)
