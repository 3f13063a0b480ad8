"""Versions, the release commit, the tag and the push.

`draft` works a release out as data, `preflight` judges it, `staging` turns it into git objects and
distributions with no ref moved, and `transaction` puts those in place.
"""


def is_about_a_wheel(finding_id: str) -> bool:
    """Wheels are judged after the steps, so no receipt has these findings."""
    return finding_id.startswith("wheel-")
