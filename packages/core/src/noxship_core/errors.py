"""The one exception a user can fix. Any other is a bug in noxship."""

import errno
import re

_URL_CREDENTIALS = re.compile(r"://[^/\s<>\"]+@")
_URL_TOKENS = re.compile(
    r"(?i)(/t/(?=[\w-]{20})|[?&](?:amp;)?[\w-]*(?:token|key|secret|signature|password)=)[^/&\s<\"']+"
)
_WORKFLOW_COMMAND = re.compile(r"(?:^|(?<=[\r\n]))[^\S\r\n]*:(?=:)|##(?=(?:vso)?\[)")


class UserError(Exception):
    """Where something is wrong, why, and how to fix it. `detail` is quoted output."""

    def __init__(self, place: object, cause: str, mend: str, detail: str = "") -> None:
        self.place, self.cause, self.mend, self.detail = map(redact, (str(place), cause, mend, detail))
        super().__init__("\n".join(filter(None, [f"{self.place}: {self.cause}", self.detail, self.mend])))

    @classmethod
    def of(cls, error: "UserError | OSError") -> "UserError":
        """A full disk or a forbidden folder is the user's to fix as well."""
        if isinstance(error, UserError):
            return error
        fix = "Free some space." if error.errno == errno.ENOSPC else "Check the path and its permissions."
        return cls(error.filename or "this machine", error.strerror or str(error), fix)


def redact(text: str) -> str:
    """Hide the passwords and tokens in any URL in `text`."""
    return _URL_TOKENS.sub(r"\1***", _URL_CREDENTIALS.sub("://***@", text))


def printable(text: str) -> str:
    """`text` with no credentials, and with nothing that a CI runner would obey as a workflow command."""
    return _WORKFLOW_COMMAND.sub(r"\g<0> ", redact(text))


def suggest(word: str, choices: "list[str] | tuple[str, ...]") -> str:
    """The fix for a name that is not among `choices`."""
    from difflib import get_close_matches

    if nearest := get_close_matches(word, choices, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"Choose from: {', '.join(sorted(choices))}." if choices else "None is configured."
