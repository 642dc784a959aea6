"""A verdict is the result of checking a well-formed resource against its namespace."""

from dataclasses import dataclass, field

from ctxmesh.errors import Fault, Path
from ctxmesh.jsontext import Json

MAX_FAULTS = 100
"""Past this many, the checks of a team or a registry stop. Each later apply in the namespace makes them again."""


@dataclass(frozen=True)
class Advice:
    """A warning: it does not stop the resource from running."""

    code: str
    message: str
    path: Path = ()


@dataclass
class Verdict:
    faults: list[Fault] = field(default_factory=list)
    """Paths start at the manifest's root: `("spec", "steps", 0, "next")`."""
    warnings: list[Advice] = field(default_factory=list)
    reason: str = "Invalid"
    """The condition's reason, when there are faults."""
    status: dict[str, Json] = field(default_factory=dict)
    """Further fields of `status`, such as `members` or `specHash`."""
