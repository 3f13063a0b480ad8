"""From a declaration to a pin, and from a pin to the pristine tree."""

from noxship_core import UserError
from noxship_core.files import write_atomic
from noxship_core.processes import Log
from noxship_patches.config import Declared
from noxship_patches.sources import git, pins, pypi
from noxship_patches.sources.pins import Pin
from noxship_patches.sources.store import Store


def resolve(upstream: Declared, log: Log) -> Pin:
    return git.resolve(upstream, log) if upstream.config.git else pypi.resolve(upstream, log)


def pristine(upstream: Declared, pin: Pin, store: Store, log: Log) -> str:
    """The tree that the patches' paths refer to. It is fetched once, and then needs no network."""
    if not pin.commit:
        return pypi.tree(upstream, pin, store, log)
    tree, root = git.tree(upstream, pin, store, log), upstream.config.root
    if root and store.git.ask("cat-file", "-t", f"{tree}:{root}") != "tree":
        raise UserError(f"{upstream.place}.root", f"{pin.label} has no folder `{root}`", "Correct it.")
    return tree


def renew(upstream: Declared, log: Log, upgrade: bool) -> bool:
    """Write the lock if it is stale or `upgrade` finds another pin. Returns whether it changed."""
    if not (upgrade or pins.staleness(upstream)) or (pin := resolve(upstream, log)) == pins.read(upstream):
        return False
    write_atomic(upstream.project.root / upstream.lock_file, pin.text())
    return True
