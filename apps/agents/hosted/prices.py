"""This module prices a model's tokens, by its route or by the public list that ships with `genai-prices`."""

from contextlib import suppress

from genai_prices import calc_price
from pydantic_ai.usage import RequestUsage

from ctxmesh.engine.usage import Usage
from ctxmesh.specs.modelroute import Provider


def cost(provider: Provider, tokens: RequestUsage) -> float | None:
    """Return what the tokens cost in US dollars, or None if the model has no known price."""
    if price := provider.price:
        cached_rate = (
            price.input_per_million if price.cached_input_per_million is None else price.cached_input_per_million
        )
        cached = min(tokens.cache_read_tokens, tokens.input_tokens)
        input = (tokens.input_tokens - cached) * price.input_per_million + cached * cached_rate
        return (input + tokens.output_tokens * price.output_per_million) / 10**6
    if provider.provider == "mock":
        return 0.0
    if provider.provider is None:  # a router or a host has prices of its own, and a gateway passes on the maker's
        with suppress(LookupError, ValueError):
            return float(calc_price(tokens, provider.model, provider_api_url=provider.api_base).total_price)
    with suppress(LookupError, ValueError):
        return float(calc_price(tokens, provider.model, provider_id=provider.provider).total_price)
    return None


def is_known(provider: Provider) -> bool:
    return cost(provider, RequestUsage()) is not None


def estimate(input_length: int, output_length: int) -> RequestUsage:
    """Return the tokens of so many characters, at the usual four to a token."""
    return RequestUsage(input_tokens=-(-input_length // 4), output_tokens=-(-output_length // 4))


def usage(provider: Provider, tokens: RequestUsage) -> Usage:
    counts = int(tokens.input_tokens), int(tokens.output_tokens), int(tokens.cache_read_tokens)
    return Usage(*counts) + Usage(cost_usd=cost(provider, tokens))  # a sum is rounded
