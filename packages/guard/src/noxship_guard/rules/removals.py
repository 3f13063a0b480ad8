"""Whether a check that has no successor is a loss. Most are not: they go with the code they were about."""

import ast
import re

from noxship_guard.rules.strictness import is_count, is_whole
from noxship_guard.syntax.changes import Change
from noxship_guard.syntax.checks import Check, Kind
from noxship_guard.syntax.code import Scope
from noxship_guard.syntax.nodes import expressions, is_assertion, words

_SAYS_NOTHING = {"self", "cls", "args", "config", "len", "all", "any", "sum", "abs", "torch", "np"}
_SUPPORT = re.compile(r"support|compatib|implemented", re.IGNORECASE)
_SETTINGS = re.compile(r"(^|_)(args|config|cfg)$")


def is_loss(old: Check, scope: Scope, change: Change, partners: set[ast.expr]) -> bool:
    """`scope` is what its function is now. `partners` are the numeric checks that old ones became."""
    return (
        old.is_numeric
        and not _is_precondition(old)
        and _code_remains(old, scope, change)
        and not _said_another_way(old, scope, partners)
    )


def refuses_input(old: Check) -> bool:
    """Outside tests, `assert pp_size == 1` refuses an input, and goes when that is supported."""
    return not old.scope.module.is_test and old.kind is Kind.EQUAL and is_count(old)


def states_support(old: Check) -> bool:
    """Outside tests, `assert stage <= 1, "not supported"` is eased when more comes to be supported."""
    if old.scope.module.is_test or not _on_whole_number(old):
        return False
    holders = (s for s in old.scope.statements if isinstance(s, ast.Assert) and old.node in ast.walk(s.test))
    return any(_SUPPORT.search(word) for holder in holders if holder.msg for word in words(holder.msg))


def _is_precondition(old: Check) -> bool:
    """Outside tests, a whole number limits a size, a sign, an argument or a setting to what is supported."""
    if old.scope.module.is_test or not _on_whole_number(old):
        return False
    parts = [part for operand in old.operands for part in ast.walk(operand)]
    # An entry or a call's result is data, as in `metrics["kl"] == 0`, whoever hands it in.
    is_data = any(isinstance(part, ast.Subscript | ast.Call) for part in parts)
    is_argument = not is_data and _variables(old) <= {*old.scope.parameters}
    is_sign = old.kind is Kind.ABOVE and old.limits["bound"] == (0,)
    return is_count(old) or is_argument or is_sign or all(map(_SETTINGS.search, _variables(old)))


def _on_whole_number(old: Check) -> bool:
    if old.kind is Kind.CLOSE:
        return any(map(_lists_whole_numbers, old.operands))
    number = old.expected or old.slack.get("bound")
    return bool(number and is_whole(number))


def _lists_whole_numbers(node: ast.expr) -> bool:
    """`assert_close(ids, tensor([4, 5]))` is an equality, for all its tolerance."""
    match node:
        case ast.List(elts=items):
            return all(map(_lists_whole_numbers, items))
        case ast.Call(args=[ast.List() as inner]) | ast.UnaryOp(operand=inner):
            return _lists_whole_numbers(inner)
    return isinstance(node, ast.Constant) and isinstance(node.value, int)


def _variables(old: Check) -> set[str]:
    return {part.id for operand in old.operands for part in ast.walk(operand) if isinstance(part, ast.Name)}


def _code_remains(old: Check, scope: Scope, change: Change) -> bool:
    """False if the check went together with the variable or the feature that it was about."""
    for name in _variables(old) & {*old.scope.assigned, *old.scope.parameters}:
        if _times_bound(name, scope) < _times_bound(name, old.scope):
            return False
    if old.scope.module.is_test and _set_up(old, scope) - scope.words:
        return False
    about = (*old.operands, *old.scope.branches_around(old.node), *_iterated(old))
    return not any(change.retired(word) for node in about for word in words(node))


def _set_up(old: Check, scope: Scope) -> frozenset[str]:
    """The names that a test must still use, for the check to be about the same thing."""
    if scope.name != old.scope.name:  # Tests look alike, so this may well be another test.
        return old.scope.working_words
    # An exact value follows from the steps that lead up to it. A bound outlasts them, and so does "none".
    if old.target == (0,) or not (old.kind is Kind.EQUAL or _on_whole_number(old)):
        return frozenset()
    local = {*old.scope.assigned, *old.scope.parameters} - {"self", "cls"}
    needed: set[str] = set()
    for statement in reversed(old.scope.statements):
        if statement.lineno < old.node.lineno and not is_assertion(statement):
            step = {word for part in expressions(statement) for word in words(part)}
            if step & local & (needed | _variables(old)):
                needed |= step
    return frozenset(needed)


def _iterated(old: Check) -> list[ast.expr]:
    """The `batch.mask` of `all(m == 1 for m in batch.mask)`."""
    parts = (part for test in _asserted(old.scope) for part in ast.walk(test))
    loops = (p for p in parts if isinstance(p, ast.GeneratorExp | ast.ListComp) and old.node in ast.walk(p))
    return [generator.iter for loop in loops for generator in loop.generators]


def _times_bound(name: str, scope: Scope) -> int:
    return len(scope.assigned.get(name, ())) or int(name in scope.parameters)


def _said_another_way(old: Check, scope: Scope, partners: set[ast.expr]) -> bool:
    """Whether an assertion that the function has gained may be the old one."""
    known = {ast.dump(test) for test in _asserted(old.scope)}
    fresh = [test for test in _asserted(scope) if ast.dump(test) not in known]
    if not _on_whole_number(old):  # A project's own `assert_near(a, b)` is known by its operands.
        operands = set(map(ast.dump, old.operands))
        calls = (test for test in fresh if isinstance(test, ast.Call))
        return len(operands) > 1 and any(operands <= set(map(ast.dump, call.args)) for call in calls)
    # Counts and indices can be checked in many ways, so any assertion on them will do.
    measured = {word for operand in old.operands for word in words(operand)} - _SAYS_NOTHING
    return any(measured.intersection(words(test)) and partners.isdisjoint(ast.walk(test)) for test in fresh)


def _asserted(scope: Scope) -> list[ast.expr]:
    statements = (s for s in scope.statements if is_assertion(s) and not isinstance(s, ast.If))
    return [next(expressions(statement)) for statement in statements]
