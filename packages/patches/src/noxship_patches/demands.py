"""What the upstreams demand of a release, for `guard` to compare."""

import os

from msgspec import Struct

from noxship_core import Project
from noxship_core.demands import TEST_NAMES, Demand, Tests, pytest_filters
from noxship_patches.config import Probes


class _Upstream(Struct):
    """The keys that count here. A fault in any other is for the step `patches` to report."""

    probes: Probes | None = None
    release: bool = True


def probe_demands(project: Project) -> list[Demand]:
    return [
        Demand(
            f"upstream.{name}.probes",
            tests=(
                Tests(_paths(upstream.probes), (), TEST_NAMES, pytest_filters(upstream.probes.arguments)),
            ),
        )
        for name, upstream in project.tables("upstream", _Upstream).items()
        if upstream.probes and upstream.release
    ]


def probe_paths(project: Project) -> list[str]:
    upstreams = project.tables("upstream", _Upstream).values()
    return [path for upstream in upstreams if upstream.probes for path in _paths(upstream.probes)]


def _paths(probes: Probes) -> tuple[str, ...]:
    return tuple(map(os.path.normpath, probes.paths))
