"""Whether one check lets more through than another."""

import re

from noxship_guard.syntax.checks import Check, Kind
from noxship_guard.syntax.constants import Number, Origin
from noxship_guard.syntax.nodes import words

_COUNT = re.compile(r"\b(len|numel|size|shape|ndim|dim)\b|(\b|_)(num|size|count|rank)(\b|_)|%")


def judge(old: Check, new: Check) -> str | None:
    """The rule by which `new` is weaker than `old`, if it is."""
    if old.kind is new.kind:
        if raised_limits(old, new):
            return "tolerance" if old.kind in (Kind.CLOSE, Kind.TOLERANCE) else "bound"
        opened = old.strict and not new.strict and old.limits == new.limits
        return "bound" if opened else None
    if old.kind is Kind.EQUAL and _admits(new, old.expected):
        return "equality"
    if old.kind is Kind.CLOSE and "bound" in new.slack and _admits(new, old.expected):
        return "bound"
    return None


def raised_limits(old: Check, new: Check) -> list[tuple[Number, Number]]:
    """The limits that grew between two checks of one kind, each before and after."""
    pairs = [(before, new.slack.get(name)) for name, before in old.slack.items()]
    known = [(a, b) for a, b in pairs if a and b and (a.written or b.written)]
    if "bound" in old.slack and is_count(old):  # among whole numbers, n < 3 is n <= 2
        known = [(a, b) for a, b in known if _largest(b, new) > _largest(a, old)]
    return [(a, b) for a, b in known if b.exceeds(a) and not _is_input(b, new)]


def is_count(check: Check) -> bool:
    """Whether a check is about a size, shape or rank, as far as its names and numbers tell."""
    number = check.expected or check.slack.get("bound")
    return bool(number and is_whole(number) and _COUNT.search(check.subject[0]))


def is_whole(number: Number) -> bool:
    return all(isinstance(value, int) for value in number.values)


def follows_a_setting(check: Check, constant: Origin) -> bool:
    """A test of `FIRST_PORT <= port` is as strict with another `FIRST_PORT`, if the source works by it."""
    source = constant.scope.module
    if not check.scope.module.is_test or source.is_test or not is_whole(Number(constant.values)):
        return False
    return any(constant.name in scope.working_words for scope in source.scopes.values())


def _largest(bound: Number, check: Check) -> float:
    return max(bound.values) - check.strict


def _is_input(number: Number, check: Check) -> bool:
    """`n = 5; assert len(top(n)) <= n` is as strict with 10: the code is given the same number."""
    origin = number.origin
    if not origin or not is_whole(number) or check.kind is Kind.TOLERANCE:
        return False
    name = origin.name.removeprefix("self.")
    measured = (word for operand in check.operands for word in words(operand))
    return name in {*measured, *check.scope.working_words, *origin.scope.working_words}


def _admits(check: Check, value: Number | None) -> bool:
    """Whether a check that is no equality lets the value pass that used to be demanded."""
    bound = check.slack.get("bound")
    if not bound:
        return check.kind is Kind.CLOSE or (check.kind is Kind.ORDERED and not check.strict)
    if not value:
        return False
    value = value if check.kind is Kind.BELOW else -value
    return bound.exceeds(value) or (not check.strict and not value.exceeds(bound))
