"""What an audit finds, before it is known which environment it is reported for."""

from msgspec import Struct

from noxship_core import Finding


class Fault(Struct, frozen=True):
    kind: str
    subjects: list[str]
    message: str
    mend: str
    detail: str = ""
    warning: bool = False

    def finding(self, environment: str) -> Finding:
        return Finding(
            ":".join([self.kind, environment, *self.subjects]),
            f"env-{environment}",
            self.message,
            self.mend,
            self.detail,
            waivable=self.kind != "unpatched",  # A tag would name patches that were never tested.
            warning=self.warning,
        )
