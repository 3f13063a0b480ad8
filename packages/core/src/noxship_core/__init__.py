"""Steps, receipts and findings, and the ground they stand on."""

from noxship_core.errors import UserError
from noxship_core.findings import Finding
from noxship_core.outputs import Environment, Upstream
from noxship_core.project import Project
from noxship_core.receipts import Receipt, Result
from noxship_core.steps import Run, Step

__all__ = ["Environment", "Finding", "Project", "Receipt", "Result", "Run", "Step", "Upstream", "UserError"]
