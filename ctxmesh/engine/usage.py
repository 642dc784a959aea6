"""What calls to models have used, in tokens and in dollars."""

from dataclasses import dataclass

from ctxmesh.jsontext import Json

MAX_REPORTED_TOKENS = 10**12
MAX_REPORTED_COST = 10**9
_COST_DIGITS = 12
"""This is far finer than any token's price, and hides the noise of adding floats."""


@dataclass(frozen=True, slots=True)
class Usage:
    """The usage of one call, or the sum of several."""

    input_tokens: int = 0
    output_tokens: int = 0
    """The tokens that a model spent on thinking are among them."""
    cached_input_tokens: int = 0
    """Those of the input tokens that came from the provider's cache."""
    cost_usd: float | None = None
    """It is None if nothing has been used, and also if the cost of any of the tokens is unknown."""

    def __add__(self, other: "Usage") -> "Usage":
        costs = [each.cost_usd for each in (self, other) if each]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_input_tokens + other.cached_input_tokens,
            total_cost(*costs) if costs and None not in costs else None,
        )

    def __bool__(self) -> bool:
        return bool(self.input_tokens or self.output_tokens or self.cached_input_tokens) or self.cost_usd is not None

    def as_json(self) -> Json:
        return {
            "inputTokens": self.input_tokens,
            "outputTokens": self.output_tokens,
            "cachedInputTokens": self.cached_input_tokens,
            "costUsd": self.cost_usd,
        }

    @classmethod
    def from_json(cls, data: Json) -> "Usage":
        """Return the usage that an object stands for. All of its fields must be valid."""
        input_tokens, output_tokens, cached = (int(data.get(key) or 0) for key in _COUNTS)
        return cls(input_tokens, output_tokens, cached, data.get("costUsd"))


_COUNTS = ("inputTokens", "outputTokens", "cachedInputTokens")
FIELDS = (*_COUNTS, "costUsd")


def total_cost(*costs: float | None) -> float:
    """Return the sum of the costs that are known."""
    return round(float(sum(filter(None, costs))), _COST_DIGITS)


def reported_in(body: Json) -> dict[str, float]:
    """Return the valid fields of the `usage` in an agent's reply, whatever else that is."""
    match body:
        case {"usage": dict(given)}:
            valid = {key: given[key] for key in FIELDS if is_valid(key, given.get(key))}
            return {key: value if key == "costUsd" else int(value) for key, value in valid.items()}
    return {}


def is_valid(field: str, value: Json) -> bool:
    """Tell whether an agent may report this value for one of `FIELDS`."""
    if type(value) not in (int, float):
        return False
    if field == "costUsd":
        return bool(0 <= value <= MAX_REPORTED_COST)
    return bool(0 <= value <= MAX_REPORTED_TOKENS and value % 1 == 0)
