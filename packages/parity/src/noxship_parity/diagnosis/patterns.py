"""What the failing cases have in common, and whether they fall into separate faults."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations

from noxship_parity.cases import Case

LONGEST = 4
"""The most features and variants that one explanation names."""
MOST_GUESSES = 2_000


def separate(failed: Mapping[Case, set[str]], passed: Sequence[Case], *, isolated: bool) -> list[list[Case]]:
    """The failing cases of each fault. `failed` gives what is wrong in each, and one may have two.

    A fault is a few features that no passing case has together. Where the cases are not so clear-cut, they
    count as one fault, unless they were `isolated`: then each simplest failing case stands for one.
    """
    traits = {case: {*case.features, *case.choices} for case in [*failed, *passed]}
    faults: dict[Case, list[Case]] = {}
    explained: set[Case] = set()
    for case in sorted(failed, key=lambda case: (len(case.features), case.size)):
        if case in explained:
            continue
        own = [*case.features, *case.choices]
        counts = (n for n in range(LONGEST + 1) if math.comb(len(own), n) <= MOST_GUESSES)
        some = (set(each) for n in counts for each in combinations(own, n))
        clear = [each for each in some if not any(each <= traits[other] for other in passed)]
        if not clear and not isolated:
            return [list(failed)]
        similar = [other for other, wrong in failed.items() if wrong & failed[case]]
        fault = max(([o for o in similar if each <= traits[o]] for each in clear or [traits[case]]), key=len)
        # `etp != tp` may fail with one more dimension here and with another there, and be one fault.
        twins = (o for o in faults if failed[o] == failed[case] and {*o.features} & {*case.features})
        faults.setdefault(next(twins, case), []).extend(fault)
        explained.update(fault)
    return [list(dict.fromkeys(fault)) for fault in faults.values()]


def describe(failed: Sequence[Case], ran: Sequence[Case]) -> str:
    """The end of a sentence about the failing cases, such as `: exactly those with tp > 1`."""
    shared = [each for each in failed[0].features if all(each in case.features for case in failed)]
    # A feature that every case has tells nothing, if there is another to name.
    if shared := [each for each in shared if any(each not in case.features for case in ran)] or shared:
        alike = {case.arrangement for case in ran if set(shared) <= set(case.features)}
        exactly = alike == {case.arrangement for case in failed}
        text = f": {'exactly those' if exactly else 'all'} with {' and '.join(shared)}"
    else:
        text = f", which have no dimension{' or switch' * any(case.switches for case in ran)} in common"
    # A variant is to blame only if another was tried with the same features.
    tried = [case for case in ran if set(shared) <= set(case.features)]
    choices = [
        each
        for each in failed[0].choices
        if all(each in case.choices for case in failed) and any(each not in case.choices for case in tried)
    ]
    return f"{text}, only with {' and '.join(choices)}" if choices else text
