import pytest

from noxship.kinds import KINDS
from noxship_core import Result, Step, UserError
from noxship_engine import skips
from noxship_engine.plan import Plan


def step(name, *needs, **fields):
    return Step(name=name, description="", action=lambda run: Result(""), needs=needs, **fields)


PLAN = Plan(KINDS, [
    step("patches-server"),
    step("env-cpu", "patches-server"),
    step("test-slow", "env-cpu", release=False),
    step("parallel-a", "env-cpu"),
    step("parallel-b", "env-cpu"),
])  # fmt: skip


def test_a_kind_stands_for_its_steps_and_a_name_outweighs_it():
    given = ["parallel-b=needs tp=8", "parallel = no GPU", "env=offline"]
    expected = {"env-cpu": "offline", "parallel-a": "no GPU", "parallel-b": "needs tp=8"}
    assert skips.resolve(PLAN, given) == expected


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (["patches=why"], "cannot be skipped"),
        (["patches-server=why"], "cannot be skipped"),
        (["parallel"], "needs a reason"),
        (["parallel= "], "needs a reason"),
        (["paralel=why"], "Did you mean `parallel`"),
        (["test-slow=why"], "no such step"),
        (["env-cpu=why", "parallel-a=why"], "parallel-b needs env-cpu"),
    ],
)
def test_a_skip_that_is_refused(given, said):
    with pytest.raises(UserError, match=said):
        skips.resolve(PLAN, given)
