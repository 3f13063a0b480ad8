"""An upstream in git: one commit, fetched without its history."""

import os
import posixpath
import re
from pathlib import Path

from noxship_core import UserError
from noxship_core.files import digest
from noxship_core.git import SUBMODULE, Git
from noxship_core.processes import Log
from noxship_patches.config import Declared
from noxship_patches.sources.pins import Pin
from noxship_patches.sources.store import Store

_REMOTE = re.compile(r"[^/]*:")
"""A URL, or `host:path`. Anything else is a folder."""
_HISTORY = ("+refs/heads/*:refs/all/*", "+refs/tags/*:refs/all-tags/*")


def resolve(upstream: Declared, log: Log) -> Pin:
    rev, url, store = upstream.config.rev, _url(upstream), Store.cached(upstream.name)
    commit = rev.lower() if re.fullmatch("[0-9a-fA-F]{40}", rev) else _look_up(upstream, url, store)
    _fetch(upstream, store, url, commit, log)
    return Pin(rev=rev, commit=store.git("rev-parse", f"{commit}^{{commit}}"))


def tree(upstream: Declared, pin: Pin, store: Store, log: Log) -> str:
    url, wanted = _url(upstream), upstream.config.submodules
    if not wanted:
        return _fetch(upstream, store, url, pin.commit, log)
    key = f"with-submodules-{digest([pin.commit, wanted])}"
    if not (whole := store.kept(key)):
        top = _fetch(upstream, store, url, pin.commit, log)
        store.keep(key, whole := _with_submodules(upstream, store, url, top, wanted, log))
    return whole


def _url(upstream: Declared) -> str:
    given = upstream.config.git
    return given if _REMOTE.match(given) else str(upstream.project.root / Path(given).expanduser())


def _is_local(url: str) -> bool:
    return not _REMOTE.match(url.removeprefix("file://"))


def _look_up(upstream: Declared, url: str, store: Store) -> str:
    rev = upstream.config.rev
    names = [f"refs/tags/{rev}^{{}}", f"refs/tags/{rev}", f"refs/heads/{rev}", f"{rev}^{{}}", rev]
    try:
        listing = store.remote("ls-remote", "--", url, *names)
    except UserError as error:
        fix = "Check the address, the network and your credentials."
        raise UserError(f"{upstream.place}.git", f"cannot read {url}", fix, error.detail) from None
    found = {line[41:]: line[:40] for line in listing.splitlines()}
    if commit := next(filter(None, map(found.get, names)), None):
        return commit
    # No server expands a short commit id, but a repository on this machine can.
    local = Git(Path(url.removeprefix("file://")))
    if commit := local.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{rev}^{{commit}}"):
        return commit
    fix = "Correct it. A commit needs all of its 40 digits."
    raise UserError(f"{upstream.place}.rev", f"{url} has no tag or branch `{rev}`", fix)


def _fetch(upstream: Declared, store: Store, url: str, commit: str, log: Log, trusted: bool = True) -> str:
    """The commit's tree."""
    key = f"commit-{commit}"
    if found := store.kept(key):
        return found
    log.progress(f"fetching {commit[:9]} from {url}")
    git = Git(store.path, store.remote.variables | {"GIT_PROTOCOL_FROM_USER": str(int(trusted))})
    fetch = ["-c", "fetch.unpackLimit=1", "fetch", "--no-tags", "--no-auto-gc", "--no-recurse-submodules"]
    if _is_local(url):  # Packing tightly pays only on a network, and takes half of the time.
        fetch += ["--upload-pack=git -c pack.window=0 -c pack.compression=1 upload-pack"]
    with store.lock():
        (store.path / "shallow.lock").unlink(missing_ok=True)  # Left by a fetch that was killed.
        done = git.run(*fetch, "--depth=1", "--", url, commit)
        if re.search(rb"unadvertised object|does not support shallow", done.stderr):
            log.progress("the server sends no single commit, so fetching its history")
            deepen = ["--unshallow"] * (store.path / "shallow").exists()
            done = git.run(*fetch, *deepen, "--", url, *_HISTORY)
    if done.returncode or not (found := store.git.ask("rev-parse", "--verify", "-q", f"{commit}^{{tree}}")):
        fix = "Check the address, the network and your credentials, and that the commit is still there."
        detail = os.fsdecode(done.stderr).strip()
        raise UserError(f"{upstream.place}.git", f"cannot fetch {commit} from {url}", fix, detail)
    store.keep(key, commit)
    return found


def _with_submodules(
    upstream: Declared, store: Store, url: str, top: str, wanted: bool | tuple[str, ...], log: Log
) -> str:
    """`top` with the wanted submodules' files in place of their links, and theirs in turn."""
    links = {path: blob.id for path, blob in store.git.files(top).items() if blob.mode == SUBMODULE}
    paths = list(links) if isinstance(wanted, bool) else [posixpath.normpath(path) for path in wanted]
    addresses = _addresses(store, top)
    for path in paths:
        if path not in links or path not in addresses:
            fix = f"Its submodules are: {', '.join(sorted(links.keys() & addresses.keys())) or 'none'}."
            raise UserError(f"{upstream.place}.submodules", f"`{path}` is no submodule of {url}", fix)
        address = _joined(url, addresses[path])
        # As git does, keep a repository from elsewhere from naming a folder of this machine.
        trusted = address != addresses[path] or _is_local(url)
        inner = _fetch(upstream, store, address, links[path], log, trusted)
        files = store.git.files(_with_submodules(upstream, store, address, inner, True, log))
        moved = {f"{path}/{name}": blob for name, blob in files.items()}
        top = store.git.with_files(top, {path: None, **moved})
    return top


def _addresses(store: Store, top: str) -> dict[str, str]:
    """The URL of each submodule, by its path."""
    listing = store.git.ask("config", "--blob", f"{top}:.gitmodules", "--list", "-z") or ""
    settings = {key: value for key, _, value in (entry.partition("\n") for entry in listing.split("\0"))}
    sections = (key.removesuffix(".url") for key in settings if key.endswith(".url"))
    return {settings.get(f"{section}.path", ""): settings[f"{section}.url"] for section in sections}


def _joined(parent: str, address: str) -> str:
    """A submodule's address may be relative to its parent's, as in `../kernels.git`."""
    if not address.startswith(("./", "../")):
        return address
    host = re.match(r"\w+://[^/]*|[^/]*:|", parent)
    assert host
    return host[0] + posixpath.normpath(posixpath.join(parent[host.end() :], address))
