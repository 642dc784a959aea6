"""This module prices a model's tokens, by its route or by the public list that ships with `genai-prices`."""

from contextlib import suppress

from genai_prices import calc_price
from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RequestUsage

from ctxmesh.engine.usage import Usage, is_valid, total_cost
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


def tokens_of(request_length: int, response: ModelResponse) -> RequestUsage:
    """Return the tokens that the provider has reported, with an estimate for what it has not, so that none is free."""
    reported = response.usage
    written = sum(len(str(getattr(each, "content", None) or getattr(each, "args", ""))) for each in response.parts)
    estimated = estimate(request_length, written)
    counts = reported.input_tokens, reported.output_tokens, reported.cache_read_tokens
    if not (any(counts) and all(is_valid("inputTokens", each) for each in counts)):
        return estimated
    if response.finish_reason is None and estimated.output_tokens > reported.output_tokens:
        # Anthropic counts the input as a reply begins, and the output only as it ends.
        return reported + RequestUsage(output_tokens=estimated.output_tokens - reported.output_tokens)
    return reported


def usage(provider: Provider, tokens: RequestUsage) -> Usage:
    counts = int(tokens.input_tokens), int(tokens.output_tokens), int(tokens.cache_read_tokens)
    dollars = cost(provider, tokens)
    return Usage(*counts, None if dollars is None else total_cost(dollars))
