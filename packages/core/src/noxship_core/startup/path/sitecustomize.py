"""Runs each of noxship's startup hooks once, and then the sitecustomize that this file hides, if any."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader


def _load(spec: ModuleSpec) -> None:
    module = sys.modules[spec.name] = type(sys)(spec.name)
    module.__file__, module.__spec__ = spec.origin, spec
    module.__dict__.update({"__path__": paths} if (paths := spec.submodule_search_locations) else {})
    if spec.loader:
        spec.loader.exec_module(module)


for _variable, _file in sorted(os.environ.items()):
    _name = "_noxship_" + _variable.rpartition("NOXSHIP_STARTUP_")[2].lower()
    if _variable.startswith("NOXSHIP_STARTUP_") and _name not in sys.modules:
        _load(ModuleSpec(_name, SourceFileLoader(_name, _file), origin=_file))

if __name__ == "sitecustomize":
    _others = [entry for entry in sys.path if not entry.endswith("/noxship_core/startup/path")]
    if _hidden := PathFinder.find_spec("sitecustomize", _others):
        _load(_hidden)
