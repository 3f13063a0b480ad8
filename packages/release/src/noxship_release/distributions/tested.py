"""What the steps of a release ran, as far as its distributions must agree with it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from noxship_core import Environment, Project, Receipt, Upstream

T = TypeVar("T")


class Tested(Struct, frozen=True):
    read: frozenset[str] = frozenset()
    """The repository's files that were read while its code ran."""
    environments: tuple[Environment, ...] = ()
    upstreams: tuple[Upstream, ...] = ()

    @classmethod
    def of(cls, receipts: Iterable[Receipt]) -> "Tested":
        read, environments, upstreams = set[str](), [], []
        for receipt in receipts:
            if environment := output(receipt, Environment):
                environments.append(environment)
            elif upstream := output(receipt, Upstream):
                upstreams.append(upstream)
            elif receipt.step != "lint":  # A linter reads every file, and runs none.
                read.update(receipt.observed.files())
        return cls(frozenset(read), tuple(environments), tuple(upstreams))

    @classmethod
    def patches(cls, project: Project) -> "Tested":
        """Only the patched upstreams, for a release that is built again after its receipts are gone."""
        upstreams = project.table("upstream", dict[str, dict[str, object]])
        steps = [f"patches-{name}" for name, table in upstreams.items() if table.get("release", True)]
        return cls.of(project.provide(steps).values())

    def interpreters(self) -> dict[str, str]:
        """The versions of those that are on this machine, by path."""
        found = ((each.python, re.search(r"3\.\d+\.\d+", each.interpreter)) for each in self.environments)
        return {path: version[0] for path, version in found if version and Path(path).exists()}


def output(receipt: Receipt, kind: type[T]) -> T | None:
    try:
        return msgspec.convert(receipt.result.outputs, kind)
    except msgspec.ValidationError:
        return None
