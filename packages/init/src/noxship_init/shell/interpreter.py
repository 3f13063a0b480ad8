"""Follows a shell script through its syntax tree, and hands on each command that it would run.

Nothing is executed. Variables, folders, loops, functions and conditions are followed as far as the
text decides them. Where it does not decide a condition, every branch is read.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase

from tree_sitter import Node

from noxship_init.disk import CHECKOUT, Disk, join
from noxship_init.notes import Note, Place, Topic
from noxship_init.repository import Repository
from noxship_init.shell.commands import Arguments, Command
from noxship_init.shell.conditions import combine, decide, negate
from noxship_init.shell.expansion import Expansion, Value, known, unknown
from noxship_init.shell.scope import Scope
from noxship_init.shell.syntax import errors, parse, source

_MOST_STATEMENTS = 20_000
_BUILDING = re.compile(
    r"(?m)^[^#\n]*\b((pip3?|conda|(micro)?mamba)\b.* (install|create)\b|git .*\b(apply|am)\b|patch +[-<])"
)


def builds(text: str) -> bool:
    """Whether the text looks as if it installs or patches something."""
    return bool(_BUILDING.search(text.replace("\\\n", "")))


def _installed_folder(name: str, arguments: Sequence[str]) -> str | None:
    """What a line of Python prints that asks where a package, or all of them, is installed."""
    code = arguments[1] if "python" in name and len(arguments) == 2 and arguments[0] == "-c" else ""
    if re.search(r"getsitepackages|purelib|platlib", code):
        return "/site-packages"
    if not (asked := re.search(r"""find_spec\(["']([\w.]+)|([\w.]+)\.__(?:file|path)__""", code)):
        return None
    parts = ["", "site-packages", *(asked[1] or asked[2]).split(".")]
    parts += ["__init__.py"] if re.search(r"__file__|\.origin", code) else []
    ups = len(re.findall(r"\.parent\b|dirname\(", code)) + sum(
        int(n) + 1 for n in re.findall(r"parents\[(\d)", code)
    )
    return "/".join(parts[: len(parts) - ups])


class Shell:
    def __init__(
        self, repository: Repository, disk: Disk, on_command: Callable[[Command], None], notes: list[Note]
    ) -> None:
        self._repository, self._disk, self._on_command, self._notes = repository, disk, on_command, notes
        self.scope = Scope()
        self.files: list[str] = []
        """Every script that was read."""
        self._functions: dict[str, tuple[Node, Place]] = {}
        self._uncalled: dict[str, Place] = {}
        self._exports: dict[str, Place] = {}
        self._read: set[str] = set()
        self._entered: list[str] = []
        self._start = Place("")
        self._certain = True
        self._redirects: dict[int, list[Node]] = {}
        self._piped: list[str] = []
        self._printed: list[str] | None = None
        """What the commands within `$(...)` have printed."""
        self._statements = 0

    def read_script(self, file: str, arguments: Sequence[str] = ()) -> None:
        self.files.append(file)
        variables, own = self.scope.variables, Value((join(CHECKOUT, file),))
        outer, variables["BASH_SOURCE"] = variables.get("BASH_SOURCE", own), own
        variables.setdefault("0", own)
        with self._entering(file, arguments):
            self.read(self._repository.text(file), Place(file, 1))
        variables["BASH_SOURCE"] = outer

    def read(self, text: str, start: Place) -> None:
        outer, self._start = self._start, start
        program = parse(text)
        for node in errors(program):
            last = self._place(node).line + source(node).rstrip().count("\n")
            self._leave_out(node, f"syntax that cannot be parsed: up to line {last}, commands may be missed")
        self._run(program)
        self._start = outer

    def export(self, assignments: Iterable[str], place: Place) -> None:
        names = [assignment.partition("=")[0] for assignment in assignments]
        self.scope.exported |= set(names)
        self._exports |= dict.fromkeys(names, place)

    def unread_exports(self) -> dict[str, Place]:
        return {name: place for name, place in self._exports.items() if name not in self._read}

    def finish(self) -> None:
        for name, place in self._uncalled.items():
            self._notes.append(Note(Topic.LEFT_OUT, place, f"`{name}` is never called"))

    def fields(self, text: str) -> tuple[list[str], frozenset[Place]]:
        """The words of `text`, expanded, and the assignments that went into them."""
        command, expansion = parse(f": {text}").children[0], self._expansion()
        return expansion.fields(command.children_by_field_name("argument")), frozenset(expansion.sources)

    @contextmanager
    def subshell(self, scope: Scope | None = None) -> Iterator[None]:
        outer, self.scope = self.scope, (scope or self.scope).copy()
        yield
        self.scope = outer

    def _run(self, node: Node) -> bool | None:
        """Follow a statement. The answer is whether it succeeds."""
        self._statements += 1
        if self._statements == _MOST_STATEMENTS:
            self._leave_out(node, f"all from here on: reading stops after {_MOST_STATEMENTS} statements")
        parts = [child for child in node.named_children if not child.is_extra]
        if self._statements >= _MOST_STATEMENTS or not parts:
            return None
        match node.type:
            case "command":
                return self._command(node)
            case "redirected_statement":
                return self._redirected(parts[0], node.children_by_field_name("redirect"))
            case "test_command":
                return decide(node, self._expansion(), lambda p: bool(self._disk.origin(self.scope.path(p))))
            case "negated_command":
                return negate(self._run(parts[0]))
            case "list":
                return self._list(parts[0], next(c.type for c in node.children if not c.is_named), parts[-1])
            case "variable_assignment":
                self._assign(node)
            case "declaration_command":
                self._run_all(parts)
                if node.children[0].type == "export":
                    self.export(map(source, parts), self._place(node))
            case "unset_command":
                for name in parts:
                    self.scope.variables.pop(source(name), None)
            case "if_statement":
                self._choose(self._if_branches(node))
            case "case_statement":
                self._choose(self._case_branches(node))
            case "for_statement":
                self._loop(source(parts[0]), node.children_by_field_name("value"), parts[-1])
            case "function_definition":
                self._functions[source(parts[0])] = parts[-1], self._start
                self._uncalled |= {source(parts[0]): self._place(node)} if builds(source(node)) else {}
            case "subshell" | "pipeline":
                with self.subshell():
                    self._run_all(parts)
                self._piped = []
            case _:
                self._run_all(parts)
        return None

    def _run_all(self, nodes: Iterable[Node]) -> bool | None:
        return [None, *map(self._run, nodes)][-1]

    def _assign(self, node: Node) -> None:
        name, value = source(node.children[0]), node.child_by_field_name("value")
        expansion = self._expansion()
        before = self.scope.variables.get(name, Value(())).items if node.children[1].type == "+=" else ()
        if value and value.type == "array":
            words = expansion.fields(child for child in value.named_children if not child.is_extra)
            items = (*before, *self._globbed(words))
        else:
            items = ("".join(before) + expansion.text(value),)
        self.scope.variables[name] = Value(items, frozenset({self._place(node), *expansion.sources}))

    def _list(self, left: Node, operator: str, right: Node) -> bool | None:
        first = self._run(left)
        if first is (operator == "||"):
            self._pass_over([right])
            return first
        # What follows `&&` is the script's plan. What follows `||`, or a test, may never happen.
        with self._doubt(first is None and (operator == "||" or left.type == "test_command")):
            return combine(first, operator, self._run(right))

    def _if_branches(self, node: Node) -> Iterator[tuple[bool | None, list[Node]]]:
        clauses = [child for child in node.children if child.type in ("elif_clause", "else_clause")]
        for clause in [node, *clauses]:
            own = [child for child in clause.children if child not in clauses and not child.is_extra]
            then = next((n for n, child in enumerate(own) if child.type == "then"), 0)
            test, body = ([child for child in part if child.is_named] for part in (own[:then], own[then:]))
            yield self._run_all(test) if test else True, body

    def _case_branches(self, node: Node) -> Iterator[tuple[bool | None, list[Node]]]:
        text = self._expansion().text
        subject = text(node.child_by_field_name("value"))
        for item in (child for child in node.children if child.type == "case_item"):
            patterns = item.children_by_field_name("value")
            fits = any(fnmatchcase(subject, text(p)) for p in patterns) if known(subject) else None
            yield fits, [child for child in item.named_children if child not in patterns]

    def _choose(self, branches: Iterable[tuple[bool | None, list[Node]]]) -> None:
        """Follow each branch that could be taken. The first of them sets the variables and the folder."""
        before, decided, followed = self.scope.copy(), False, False
        for taken, body in branches:
            if decided or taken is False:
                self._pass_over(body)
            elif followed:
                with self._doubt(True), self.subshell(before):
                    self._run_all(body)
            else:
                with self._doubt(taken is None):
                    self._run_all(body)
            decided, followed = decided or taken is True, followed or taken is not False

    def _loop(self, name: str, values: list[Node], body: Node) -> None:
        expansion = self._expansion()
        for item in self._globbed(expansion.fields(values)) if values else [unknown("$@")]:
            self.scope.variables[name] = Value((item,), frozenset(expansion.sources))
            self._run(body)

    def _redirected(self, body: Node, redirects: list[Node]) -> bool | None:
        """The grammar hangs a redirect on the whole of `a && b`. It belongs to the last command."""
        last = body
        while last.type in ("list", "pipeline", "negated_command"):
            last = last.named_children[-1]
        self._redirects[last.id] = redirects
        answer = self._run(body)
        self._redirects.pop(last.id, None)
        return answer

    def _command(self, node: Node) -> bool | None:
        redirects = self._redirects.get(node.id, [])
        command = Command.of(node, redirects, self._expansion(), self.scope, self._place(node))
        words, stdin, self._piped = self._globbed(command.words), command.stdin or self._piped, []
        if words[:1] == ["cat"] and node.next_sibling and node.next_sibling.type == "|":
            self._piped = words[1:]
        elif words and not self._follow(command.place, *words):
            self._on_command(command._replace(words=words, stdin=stdin, certain=self._certain))
        return {"true": True, "false": False}.get(" ".join(words))

    def _follow(self, place: Place, name: str, *arguments: str) -> bool:
        """Follow a command that only leads elsewhere in the build. False for any other."""
        operands = Arguments(arguments).operands
        if name in self._functions and name not in self._entered:
            self._uncalled.pop(name, None)
            outer, (body, self._start) = self._start, self._functions[name]
            with self._entering(name, arguments):
                self._run(body)
            self._start = outer
        elif name in ("cd", "pushd", "popd"):
            self.scope.move(name, *operands[:1])
        elif name == "set" and arguments[:1] == ("--",):
            self.scope.set_arguments(arguments[1:])
        elif self._printed is not None:
            self._printed.append(_installed_folder(name, arguments) or self._output(name, operands))
        elif name in ("bash", "sh") and len(arguments) == 2 and re.fullmatch(r"-\w*c", arguments[0]):
            with self.subshell():
                self.read(arguments[1], place)
        elif name in ("source", ".", "bash", "sh") and operands:
            return self._include(operands[0], operands[1:], sourced=name in ("source", "."))
        else:
            return name.endswith(".sh") and self._include(name, arguments, sourced=False)
        return True

    def _include(self, path: str, arguments: Sequence[str], *, sourced: bool) -> bool:
        file = self._disk.likely_origin(self.scope.path(path))
        if file is None or file in self._entered or file not in self._repository.files:
            return False
        if sourced:
            self.read_script(file, arguments)
        else:
            with self.subshell():
                self.scope.variables.pop("0", None)
                self.read_script(file, arguments)
        return True

    def _output(self, name: str, operands: list[str]) -> str:
        """What the commands print with which a script finds its own folder, or a pin kept in a file."""
        path = self.scope.path(operands[0] if operands else ".")
        if name in ("pwd", "realpath", "readlink"):
            return path
        if name in ("dirname", "basename") and len(operands) == 1:
            return str(getattr(posixpath, name)(operands[0]) or ".")
        if [name, *operands] == ["git", "rev-parse"] and self._disk.origin(self.scope.folder):
            return CHECKOUT
        if name == "cat" and (file := self._disk.origin(path)) and file in self._repository.files:
            return self._repository.text(file).strip()
        return " ".join(operands) if name == "echo" else unknown("$(...)")

    def _substitute(self, node: Node) -> str | None:
        outer, self._printed = self._printed, []
        with self.subshell():
            self._run_all(node.named_children)
        printed, self._printed = self._printed, outer
        return printed[0] if len(printed) == 1 else None

    def _expansion(self) -> Expansion:
        self.scope.variables["PWD"] = Value((self.scope.folder,))
        return Expansion(self.scope.variables, self._read, self._substitute)

    def _globbed(self, words: list[str]) -> list[str]:
        return [m for w in words for m in ("*" in w and self._disk.glob(self.scope.path(w))) or [w]]

    @contextmanager
    def _entering(self, name: str, arguments: Sequence[str]) -> Iterator[None]:
        self._entered.append(name)
        with self.scope.given(arguments):
            yield
        self._entered.pop()

    @contextmanager
    def _doubt(self, doubtful: bool) -> Iterator[None]:
        outer, self._certain = self._certain, self._certain and not doubtful
        yield
        self._certain = outer

    def _pass_over(self, body: list[Node]) -> None:
        if any(builds(source(node)) for node in body):
            self._leave_out(body[0], "a branch that the default settings do not take")

    def _place(self, node: Node) -> Place:
        return Place(self._start.file, self._start.line + node.start_point[0])

    def _leave_out(self, node: Node, text: str) -> None:
        self._notes.append(Note(Topic.LEFT_OUT, self._place(node), text))
