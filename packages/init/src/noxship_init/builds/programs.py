"""What a command of git, patch, pip, conda or cp adds to a recipe. Any other is listed as left out."""

import posixpath
import re

from noxship_init.builds.recipe import Application, Clone, Install, Recipe, Ref, repository_name
from noxship_init.disk import CHECKOUT, join
from noxship_init.notes import Topic
from noxship_init.shell.commands import Arguments, Command
from noxship_init.shell.expansion import known, unset_in


def _words(text: str) -> set[str]:
    return set(text.split())


# These leave nothing behind that an environment or a series would have to reproduce.
_INERT = _words(": true false echo printf set shopt trap exit return continue break shift test grep ls which")
_INERT |= _words("command yes sleep pwd")
_INERT_GIT = _words("status update-index grep diff log rev-parse fetch")

_GIT_VALUED = _words("-b --branch --depth -o --origin -j --jobs -c -p --directory")
_PIP_LEFT_OUT = _words("""--extra-index-url -f --find-links --global-option --no-binary --only-binary
    --prerelease -t --target --prefix --root --torch-backend --group --extra""")
_PIP_VALUED = _PIP_LEFT_OUT | _words("""-r --requirement -c --constraint -e --editable -i --index-url --index
    -C --config-settings --config-setting --trusted-host --cache-dir --timeout --retries --root-user-action
    --progress-bar --python --upgrade-strategy --index-strategy""")


def record(recipe: Recipe, command: Command) -> None:
    name = posixpath.basename(command.words[0])
    if name in _INERT:
        return
    for variable in unset_in(" ".join([*command.words, *command.stdin, command.folder])):
        if not any(n.topic is Topic.UNSET and n.text.startswith(f"${variable} ") for n in recipe.notes):
            recipe.note(Topic.UNSET, command.place, f"${variable} in `{command}`")
    command = _without_credentials(recipe, command)
    words = command.words[1:]
    for requirement in command.lost_bounds:
        recipe.note(Topic.UNQUOTED, command.place, f"{requirement}; it is read here as if quoted")

    python = re.fullmatch(r"python[\d.]*", name)
    if python and words[:1] == ["-m"] and len(words) > 1:
        name, *words = words[1:]
    if name == "uv" and words[:1] == ["pip"]:
        name, *words = words
    if re.fullmatch(r"pip[\d.]*", name):
        _pip(recipe, command, Arguments(words, _PIP_VALUED))
    elif python and words[:2] in (["setup.py", "install"], ["setup.py", "develop"]):
        recipe.installs.append(Install(command.folder, command, built=True, editable=words[1] == "develop"))
    elif name in ("conda", "mamba", "micromamba"):
        _conda(recipe, command, words)
    elif name == "git":
        _git(recipe, command, words)
    elif name == "patch":
        _patch(recipe, command, Arguments(words, {"-p", "-d", "--directory", "-i", "--input", "-F", "-r"}))
    elif name != "cp" or not _copies_patches(recipe, command, Arguments(words).operands):
        recipe.leave_out(command)


def _without_credentials(recipe: Recipe, command: Command) -> Command:
    """The configuration is committed and printed. git and uv have their own places for secrets."""
    words = [re.sub(r"(https?://)[^/\s*]+@", r"\1", word) for word in command.words]
    if words != command.words:
        recipe.note(Topic.LEFT_OUT, command.place, "the credentials in a URL")
    return command._replace(words=words)


def _pip(recipe: Recipe, command: Command, arguments: Arguments) -> None:
    verb, *operands = arguments.operands or [""]
    if verb == "uninstall":
        recipe.installs += (Install(name, command, removed=True) for name in operands if known(name))
        return
    if verb != "install":
        if verb not in ("list", "show", "freeze", "check", "cache"):
            recipe.leave_out(command)
        return
    for option, value in arguments.options:
        if option in _PIP_LEFT_OUT or option == "--pre":
            recipe.note(Topic.LEFT_OUT, command.place, f"the option {option} {value}".strip())
    settings = tuple(arguments.values("-C", "--config-settings", "--config-setting"))
    common = Install(
        "",
        command,
        index_url=arguments.last("-i", "--index-url", "--index"),
        no_deps=arguments.has("--no-deps"),
        forced=arguments.has("--force-reinstall", "--reinstall"),
        built=arguments.has("--no-build-isolation") or bool(settings),
        config_settings=settings,
    )
    for short, long in (("-r", "--requirement"), ("-c", "--constraint")):
        for path in arguments.values(short, long):
            if file := recipe.disk.likely_origin(join(command.folder, path)):
                recipe.installs.append(common._replace(target=f"{short} {file}"))
            else:
                recipe.leave_out(command, f"{path} is not a file of this repository")
    editables = arguments.values("-e", "--editable")
    for target in (*operands, *editables):
        install = common._replace(target=target, editable=target in editables)
        if "://" not in target and (install.editable or re.match(r"[^;@]*/|\.|[^;@]*\.whl$", target)):
            path, bracket, extras = target.partition("[")
            install = install._replace(target=join(command.folder, path), extras=bracket + extras)
        recipe.installs.append(install)


def _conda(recipe: Recipe, command: Command, words: list[str]) -> None:
    arguments = Arguments(words, {"-n", "--name", "-p", "--prefix", "-c", "--channel", "-f", "--file", "-r"})
    verb, *specs = [word for word in arguments.operands if word != "env"] or [""]
    if verb in ("activate", "deactivate", "clean", "init", "shell", "info", "list"):
        return
    if verb not in ("create", "install", "update") or not all(map(known, specs)):
        recipe.leave_out(command)
        return
    recipe.conda += specs
    recipe.channels += filter(known, arguments.values("-c", "--channel"))
    for path in arguments.values("-f", "--file"):
        file = recipe.disk.likely_origin(join(command.folder, path))
        if file and file.endswith((".yml", ".yaml")) and recipe.conda_file in ("", file):
            recipe.conda_file = file
        else:
            recipe.leave_out(command, f"{path} cannot be the one `conda-file`")


def _git(recipe: Recipe, command: Command, words: list[str]) -> None:
    folder = command.folder
    while len(words) > 2 and words[0] in ("-C", "-c"):
        folder, words = join(folder, words[1]) if words[0] == "-C" else folder, words[2:]
    verb, arguments = "".join(words[:1]), Arguments(words[1:], _GIT_VALUED)
    operands, clone = arguments.operands, recipe.clone_at(folder)
    if arguments.has("--check", "--stat", "--numstat"):
        return
    if verb == "clone" and operands:
        _clone(recipe, command, folder, arguments)
    elif clone and verb == "fetch" and len(operands) == 2:
        clone.fetched = _ref(operands[1], command)
    elif clone and verb in ("checkout", "switch", "reset") and len(operands) == 1 and "--" not in words:
        if operands[0] not in (".", "HEAD"):
            clone.ref = (clone.fetched if operands == ["FETCH_HEAD"] else None) or _ref(operands[0], command)
    elif clone and verb == "submodule":
        clone.submodules = True
    elif verb in ("apply", "am") and not arguments.has("-R", "--reverse"):
        paths = [join(folder, path) for path in operands if path != "-"]
        _apply(recipe, command, paths, join(folder, arguments.last("--directory")), arguments)
    elif verb not in _INERT_GIT and not (verb == "checkout" and recipe.disk.origin(folder)):
        recipe.leave_out(command)


def _ref(text: str, command: Command) -> Ref:
    return Ref(re.sub(r"^(refs/)?(tags|origin)/", "", text), command.place, command.sources)


def _clone(recipe: Recipe, command: Command, folder: str, arguments: Arguments) -> None:
    url, *named = arguments.operands
    folder = join(folder, named[0] if named else re.split(r"[/:]", url.rstrip("/"))[-1].removesuffix(".git"))
    if repository_name(url) == recipe.own_name:
        recipe.disk.copy(CHECKOUT, folder)
        return
    if ":" not in url and (near := recipe.disk.way_to(join(command.folder, url))):
        url = near
    ref = _ref(arguments.last("-b", "--branch"), command)
    recipe.clones.append(Clone(url, folder, ref, arguments.has("--recursive", "--recurse-submodules")))


def _patch(recipe: Recipe, command: Command, arguments: Arguments) -> None:
    if arguments.has("--dry-run"):
        return
    if arguments.operands or arguments.has("-R", "--reverse"):
        recipe.leave_out(command)
        return
    folder = join(command.folder, arguments.last("-d", "--directory"))
    paths = [join(folder, path) for path in arguments.values("-i", "--input")]
    _apply(recipe, command, paths, folder, arguments)


def _apply(recipe: Recipe, command: Command, paths: list[str], folder: str, arguments: Arguments) -> None:
    level = arguments.last("-p", "--strip")
    strip = int(level) if level.isdecimal() and int(level) > 1 else None
    for path in paths or [join(command.folder, path) for path in command.stdin] or ["its input"]:
        if patch := recipe.disk.likely_origin(path):
            recipe.applications.append(Application(patch, folder, command.place, strip))
        else:
            recipe.leave_out(command, f"{posixpath.basename(path)} is not a file of this repository")


def _copies_patches(recipe: Recipe, command: Command, operands: list[str]) -> bool:
    """Follow any copy of the repository's files. Only one of patches is thereby accounted for."""
    if len(operands) < 2:
        return False
    *sources, target = (join(command.folder, path) for path in operands)
    into = (
        len(sources) > 1 or operands[-1].endswith(("/", ".")) or target in [c.folder for c in recipe.clones]
    )
    for source in sources:
        recipe.disk.copy(source, join(target, posixpath.basename(source)) if into else target)
    return all(source.endswith((".patch", ".diff")) for source in sources)
