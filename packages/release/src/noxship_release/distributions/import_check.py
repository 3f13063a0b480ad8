"""Run as a script in the clean environment: imports what was installed, and loads its entry points.

It has only the standard library, and must run on whichever Python the project supports.
"""

import json
import os
import re
import sys
import traceback
from importlib import import_module, metadata
from pathlib import Path


def top_modules(distribution: str) -> "list[str]":
    """Its outermost packages and modules, looking through namespace packages."""
    files = [file for file in metadata.files(distribution) or [] if file.suffix in (".py", ".so", ".pyd")]
    packages = {file.parts[:-1] for file in files if file.name == "__init__.py"}
    names = set()
    for file in files:
        module = (*file.parts[:-1], file.name.partition(".")[0])
        names.add(next((module[:n] for n in range(1, len(module)) if module[:n] in packages), module))
    # In a namespace, loose files beside packages may be scripts or native libraries.
    spaces = {name[0] for name in names if name in packages}
    loose = [name for name in names if name not in packages and name[0] not in spaces]
    # Several of them may be examples, which run when imported. Their folder stands for them.
    tops = [name[0] for name in loose]
    wanted = {name[:1] if tops.count(name[0]) > 1 else name for name in loose} | names & packages
    return sorted(".".join(n) for n in wanted if all(map(str.isidentifier, n)) and n[-1] != "__main__")


def absent_dependency(error: BaseException, own: "set[str]") -> "str | None":
    name = error.name if isinstance(error, ModuleNotFoundError) else None
    return name if name and name.partition(".")[0] not in own else None


def wrong_version(name: str, module: object, distribution: str, task: "dict[str, str]") -> bool:
    """A vendored package has a version of its own."""
    said = str(getattr(module, "__version__", task["version"])).lstrip("v").partition("+")[0]
    is_main = name.lower().replace("_", "-") == distribution
    return said != task["version"] and (said == task["previous"] or is_main)


def entry_point_problem(entry: metadata.EntryPoint, own: "set[str]", no_deps: bool) -> "tuple[str, bool]":
    """Why it does not resolve, if it does not, and whether that is the wheel's own fault."""
    is_script = entry.group in ("console_scripts", "gui_scripts")
    if not (named := re.fullmatch(r"([\w.]+) *(?:: *(\w+)[\w.]*)? *(\[.*\])?", entry.value.strip())):
        return ("that is not MODULE:NAME", True) if is_script else ("", False)  # Some groups hold data.
    try:
        loaded = entry.load()
    except BaseException as error:
        if not (absent := absent_dependency(error, own)):
            return f"{type(error).__name__}: {error}", True
        if named[1].partition(".")[0] in own and not is_written(named[1], named[2]):
            return "the wheel has no such module, or the module no such name", True
        # A plugin imports the program that it extends, and need not require it.
        return (f"it imports {absent}" if is_script and not named[3] and not no_deps else ""), False
    return ("that cannot be called", True) if is_script and not callable(loaded) else ("", False)


def is_written(module: str, name: "str | None") -> bool:
    """What can be told of a module that cannot be imported here."""
    *packages, last = module.split(".")
    for folder in (Path(root, *packages) for root in sys.path):
        for file in [*folder.glob(f"{last}.*"), *folder.glob(f"{last}/__init__.*")]:
            words = rf"\b{name or ''}\b|import \*|__getattr__".encode()
            return file.suffix != ".py" or bool(re.search(words, file.read_bytes()))
    return False


def main(task_file: str, answer_file: str) -> None:
    task = json.loads(Path(task_file).read_text())
    distributions, no_deps = task["distributions"], task["no_deps"]
    sys.argv[1:] = []  # A module may parse them.
    owners = {
        module: name
        for name, each in distributions.items()
        for module in top_modules(name)
        if {module.partition(".")[0], f"{module}.py"}.isdisjoint(each["strays"])
    }
    modules = list(owners) if task["imports"] is None else task["imports"]
    own = {module.partition(".")[0] for module in [*owners, *modules]}
    imports, failures, entry_points = dict.fromkeys(modules), [], []
    for name in modules:
        print("importing", name, flush=True)
        try:
            module = import_module(name)
        except BaseException as error:
            imports[name] = absent_dependency(error, own)
            if not (no_deps and imports[name]):
                lines = [line for line in traceback.format_exc().splitlines() if "<frozen " not in line]
                failures.append("\n".join([f"import {name}", *lines[-8:]]))
            continue
        if name in owners and wrong_version(name, module, owners[name], distributions[owners[name]]):
            wanted = distributions[owners[name]]["version"]
            failures.append(
                f"{name}.__version__ is {module.__version__}, not {wanted}: list it in version.files"
            )
    for name in distributions:
        for entry in metadata.distribution(name).entry_points if not failures else ():
            print("loading the entry point", entry.name, flush=True)
            problem, broken = entry_point_problem(entry, own, no_deps)
            found = {"distribution": name, "name": entry.name, "value": entry.value}
            entry_points += [{**found, "problem": problem, "broken": broken}] if problem else []
    answer = {"imports": imports, "failures": failures, "entry_points": entry_points}
    Path(answer_file).write_text(json.dumps(answer))
    os._exit(0)  # A thread that a module has started may never end.


if __name__ == "__main__":
    main(*sys.argv[1:])
