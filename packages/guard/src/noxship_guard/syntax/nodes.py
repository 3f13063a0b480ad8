"""What one node of a syntax tree names, holds or assigns."""

import ast
from collections.abc import Iterator

_COMPOUND = (
    ast.If,
    ast.For,
    ast.AsyncFor,
    ast.While,
    ast.With,
    ast.AsyncWith,
    ast.Try,
    ast.TryStar,
    ast.Match,
)


def dotted_name(node: ast.expr) -> str:
    """`a.b.c` for such an expression, and "" for any other."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=value, attr=name) if head := dotted_name(value):
            return f"{head}.{name}"
    return ""


def callee(node: ast.AST) -> str:
    """The last name of the function that a call calls, and "" for any other node."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
    return ""


def words(node: ast.AST) -> Iterator[str]:
    """The names, keywords and strings in an expression."""
    for part in ast.walk(node):
        match part:
            case ast.Name(id=word) | ast.Attribute(attr=word) | ast.Constant(value=str(word)):
                yield word
            case ast.keyword(arg=str(word)):
                yield word


def expressions(statement: ast.stmt) -> Iterator[ast.expr]:
    """A statement's own expressions, without those of the statements inside it."""
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.expr):
            yield child
        elif isinstance(child, ast.withitem):
            yield child.context_expr


def is_assertion(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(body=body):
            return all(map(is_assertion, body))
        case ast.Expr(value=value):
            return callee(value).lstrip("_").startswith("assert")
    return isinstance(statement, ast.Assert)


def nesting(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def flattened(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        yield statement
        if isinstance(statement, _COMPOUND):
            clauses = getattr(statement, "handlers", None) or getattr(statement, "cases", ())
            blocks = [getattr(statement, "body", None), *(clause.body for clause in clauses)]
            blocks += [getattr(statement, "orelse", None), getattr(statement, "finalbody", None)]
            for block in filter(None, blocks):
                yield from flattened(block)


def defaults(args: ast.arguments) -> Iterator[tuple[str, ast.expr]]:
    positional = reversed([*args.posonlyargs, *args.args])
    pairs = [
        *zip(positional, reversed(args.defaults), strict=False),
        *zip(args.kwonlyargs, args.kw_defaults, strict=True),
    ]
    return ((arg.arg, default) for arg, default in pairs if default)


def assignments(statement: ast.stmt) -> Iterator[tuple[str, ast.expr]]:
    match statement:
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                yield from _unpack(target, value)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield from _unpack(target, value)
        case ast.AugAssign(target=target) | ast.For(target=target):
            # The name varies. Binding it to itself keeps it from passing for a constant.
            yield from _unpack(target, target)


def _unpack(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    match target, value:
        case ast.Tuple(elts=names), ast.Tuple(elts=values) if len(names) == len(values):
            for pair in zip(names, values, strict=True):
                yield from _unpack(*pair)
        case ast.Tuple(), ast.IfExp(body=body, orelse=orelse):
            yield from _unpack(target, body)
            yield from _unpack(target, orelse)
        case ast.Tuple(elts=names), _:
            for name in names:
                yield from _unpack(name, name)
        case _ if dotted := dotted_name(target):
            yield dotted, value
