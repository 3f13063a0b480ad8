"""Finds a repository's builds, and reads those that count: its main Dockerfile and its main script."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath

from noxship_core import UserError
from noxship_core.errors import suggest
from noxship_init.builds import dockerfile, programs
from noxship_init.builds.recipe import Recipe
from noxship_init.disk import Disk
from noxship_init.notes import Place, Topic
from noxship_init.repository import Repository
from noxship_init.shell.interpreter import Shell, builds


def is_dockerfile(file: str) -> bool:
    name = PurePosixPath(file).name.lower()
    return bool(re.fullmatch(r"((docker|container)file.*|.*\.dockerfile)(?<!ignore)(?<!\.md)", name))


def read(repository: Repository, file: str) -> Recipe:
    recipe = Recipe(file, Disk(repository.files), repository.name)
    shell = Shell(repository, recipe.disk, partial(programs.record, recipe), recipe.notes)
    try:
        if is_dockerfile(file):
            dockerfile.read(repository.text(file), recipe, shell)
        else:
            shell.read_script(file)
    except RecursionError:
        recipe.note(Topic.LEFT_OUT, Place(file), "the rest of it, which is nested too deeply to be read")
    shell.finish()
    recipe.scripts, recipe.unread_exports = shell.files, shell.unread_exports()
    return recipe


def choose(repository: Repository, named: Sequence[str]) -> list[Recipe]:
    """The builds to translate, which are the `named` ones if there are any. The others are noted."""
    scripts = (file for file in repository.files if is_dockerfile(file) or file.endswith((".sh", ".bash")))
    candidates = [file for file in scripts if builds(repository.text(file))]
    for file in set(named).difference(repository.files):
        fix = suggest(file, candidates) if candidates else "Name a Dockerfile or a shell script."
        raise UserError(file, "is not a file of this repository", fix)
    if named:
        chosen = [read(repository, file) for file in named]
    else:
        recipes = sorted((read(repository, file) for file in candidates), key=_rank)
        called = {script for recipe in recipes for script in recipe.scripts if script != recipe.file}
        mains: dict[bool, Recipe] = {}
        for recipe in (recipe for recipe in recipes if recipe.file not in called and _is_build(recipe)):
            mains.setdefault(is_dockerfile(recipe.file), recipe)
        # Where the two disagree the Dockerfile's word counts, as its image is what users get.
        chosen = [mains[kind] for kind in (True, False) if kind in mains]
    covered = {file for recipe in chosen for file in (recipe.file, *recipe.scripts)}
    for file in set(candidates) - covered:
        repository.note(Topic.LEFT_OUT, Place(file), "another build; `--from` chooses it")
    return chosen


def _is_build(recipe: Recipe) -> bool:
    """A script that launches a job, or builds the manual, may install a package too."""
    named = re.search(r"(?i)docker|container|build|install|setup|bootstrap", PurePosixPath(recipe.file).name)
    aside = re.match(r"(docs?|examples?|tests?|benchmarks?|\.\w+)/", recipe.file)
    return bool(recipe.applications or (named and not aside))


def _rank(recipe: Recipe) -> tuple[object, ...]:
    """Builds that patch come first. A variant, such as Dockerfile.rocm, has a longer name or lies deeper."""
    path = PurePosixPath(recipe.file)
    variant = is_dockerfile(recipe.file) and path.name.lower() not in ("dockerfile", "containerfile")
    size = len(recipe.installs) + len(recipe.conda)
    return not recipe.applications, variant, len(path.parts), -size, recipe.file
