import pytest

USER = (
    "from lib.tools import scale\nfrom . import tools\nimport lib.tools as t\n\nx = tools.LIMIT + t.LIMIT\n"
)
TOOLS = """\
LIMIT = 1


def scale(x, /, by=2, *, exact=False):
    return x * by


def wrapped(f):
    return f


@wrapped
def hidden(x):
    return x


class Box:
    def __init__(self, size):
        self.size = size

    def own(self, n):
        return n

    def shared(self, n):
        return n

    def run(self):
        return None
"""
CHILD = (
    "from lib.tools import Box\n\n\nclass Child(Box):\n    def shared(self, n, more=0):\n        return n\n"
)


@pytest.fixture
def check(bench):
    def check(edits, more=()):
        bench.release("v2", {"lib/tools.py": TOOLS, "lib/user.py": USER, "lib/child.py": CHILD, **dict(more)})
        bench.series(a=edits)
        return bench.declare(rev="v2").verify().findings

    return check


def test_a_removed_name_that_another_file_uses(check):
    findings = check({"lib/tools.py": TOOLS.replace("scale", "resize").replace("LIMIT", "MOST")})

    assert [finding.id for finding in findings] == [
        "removed-name:lib:lib/user.py:tools.scale",
        "removed-name:lib:lib/user.py:tools.LIMIT",
    ]
    assert findings[0].place == "patches/a.patch:1"
    assert findings[0].message.startswith("lib/user.py:1: it uses `tools.scale`")


def test_a_module_that_is_renamed(check):
    findings = check({"lib/tools.py": None, "lib/kit.py": TOOLS, "lib/child.py": ("lib.tools", "lib.kit")})

    assert [finding.id for finding in findings] == ["removed-name:lib:lib/user.py:tools"]


def test_a_name_that_a_package_no_longer_passes_on(check):
    more = {
        "lib/__init__.py": "from .tools import scale\n",
        "tests/t.py": "def f():\n    from lib import scale\n",
    }

    assert [f.id for f in check({"lib/__init__.py": ""}, more)] == ["removed-name:lib:tests/t.py:lib.scale"]


@pytest.mark.parametrize(
    ("tools", "user"),
    [
        ("from lib.pool import *\n", "from lib.tools import scale\n"),
        ("def __getattr__(name): ...\n", "from lib.tools import scale\n"),
        ("from lib.pool import Pool as scale\n", "from lib.tools import scale\n"),
        ("", "try:\n    from lib.tools import scale\nexcept ImportError:\n    scale = None\n"),
        ("", "from other.tools import scale\nfrom lib.tools import never_there\n"),
        ("", "from lib import tools\n\n\ndef f(tools):\n    return tools.scale\n"),
    ],
)
def test_no_alarm_where_the_import_may_work_or_never_did(check, tools, user):
    findings = check({"lib/tools.py": tools + TOOLS.replace("scale", "resize")}, {"lib/user.py": user})

    assert findings == []


def test_calls_that_cannot_fit_and_those_that_may(check):
    calls = {
        "scale(1, fast=True)": "an unexpected keyword argument 'fast'",
        "tools.scale(1, 2, 3)": "too many positional arguments",
        "t.scale(by=1)": "missing a required argument: 'x'",
        "tools.Box()": "missing a required argument: 'size'",
        "lib.child.Box(*x, depth=1)": "an unexpected keyword argument 'depth'",
    }
    fine = "scale(1, 2, exact=True)\nscale(*x)\ntools.hidden()\ntools.Box(**x)\n"
    fine += "def f(scale):\n    scale()\ntry:\n    tools.wrapped()\nexcept TypeError:\n    pass\n"
    user = f"{USER}import lib.child\n" + "".join(f"{call}\n" for call in calls) + fine
    methods = "return self.own(1, 2), self.shared(1, 2)"

    method, *findings = check({"lib/user.py": user, "lib/tools.py": ("return None", methods)})

    assert method.id == "bad-call:lib:lib/tools.py:self.own"
    assert {finding.detail: finding.message.partition("lib/tools.py: ")[2] for finding in findings} == calls


def test_an_added_argument_in_a_call_of_several_lines(check):
    call = f"{USER}scale(\n    1,\n)\n"
    [finding] = check({"lib/user.py": call.replace("1,\n", "1,\n    fast=True,\n")}, {"lib/user.py": call})

    assert finding.id == "bad-call:lib:lib/user.py:scale"


def test_the_upstreams_own_bad_call_is_not_the_patchs(check):
    call = f"{USER}scale()\n"

    assert check({"lib/user.py": call.replace("scale()", "y = scale()")}, {"lib/user.py": call}) == []
