"""Tests that a conftest.py has begun to skip, although their own files say nothing of it."""

import ast
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatch

from noxship_guard.rules.skips import COLLECTION_HOOKS
from noxship_guard.syntax.changes import Change, Weakening
from noxship_guard.syntax.code import TEST_FILE, Module, Scope
from noxship_guard.syntax.nodes import callee, expressions, words

_HOOKS = (*COLLECTION_HOOKS, "pytest_runtest_setup")
_SKIPS = {"skip", "skipif", "xfail", "importorskip"}


def conftest_skips(change: Change) -> Iterator[Weakening]:
    for path in (path for path in change.paths if posixpath.basename(path) == "conftest.py"):
        folder, old, new = path.removesuffix("conftest.py"), change.old.module(path), change.new.module(path)
        files = [
            f for f in change.old.paths & change.new.paths if f.startswith(folder) and TEST_FILE.search(f)
        ]
        if not new or not files:
            continue
        for pattern in sorted(_ignored(new) - _ignored(old)):
            glob = posixpath.normpath(folder + pattern)
            if any(fnmatch(file, glob) or fnmatch(file, f"{glob}/*") for file in files):
                yield _weakening(new.top, f"collect_ignore has {pattern}")
        yield from _by_hooks(old, new, change, files)


def _by_hooks(old: Module | None, new: Module, change: Change, files: list[str]) -> Iterator[Weakening]:
    """A hook that has one more way to skip, or that is given the name of one more test."""
    before, after = _ways(old), _ways(new)
    if len(after) > len(before):
        known = {text for _, text in before}
        for hook, text in [way for way in after if way[1] not in known] or after[-1:]:
            yield _weakening(hook, text, sure=not _may_be_for_new_tests(hook, change))
    elif old and after:
        for name in sorted(_test_names(new) - _test_names(old) - _ignored(new)):
            if any(_has(change.old.module(file), name) for file in files):
                yield _weakening(after[0][0], f"{after[0][0].name} is given {name}")


def _ways(module: Module | None) -> list[tuple[Scope, str]]:
    """Each statement that skips or deselects in a hook, or in a fixture that every test uses."""
    hooks = (
        scope
        for scope in (module.scopes.values() if module else ())
        if scope.name in _HOOKS or any("autouse" in words(decorator) for decorator in scope.decorators)
    )
    return [(hook, ast.unparse(s)) for hook in hooks for s in hook.statements if _skips(s, hook)]


def _skips(statement: ast.stmt, hook: Scope) -> bool:
    match statement:
        case ast.Return(value=ast.expr() as value) if hook.name == "pytest_ignore_collect":
            return not isinstance(value, ast.Constant) or bool(value.value)
        case ast.Assign(targets=[ast.Subscript(ast.Name("items"))], value=value):
            filters = any(isinstance(part, ast.comprehension) and part.ifs for part in ast.walk(value))
            return filters or "pytest_deselected" in hook.words
        case ast.Expr(ast.Call(ast.Attribute(ast.Name("items"), "remove" | "clear"))):
            return True
        case ast.Expr(ast.Call(ast.Attribute(attr="add_marker"), [mark, *_])):
            bound = hook.lookup(mark)
            return not _SKIPS.isdisjoint(words(bound.values[0] if bound else mark))
    calls = (part for part in expressions(statement) if isinstance(part, ast.Call))
    return any(callee(call) in _SKIPS and "mark" not in words(call.func) for call in calls)


def _may_be_for_new_tests(hook: Scope, change: Change) -> bool:
    """Whether the hook names a mark that, in the changed files, only new tests have."""
    existed = {new for _, new in change.pairs()}
    marks = (
        (scope in existed, word)
        for scope in change.new_scopes
        for mark in (*scope.decorators, *scope.assigned.get("pytestmark", ()))
        for word in re.findall(r"\bmark\.(\w+)", ast.unparse(mark))
    )
    return {is_old for is_old, word in marks if word in hook.words and word not in _SKIPS} == {False}


def _test_names(module: Module) -> set[str]:
    """Those in its strings, as in a list of flaky tests."""
    return {name for text in _strings(module.top.node) for name in re.findall(r"\btest_\w+(?:\.py)?", text)}


def _has(module: Module | None, name: str) -> bool:
    tests = (scope.short_name for scope in module.scopes.values()) if module else ()
    return name in tests or bool(module and posixpath.basename(module.path) == name)


def _ignored(module: Module | None) -> set[str]:
    simple = (s for s in (module.top.statements if module else ()) if not hasattr(s, "body"))
    listing = (s for s in simple if {"collect_ignore", "collect_ignore_glob"}.intersection(words(s)))
    return {text for statement in listing for text in _strings(statement)}


def _strings(node: ast.AST) -> Iterator[str]:
    constants = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    return (value for value in constants if isinstance(value, str))


def _weakening(scope: Scope, after: str, *, sure: bool = True) -> Weakening:
    place = scope.module.path, getattr(scope.node, "lineno", None), scope.name, frozenset({scope.module.path})
    return Weakening("skip", "conftest.py", "a skip or xfail was added", "no such skip", after, *place, sure)
