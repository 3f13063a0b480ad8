"""The Python code of one revision: modules, their scopes, and what names are bound to.

Nothing is imported or run. Modules are parsed on demand, so following an import costs one file.
"""

from __future__ import annotations

import ast
import posixpath
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from noxship_guard.syntax.nodes import (
    assignments,
    defaults,
    dotted_name,
    expressions,
    flattened,
    is_assertion,
    nesting,
    words,
)

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef

_DEEPEST = 100
TEST_FILE = re.compile(r"(^|/)test_[^/]*\.py$|_test\.py$")
_TEST_PATH = re.compile(r"(^|/)((\w*_)?tests?/|test_[^/]*$|conftest\.py$)|_test\.py$")


class Binding(NamedTuple):
    """The expressions that a name can stand for, and the scope they are written in."""

    name: str
    scope: Scope
    values: list[ast.expr]


class Code:
    """Every Python file of a revision."""

    def __init__(self, paths: Iterable[str], read: Callable[[str], bytes]) -> None:
        self.paths = frozenset(paths)
        self.unreadable: dict[str, str] = {}
        self._read = read
        self._modules: dict[str, Module | None] = {}
        self._refuses_deep_files = False

    def refuse_deep_files(self) -> None:
        """From now on, a file that would exhaust Python's stack is unreadable."""
        self._modules, self._refuses_deep_files = {}, True

    def module(self, path: str) -> Module | None:
        """The parsed file; None if it is absent, or is no Python and so goes into `unreadable`."""
        if path not in self._modules:
            self._modules[path] = self._parse(path) if path in self.paths else None
        return self._modules[path]

    def find(self, dotted: str, level: int, importer: str) -> Module | None:
        """The module that an import names. Source roots are unknown, so the nearest match wins."""
        return next(self._candidates(dotted, level, importer), None)

    def defines(self, dotted: str, level: int, importer: str) -> bool:
        """Whether an import may find a module of this code, or a name in one."""
        package, _, name = dotted.rpartition(".")
        packages = self._candidates(package, level, importer) if package or level else ()
        return bool(self.find(dotted, level, importer)) or any(each.top.defines(name) for each in packages)

    def _candidates(self, dotted: str, level: int, importer: str) -> Iterator[Module]:
        stem = dotted.replace(".", "/")
        if level:
            stem = posixpath.normpath(posixpath.join(importer, *[".."] * level, stem))
        tails = (f"/{stem}.py", f"/{stem}/__init__.py")
        roots = {
            f"/{path}".removesuffix(tail) + "/": path
            for path in self._by_name.get(posixpath.basename(stem), ())
            for tail in tails
            if f"/{path}".endswith(tail)
        }
        near = [root for root in roots if f"/{importer}".startswith(root)]
        far = [root for root in roots if root not in near and f"{root[1:]}__init__.py" not in self.paths]
        ordered = (root for group in (near, far) for root in sorted(sorted(group), key=len, reverse=True))
        return filter(None, (self.module(roots[root]) for root in ordered))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in sorted(self.paths):
            stem = path.removesuffix(".py").removesuffix("/__init__")
            index[posixpath.basename(stem)].append(path)
        return index

    def _parse(self, path: str) -> Module | None:
        source = self._read(path)
        try:
            with warnings.catch_warnings(action="ignore"):  # such as invalid escapes
                tree = ast.parse(source)
            if not (self._refuses_deep_files and nesting(tree) > _DEEPEST):
                return Module(self, path, source, tree)
        except (SyntaxError, ValueError) as error:
            self.unreadable[path] = str(error).replace("<unknown>, ", "")
        except (RecursionError, MemoryError):  # the two ways in which the parser gives up
            pass
        self.unreadable.setdefault(path, f"it is nested more than {_DEEPEST} levels deep")
        return None


class Module:
    """One parsed file."""

    def __init__(self, code: Code, path: str, source: bytes, tree: ast.Module) -> None:
        self.code = code
        self.path = path
        self.lines = source.splitlines()
        self.is_test = bool(_TEST_PATH.search(path))
        self.top = Scope(self, "", tree, None)
        self.scopes = {scope.name: scope for scope in self.top.walk()}


class Scope:
    """A module, class or function, without the definitions nested in it."""

    def __init__(
        self, module: Module, name: str, node: ast.Module | Definition, parent: Scope | None
    ) -> None:
        self.module = module
        self.name = name
        self.node = node
        self.parent = parent
        self.statements: list[ast.stmt] = []
        self.children: dict[str, Scope] = {}
        for statement in flattened(node.body):
            if isinstance(statement, Definition):
                own = statement.name
                while own in self.children:  # a property's setter, or one definition a branch
                    own += "'"
                self.children[own] = Scope(module, f"{name}.{own}".lstrip("."), statement, self)
            else:
                self.statements.append(statement)

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def label(self) -> str:
        """What a finding calls this scope."""
        return self.short_name or posixpath.basename(self.module.path)

    @property
    def decorators(self) -> list[ast.expr]:
        return [] if isinstance(self.node, ast.Module) else self.node.decorator_list

    def walk(self) -> Iterator[Scope]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def outward(self) -> Iterator[Scope]:
        yield self
        if self.parent:
            yield from self.parent.outward()

    def branches_around(self, node: ast.stmt | ast.expr) -> list[ast.expr]:
        """The conditions of the `if` bodies that a node lies in, outermost first."""
        return [
            statement.test
            for statement in self.statements
            if isinstance(statement, ast.If)
            and statement.body[0].lineno <= node.lineno <= (statement.body[-1].end_lineno or 0)
        ]

    def text(self, node: ast.stmt | ast.expr) -> bytes:
        """The source lines of a node: searching these is far cheaper than walking it."""
        return b"\n".join(self.module.lines[node.lineno - 1 : node.end_lineno])

    @cached_property
    def words(self) -> frozenset[str]:
        """The names and strings that this scope's code uses."""
        parts = (part for statement in self.statements for part in expressions(statement))
        return frozenset(word for part in parts for word in words(part))

    @cached_property
    def working_words(self) -> frozenset[str]:
        """The names and strings that it uses other than to assert or to name a constant."""
        working = (s for s in self.statements if not is_assertion(s))
        parts = (part for statement in working for part in expressions(statement))
        read = (part for part in parts if not isinstance(getattr(part, "ctx", None), ast.Store))
        return frozenset(word for part in read for word in words(part))

    @cached_property
    def assigned(self) -> dict[str, list[ast.expr]]:
        """What each name is set to here, by an assignment or as a parameter's default."""
        found = defaultdict(list)
        if isinstance(self.node, Function):
            for name, default in defaults(self.node.args):
                found[name].append(default)
        for statement in self.statements:
            for name, value in assignments(statement):
                found[name].append(value)
        return dict(found)

    @cached_property
    def parameters(self) -> list[str]:
        if not isinstance(self.node, Function):
            return []
        args = self.node.args
        return [arg.arg for arg in (*args.posonlyargs, *args.args, *args.kwonlyargs)]

    def lookup(self, node: ast.expr) -> Binding | None:
        """What `NAME`, `self.NAME`, `Class.NAME` or `module.NAME` is bound to."""
        match dotted_name(node).split("."):
            case ["self" | "cls", name]:
                return self._member(name)
            case [first, *rest] if first:
                owners = (s for s in self.outward() if s is self or not s.is_class)
                owner = next((scope for scope in owners if scope.defines(first)), None)
                return owner._follow(first, rest, depth=0) if owner else None
        return None

    @property
    def is_class(self) -> bool:
        return isinstance(self.node, ast.ClassDef)

    @property
    def is_test_function(self) -> bool:
        return isinstance(self.node, Function) and self.short_name.startswith("test")

    def _member(self, name: str) -> Binding | None:
        owner = next((scope for scope in self.outward() if scope.is_class), None)
        if owner is None:
            return None
        if name in owner.assigned:
            return Binding(name, owner, owner.assigned[name])
        key = f"self.{name}"
        setters = [method for method in owner.children.values() if key in method.assigned]
        return Binding(key, setters[0], setters[0].assigned[key]) if len(setters) == 1 else None

    def defines(self, name: str) -> bool:
        tables = (self.assigned, self.children, self.imports, self.parameters)
        return any(name in table for table in tables)

    def _follow(self, name: str, rest: list[str], depth: int) -> Binding | None:
        if name in self.assigned:
            return None if rest else Binding(name, self, self.assigned[name])
        if name in self.children and rest:
            return self.children[name]._follow(rest[0], rest[1:], depth)
        if name not in self.imports or depth > 3:  # re-exports can form a circle
            return None
        target, level = self.imports[name]
        parts = [*target.split("."), *rest]
        for cut in range(len(parts) - 1, -1 if level else 0, -1):
            if module := self.module.code.find(".".join(parts[:cut]), level, self.module.path):
                return module.top._follow(parts[cut], parts[cut + 1 :], depth + 1)
        return None

    @cached_property
    def imports(self) -> dict[str, tuple[str, int]]:
        """What each imported name stands for: a dotted name, and the number of dots before it."""
        found = {}
        for statement in self.statements:
            if isinstance(statement, ast.Import):
                for alias in statement.names:
                    first = alias.name.partition(".")[0]
                    found[alias.asname or first] = (alias.name if alias.asname else first, 0)
            elif isinstance(statement, ast.ImportFrom):
                for alias in statement.names:
                    target = f"{statement.module or ''}.{alias.name}".lstrip(".")
                    found[alias.asname or alias.name] = (target, statement.level)
        return found
