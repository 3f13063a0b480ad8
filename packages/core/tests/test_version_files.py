import pytest

from noxship_core import version_files


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("setup.py", 'Extension(version="1.0")\nsetuptools.setup(author="é", version="@")'),
        ("setup.py", "VERSION = '@'\nsetup(version=VERSION)"),
        ("__init__.py", '"""version = "1.0" """\nVERSION = "1.0"\n__version__ = version = "@"\n'),
        ("newer.py", 'not Python at all\n__version__ = "@"\n'),
        ("setup.cfg", "[metadata]\npython_version = 1.0\nversion = @\n"),
        ("Cargo.toml", '[package]\nversion = "@"\n[dependencies.other]\nversion = "1.0"\n'),
        ("Dockerfile", "ARG CUDA_VERSION=1.0\nARG VERSION=@\n"),
        ("VERSION", "\ufeff @\r\n"),
    ],
)
def test_only_the_projects_own_version_is_replaced(name, text):
    before, after = (text.replace("@", version).encode() for version in ("1.0", "2.0rc1"))
    assert version_files.replaced(name, before, "2.0rc1") == after
