from datetime import datetime
from typing import NamedTuple, Self
from uuid import UUID

from apps.runs.models import Run


class Ticket(NamedTuple):
    """One occasion on which a run is due: all that its `execute` message carries."""

    namespace: str
    run_id: str
    parent_id: str
    due: str

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls.from_row(run.namespace, run.id, run.parent_id, run.due_at)

    @classmethod
    def from_row(cls, namespace: str, run_id: UUID, parent_id: UUID | None, due_at: datetime | None) -> Self:
        return cls(namespace, str(run_id), str(parent_id or ""), f"{due_at.timestamp():.6f}" if due_at else "")

    @property
    def key(self) -> str:
        return f"{self.run_id}@{self.due}"
