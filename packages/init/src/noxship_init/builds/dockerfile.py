"""Follows a Dockerfile. Its RUN lines are shell, and the other instructions set the scene for them."""

import json
import posixpath
import re
from collections.abc import Iterator

from noxship_init.builds.recipe import Recipe, Ref
from noxship_init.disk import CHECKOUT, join
from noxship_init.notes import Place, Topic
from noxship_init.shell.expansion import Value
from noxship_init.shell.interpreter import Shell
from noxship_init.shell.scope import Scope

_FLAGS = re.compile(r"(?:(?:\s|\\\n)*--\S+)*(?:\s|\\\n)*")
_SHELL = r"(?:\S*/)?(?:ba)?sh(?: +(?:-\w+|pipefail))*"


def read(text: str, recipe: Recipe, shell: Shell) -> None:
    before_from: Scope | None = None
    stages: dict[str, Scope] = {}
    for place, keyword, flags, rest in _instructions(text, recipe.file):
        if keyword == "RUN":
            for mount in re.findall(r"--mount=(\S+)", flags):
                _mount(recipe, shell, dict(part.partition("=")[::2] for part in mount.split(",")))
            with shell.subshell():
                shell.read(_script(rest), place)
            continue
        if keyword == "FROM":
            before_from = before_from or shell.scope
            shell.scope = before_from
        if keyword in ("ARG", "ENV"):  # Docker does not split a value into words.
            rest = re.sub(r"""("[^"]*"|'[^']*')|\$\{[^}]*\}|\$\w+""", lambda m: m[1] or f'"{m[0]}"', rest)
        words, sources = shell.fields(_script(rest))
        sources |= {Place(place.file, place.line + n) for n in range(rest.count("\n") + 1)}
        if not words:
            continue
        if keyword == "FROM":
            shell.scope = stages[words[0]].copy() if words[0] in stages else Scope(folder="/")
            if words[0] not in stages:
                recipe.images.append(Ref(words[0], place, sources))
                recipe.note(Topic.LEFT_OUT, place, f"whatever the image {words[0]} holds")
            stages[words[-1] if len(words) > 1 else ""] = shell.scope
        elif keyword in ("ARG", "ENV"):
            if keyword == "ENV" and "=" not in words[0]:
                words = [f"{words[0]}={' '.join(words[1:])}"]
            _set(shell.scope, words, sources, before_from or shell.scope)
            shell.export(words, place)
        elif keyword == "WORKDIR":
            shell.scope.move("cd", words[0])
        elif keyword in ("COPY", "ADD"):
            *paths, target = words
            own = [path for path in paths if "--from" not in flags]
            if [path for path in own if _copy(recipe, path, shell.scope.folder, target)] != paths:
                recipe.note(Topic.LEFT_OUT, place, " ".join([keyword, *words]))


def _instructions(text: str, file: str) -> Iterator[tuple[Place, str, str, str]]:
    """Each keyword, its flags, and the rest, which starts at the place and keeps its line breaks."""
    lines = enumerate(text.split("\n"), 1)
    for number, line in lines:
        if not (start := re.match(r"\s*([A-Za-z]+)\s+(.*)", line)):
            continue
        parts = [start[2].rstrip()]
        while parts[-1].endswith("\\") and (more := next(lines, None)):
            # Docker drops blank lines and comments within an instruction.
            parts.append("\\" if more[1].strip()[:1] in ("", "#") else more[1].rstrip())
        for marker in re.findall(r"(?<!<)<<-?[\"']?([A-Za-z_]\w*)", " ".join(parts)):
            while parts[-1].strip() != marker and (more := next(lines, None)):
                parts.append(more[1])
        rest = "\n".join(parts)
        flags = (_FLAGS.match(rest) or [""])[0]
        yield Place(file, number + flags.count("\n")), start[1].upper(), flags, rest.removeprefix(flags)


def _script(rest: str) -> str:
    """The shell's text for an instruction in any of its forms."""
    if here := re.fullmatch(rf"(?s)(?:{_SHELL} +)?<<-?[\"']?(\w+)[\"']?(?: +{_SHELL})? *(\n.*\n)\s*\1", rest):
        return here[2]
    try:
        words = json.loads(rest) if rest.startswith("[") else None
    except ValueError:
        words = None
    return " ".join(json.dumps(str(word), ensure_ascii=False) for word in words) if words else rest


def _set(scope: Scope, words: list[str], sources: frozenset[Place], before_from: Scope) -> None:
    for name, equals, value in (word.partition("=") for word in words):
        if equals:
            scope.variables[name] = Value((value,), sources)
        elif name in before_from.variables:
            scope.variables[name] = before_from.variables[name]


def _copy(recipe: Recipe, path: str, folder: str, target: str) -> bool:
    """Only `docker build` is told the context. It is the root, or a folder on the way to the Dockerfile."""
    parts, disk = recipe.file.split("/"), recipe.disk
    contexts = (join(CHECKOUT, "/".join(parts[:depth])) for depth in range(len(parts)))
    sources = next(filter(None, (disk.glob(join(context, path.lstrip("/"))) for context in contexts)), [])
    for source in sources:
        into = target.endswith(("/", ".")) and not disk.is_folder(source)
        disk.copy(source, join(join(folder, target), posixpath.basename(source) if into else "."))
    return bool(sources)


def _mount(recipe: Recipe, shell: Shell, mount: dict[str, str]) -> None:
    target = mount.get("target") or mount.get("dst")
    if target and mount.get("type", "bind") == "bind" and "from" not in mount:
        _copy(recipe, mount.get("source") or mount.get("src") or ".", shell.scope.folder, target)
