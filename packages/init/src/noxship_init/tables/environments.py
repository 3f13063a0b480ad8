"""`[tool.noxship.env]`, from the installs of a build, or else from environment.yml and requirements files."""

import re
from collections.abc import Sequence

from noxship_init.builds.recipe import Recipe
from noxship_init.notes import Decision, Place, Topic
from noxship_init.repository import Repository
from noxship_init.tables.installs import Installs, Table
from noxship_init.tables.upstreams import Upstream

_BEYOND_DEFAULT = {"conda", "conda-file", "cuda", "upstreams", "indexes", "build"}
"""A build with none of these is light enough to be the `default` environment, where lint runs too."""
_LISTS = r"(environment\.ya?ml|(\w+[-_])?requirements[^/]*\.txt|requirements/[^/]*\.txt)"
_BARE = re.compile(
    r"(.*/)?(scratch|python|ubuntu|debian|alpine|rockylinux|cuda|uv|\w*(conda|mamba|forge)3?)\b"
)
"""Images that hold no Python package that a suite would use."""


def find(
    repository: Repository, recipes: Sequence[Recipe], upstreams: Sequence[Upstream]
) -> tuple[str, Table]:
    """The name and the table of the environment. The table is empty if `default` will do as it is."""
    lists = [file for file in repository.files if re.fullmatch(_LISTS, file)]
    # A build with a conda layer starts from nothing. A Dockerfile leans on its image.
    installing = [recipe for recipe in recipes if recipe.installs or recipe.conda or recipe.conda_file]
    installing.sort(key=lambda recipe: (not recipe.conda, bool(recipe.images)))
    table = Installs(repository, installing[0], upstreams).table() if installing else {}
    name, source = "default", installing[0].file if table else "pyproject.toml"
    if table.keys() & _BEYOND_DEFAULT:
        name = "cuda" if "cuda" in table else "main"
    elif repository.uses_uv:
        table, source = {}, "pyproject.toml"
    else:
        table.pop("members", None)
        table = table or _from_lists(lists, upstreams)
    for recipe in (recipe for recipe in installing if recipe.file != source):
        recipe.note(Topic.LEFT_OUT, Place(recipe.file), f"its installs: the environment comes from {source}")
    if images := [
        image.text for each in installing[:1] for image in each.images if not _BARE.match(image.text)
    ]:
        text = (
            f"`{name}` lacks what the image {images[-1]} holds, so it may get another torch than you ship. "
            f"Pin the image's versions, or run noxship in the image with NOXSHIP_PYTHON_{name.upper()} set."
        )
        repository.decide(Decision.IMAGE, text)
    used = str(table) + repository.text("setup.py")
    for file in (file for file in lists if file not in used):
        repository.note(Topic.LEFT_OUT, Place(file), "no environment reads it")
    return name, table


def _from_lists(lists: list[str], upstreams: Sequence[Upstream]) -> Table:
    conda = [file for file in lists if file.startswith("environment.")]
    plain = r"((dev|tests?)[-_])?requirements([-_/](base|common|dev|tests?))?\.txt"
    table = {
        "conda-file": "".join(conda[:1]),
        "upstreams": [upstream.name for upstream in upstreams],
        "requirements": [f"-r {file}" for file in lists if re.fullmatch(plain, file) and not conda],
    }
    return {key: value for key, value in table.items() if value}
