"""What this app adds to the apps below it."""

from apps.registry import kinds
from apps.workflows.kind import WORKFLOW

kinds.register(WORKFLOW)
