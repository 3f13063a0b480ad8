"""Run as a script in the clean environment: imports what was installed, and checks the versions.

It has only the standard library, and must run on whichever Python the project supports.
"""

import json
import sys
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
    wanted = (name for name in names if name in packages or name[0] not in spaces)
    return sorted(".".join(n) for n in wanted if all(map(str.isidentifier, n)) and n[-1] != "__main__")


def main(task_file: str, answer_file: str) -> None:
    task = json.loads(Path(task_file).read_text())
    version, names = task["version"], task["distributions"]
    for name in names:
        if metadata.version(name).partition("+")[0] != version:
            sys.exit(f"{name} is installed as {metadata.version(name)}, not as {version}")
    found = [module for name in names for module in top_modules(name)]
    modules = found if task["imports"] is None else task["imports"]
    own, absent = {module.partition(".")[0] for module in [*found, *modules]}, {}
    for name in modules:
        try:
            module = import_module(name)
        except ModuleNotFoundError as error:
            if not task["no_deps"] or (error.name or name).partition(".")[0] in own:
                raise
            absent[name] = error.name
            continue
        # A vendored package has a version of its own.
        said = str(getattr(module, "__version__", version)).lstrip("v").partition("+")[0]
        if said != version and (said == task["previous"] or name.lower().replace("_", "-") in names):
            sys.exit(f"{name}.__version__ is {said}, not {version}: list its file in version.files")
    Path(answer_file).write_text(json.dumps({name: absent.get(name) for name in modules}))


if __name__ == "__main__":
    main(*sys.argv[1:])
