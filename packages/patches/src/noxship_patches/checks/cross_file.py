"""Faults that lie between files: a removed name that another file imports, and a call that cannot fit.

Each is reported only where no run of the code could be right, and only if the pristine code lacks it.
"""

import ast
import gc
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from inspect import Parameter, Signature

from msgspec import Struct

from noxship_patches.checks.modules import Function, Module, Modules, bindings
from noxship_patches.diffs.parser import entries_between
from noxship_patches.sources.store import Store

_MAY_UNBIND = re.compile(r"\s*((async +def|def|class|import|from)\b|\w+\s*(,|:|=|\bas\b|$))")
_MAY_CALL = re.compile(r"[(,=]")
_EXPECTED = re.compile(
    r"\b(Import|ModuleNotFound|Attribute|Type)Error\b|\b(Base)?Exception\b|TYPE_CHECKING|hasattr|signature"
)
"""In an `except`, a `with` or an `if`, these show that the code foresees a failure."""

Outer = tuple[ast.AST, ...]
"""The functions and classes around a node, from the outside in."""


class Fault(Struct, frozen=True):
    kind: str
    subject: str
    path: str
    line: int
    message: str
    cause: str
    """The changed file that brings it about."""


@contextmanager
def _no_collection() -> Iterator[None]:
    """Syntax trees have no cycles, and looking for some among their nodes doubles the time to build them."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_no_collection()
def faults(store: Store, before: str, after: str, root: str, broken: Collection[str]) -> list[Fault]:
    """`broken` are files that lack some of their changes, so that nothing can be said about them."""
    entries = entries_between(store.git, before, after, "*.py")
    old, new = Modules(store, before, root), Modules(store, after, root)
    added, shrunk = {}, []
    for entry in (entry for entry in entries if entry.path not in broken and entry.new not in broken):
        lines = [line for hunk in entry.hunks for line in hunk.changed("+")]
        if entry.new and any(_MAY_CALL.search(text) for _, text in lines):
            added[entry.new] = {number for number, _ in lines}
        removed = (text for hunk in entry.hunks for text in hunk.side("-"))
        if entry.old and (entry.old != entry.new or any(map(_MAY_UNBIND.match, removed))):
            shrunk.append(
                (entry.old, {w for hunk in entry.hunks for w in re.findall(r"\w+", "".join(hunk.side("-")))})
            )
    found = [*_broken_imports(old, new, shrunk)]
    for module in new.load(added):
        if calls := list(_bad_calls(new, module, added[module.path])):
            known = {f.message for was in old.load([module.path]) for f in _bad_calls(old, was, None)}
            found += [fault for fault in calls if fault.message not in known]
    unique = {(f.kind, f.subject, f.path): f for f in reversed(found) if not {f.path, f.cause} & set(broken)}
    return sorted(unique.values(), key=lambda fault: (fault.path, fault.line))


def _broken_imports(old: Modules, new: Modules, shrunk: Sequence[tuple[str, set[str]]]) -> Iterator[Fault]:
    gone: dict[str, tuple[str, str]] = {}
    """For each removed name or module as a path, such as `lib/pool/Pool`: its subject and its file."""
    for modules in (old, new) if shrunk else ():
        modules.load(path for path, _ in shrunk)
    for path, words in shrunk:
        stem = path.removesuffix(".py").removesuffix("/__init__")
        name, now = posixpath.basename(stem), new.at(stem)
        if not new.exists(stem):
            gone[stem] = (name, path)
            continue
        for was in old.load([path]):
            lacking = [w for w in words if (not now or now.surely_lacks(w))]
            for word in (word for word in lacking if word in was.names and not new.exists(f"{stem}/{word}")):
                gone[f"{stem}/{word}"] = (f"{name}.{word}", path)
    names = {*map(posixpath.basename, gone)}
    for module in new.load(new.mentioning(names)) if gone else ():
        for node, outer in _certain(module.tree.body if module.tree else (), module.lines_with(names)):
            for used in _uses(old, new, module, node, outer):
                for subject, cause in filter(None, map(gone.get, _with_parents(used))):
                    message = f"it uses `{subject}`, which the series removes from {cause}"
                    yield Fault(
                        "removed-name", subject, module.path, getattr(node, "lineno", 1), message, cause
                    )


def _uses(old: Modules, new: Modules, module: Module, node: ast.AST, outer: Outer) -> Iterator[str]:
    """As paths. The pristine tree tells where imports lead, since a package may be gone from the other."""
    if isinstance(node, ast.Import):
        yield from filter(None, (old.stem(module.path, alias.name) for alias in node.names))
    elif isinstance(node, ast.ImportFrom) and (stem := old.stem(module.path, node.module or "", node.level)):
        yield from (f"{stem}/{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        owner = _target(new, module, node.value, outer)
        # A module that sets the attribute itself, as a monkey patch does, may then read it.
        if isinstance(owner, str) and not _assigns(module, node.attr):
            yield f"{owner}/{node.attr}"


def _with_parents(path: str) -> Iterator[str]:
    parts = path.split("/")
    return ("/".join(parts[: n + 1]) for n in range(len(parts)))


def _bad_calls(modules: Modules, module: Module, lines: set[int] | None) -> Iterator[Fault]:
    for node, outer in _certain(module.tree.body if module.tree else (), lines):
        if isinstance(node, ast.Call) and (callee := _callee(modules, module, node.func, outer)):
            home, function, bound = callee
            if problem := _misfit(node, function, bound):
                name = ast.unparse(node.func)
                if bound and isinstance(node.func, ast.Attribute) and _is_overridden(modules, function.name):
                    continue
                message = f"the call of `{name}` does not fit its definition in {home.path}: {problem}"
                yield Fault("bad-call", name, module.path, node.lineno, message, home.path)


def _certain(body: Sequence[ast.AST], lines: set[int] | None = None) -> Iterator[tuple[ast.AST, Outer]]:
    """The nodes that overlap `lines`, but for those whose failure the code foresees."""
    waiting: list[tuple[ast.AST, Outer]] = [(node, ()) for node in reversed(body)]
    while waiting:
        node, outer = waiting.pop()
        span = (
            range(node.lineno, (node.end_lineno or 0) + 1) if isinstance(node, ast.stmt | ast.expr) else None
        )
        if lines is not None and span and lines.isdisjoint(span):
            continue
        guards = [
            *getattr(node, "items", ()),
            *(h.type or ast.Name("Exception") for h in getattr(node, "handlers", ())),
        ]
        guards += [node.test] if isinstance(node, ast.If | ast.IfExp) else []
        if not any(_EXPECTED.search(ast.unparse(guard)) for guard in guards):
            yield node, outer
            inner = (*outer, node) if isinstance(node, Function | ast.ClassDef | ast.Lambda) else outer
            waiting += [(child, inner) for child in ast.iter_child_nodes(node)]


def _target(
    modules: Modules, module: Module, node: ast.expr, outer: Outer
) -> tuple[Module, ast.AST] | str | None:
    """The definition or the module that a name such as `pool.Pool` plainly stands for."""
    if isinstance(node, ast.Attribute):
        stem = _target(modules, module, node.value, outer)
        return modules.member(stem, node.attr) if isinstance(stem, str) else None
    if not isinstance(node, ast.Name):
        return None
    for scope in reversed(outer):
        if local := module.locals_of(scope).get(node.id):
            match local:
                case [ast.Import() | ast.ImportFrom() as statement] if isinstance(scope, Function):
                    return modules.imported(module, statement, node.id)
            return None
    return modules.meaning(module, node.id)


def _callee(
    modules: Modules, module: Module, node: ast.expr, outer: Outer
) -> tuple[Module, Function, bool] | None:
    """With its module, and whether its first parameter is filled for the caller."""
    if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
        match outer[-2:]:
            case [ast.ClassDef() as owner, ast.FunctionDef() | ast.AsyncFunctionDef() as caller]:
                method, first = _method(owner, node.attr), caller.args.args[:1]
                own = module.locals_of(caller).get("self") == first
                decorators = [*map(ast.unparse, method.decorator_list)] if method else []
                if method and own and decorators in ([], ["classmethod"]):
                    return module, method, True
        return None
    if not isinstance(found := _target(modules, module, node, outer), tuple):
        return None
    home, definition = found
    if isinstance(definition, Function) and not definition.decorator_list:
        return home, definition, False
    if isinstance(definition, ast.ClassDef) and not (definition.decorator_list or definition.keywords):
        method = _method(definition, "__init__")
        if method and not method.decorator_list and "__new__" not in bindings(definition.body):
            return home, method, True
    return None


def _method(owner: ast.ClassDef, name: str) -> Function | None:
    match bindings(owner.body).get(name):
        case [ast.FunctionDef() | ast.AsyncFunctionDef() as method]:
            return method
    return None


def _is_overridden(modules: Modules, name: str) -> bool:
    """Whether `self.NAME` could be anything else: a subclass's method, or an attribute that is set."""
    others = modules.load(modules.mentioning([name])) if name != "__init__" else []
    definitions = sum(len(re.findall(rb"\bdef +%s\b" % name.encode(), other.source)) for other in others)
    return definitions > 1 or any(_assigns(other, name) for other in others)


def _assigns(module: Module, name: str) -> bool:
    return bool(
        re.search(
            rb"""\.%s\s*(:[^=\n]+)?=[^=]|setattr\(.*["']%s["']""" % ((name.encode(),) * 2), module.source
        )
    )


def _misfit(call: ast.Call, function: Function, bound: bool) -> str | None:
    spec, positional = function.args, [*function.args.posonlyargs, *function.args.args]
    defaults = [None] * (len(positional) - len(spec.defaults)) + spec.defaults
    kinds = [Parameter.POSITIONAL_ONLY] * len(spec.posonlyargs) + [Parameter.POSITIONAL_OR_KEYWORD] * len(
        spec.args
    )
    described = [
        *zip(positional, kinds, defaults, strict=True),
        (spec.vararg, Parameter.VAR_POSITIONAL, None),
        *((arg, Parameter.KEYWORD_ONLY, d) for arg, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True)),
        (spec.kwarg, Parameter.VAR_KEYWORD, None),
    ]
    given = [arg for arg in call.args if not isinstance(arg, ast.Starred)]
    keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
    try:
        signature = Signature(
            [Parameter(a.arg, kind, default=d or Parameter.empty) for a, kind, d in described if a]
        )
        signature.bind_partial(*[None] * (len(given) + bound), **keywords)
        if len(given) + len(keywords) == len(call.args) + len(call.keywords):
            signature.bind(*[None] * (len(given) + bound), **keywords)
    except TypeError as error:
        return str(error).removeprefix("got ")
    except ValueError:  # The definition is no valid Python.
        pass
    return None
