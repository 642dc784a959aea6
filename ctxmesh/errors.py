"""This module defines the one shape of a refusal, which the server, the launcher and the client share."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ctxmesh.jsontext import Json

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong, and where in a document it is."""

    path: Path
    message: str

    @property
    def where(self) -> str:
        """Return the path as people write it: `spec.steps[0].name`."""
        return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path).removeprefix(".")

    def __str__(self) -> str:
        return f"{self.where}: {self.message}" if self.path else self.message


class Refusal(Exception):
    """A request that will not be carried out. `code` is stable; `message` is for people."""

    def __init__(
        self, status: int, code: str, message: str, faults: Sequence[Fault] = (), retry_after: int | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.faults = list(faults)
        self.retry_after = retry_after

    def body(self) -> Json:
        details = [{"path": fault.where, "message": fault.message} for fault in self.faults]
        return {"error": {"code": self.code, "message": self.message, "details": details}}


def not_found(what: str) -> Refusal:
    return Refusal(404, "not_found", f"{what} was not found.")


def invalid(summary: str, faults: Sequence[Fault], code: str = "invalid") -> Refusal:
    return Refusal(422, code, f"{summary}: {'; '.join(map(str, faults))}", faults)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a suffix for a message that names the closest choice, or the empty string."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word[:100].lower(), by_lower, n=1)
    return f" (did you mean {by_lower[close[0]]!r}?)" if close else ""
