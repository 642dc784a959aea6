"""This module takes a model's turn: it asks a ModelRoute's providers in order, and reads the first completion."""

import logging
import time
from dataclasses import replace
from functools import partial

import httpx2
from django.utils import timezone

from apps.agents import credentials
from apps.agents.deltas import LiveText
from apps.agents.hosted import answers, mock, prices, vendors
from apps.agents.hosted.completion import Completion, ProviderError, Rejected
from apps.agents.hosted.exchange import Exchange
from apps.agents.hosted.toolbox import Toolbox
from apps.runs.worker.calls import in_thread
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import Done, Failed, ModelCall, Reply, ToolCalls
from ctxmesh.engine.runs import timestamp
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json
from ctxmesh.specs.modelroute import ModelRouteSpec, Provider

logger = logging.getLogger(__name__)


class _NoPrice(ProviderError):
    def __init__(self) -> None:
        super().__init__("has no known price, so it is not called under a maxCostUsd (give the provider a price)")


async def take_turn(call: Invocation, toolbox: Toolbox) -> Reply:
    """Return the reply of the first provider that gives one, or the failure or outage to report if none does."""
    errors: list[tuple[Provider, ProviderError]] = []
    with LiveText(call) as live:
        reply = await _first_reply(call, toolbox, live, errors)
    has_failed_over = errors and reply.model_call  # otherwise the reply itself has the reasons
    events = await in_thread(call.run.namespace, partial(_failovers, call, errors)) if has_failed_over else []
    return replace(reply, usage=call.usage, events=[*events, *reply.events])


async def _first_reply(
    call: Invocation, toolbox: Toolbox, live: LiveText, errors: list[tuple[Provider, ProviderError]]
) -> Reply:
    assert call.spec.model
    providers = call.catalog.all(ModelRouteSpec)[call.spec.model.route_ref].providers
    for position, provider in enumerate(providers):
        try:
            return await _ask(call, toolbox, provider, len(providers) - position, live)
        except credentials.Missing as error:
            return error.as_reply()
        except ProviderError as error:
            errors.append((provider, error))
            # Not the provider's reason, which may quote the input.
            logger.warning("The model %r %s", _label(provider), str(error).partition(":")[0])
            if isinstance(error, Rejected):
                break
    return _no_answer(errors)


async def _ask(call: Invocation, toolbox: Toolbox, provider: Provider, left: int, live: LiveText) -> Reply:
    namespace = call.run.namespace
    if call.needs_price and not await in_thread(namespace, partial(prices.is_known, provider)):
        raise _NoPrice
    if provider.provider == "mock":
        started = timezone.now()
        completion = await in_thread(namespace, partial(mock.complete, call, provider))
        call.requests.append(completion.usage)
        live.restart()
        live.write(completion.text)
    else:
        vendor = await vendors.load(provider)
        exchange = await in_thread(namespace, lambda: Exchange(call, toolbox, provider, vendor, _key(call, provider)))
        started = timezone.now()
        # A provider that falls silent must leave time for the `left - 1` after it.
        completion = await exchange.complete((call.until - time.time()) / left if left > 1 else None, live)
    record = ModelCall(
        provider=provider.provider or "compatible",
        model=provider.model or "mock",
        text=completion.text,
        finishReason=completion.finish_reason,
        usage=completion.usage.as_json(),
        startedAt=str(timestamp(started)),
        finishedAt=str(timestamp(timezone.now())),
    )
    reply = await in_thread(namespace, partial(_read, call, toolbox, completion))  # it may check a costly schema
    if isinstance(reply, ToolCalls):
        record["echo"] = completion.echo
    return replace(reply, model_call=record, events=completion.events)


def _key(call: Invocation, provider: Provider) -> str:
    name = provider.secret_ref
    return credentials.require(call.run.namespace, name, f"the API key of {_label(provider)}") if name else ""


def _read(call: Invocation, toolbox: Toolbox, completion: Completion) -> Reply:
    """Return the reply that a completion stands for.

    A turn's `state` is the model's text. A turn with no calls asks for a repair: its text is empty, or does not fit.
    """
    text, may_repair = completion.text, not call.turns or bool(call.turns[-1]["calls"])
    if completion.finish_reason == "content_filter":
        return Failed(f"The model refused: {completion.refusal or 'its content filter stopped it'}.")
    if completion.finish_reason == "length":
        unmade = " None of its tool calls was made." if completion.calls else ""
        return Failed(f"The model ran out of tokens, and its reply was cut off.{unmade} Raise settings.maxTokens.")
    if completion.calls:
        return ToolCalls([toolbox.resolve(each) for each in completion.calls], text)
    if not text:
        return ToolCalls([], text) if may_repair else Failed("Even after a repair turn, the model's reply was empty.")
    if call.output_schema is None:
        return Done(text)
    output, fault = answers.structured(text, call.output_schema)
    if fault is None or not call.checks_output:
        return Done(output)
    return ToolCalls([], text) if may_repair else Failed(f"Even after a repair turn: {fault}")


def _no_answer(errors: list[tuple[Provider, ProviderError]]) -> Reply:
    message = f"No model answered: {'; '.join(f'{_label(provider)} {error}' for provider, error in errors)}."
    if all(isinstance(error, _NoPrice) for _, error in errors):
        return Failed(message, FailureType.BUDGET_EXCEEDED)
    if not (outages := [error.outage for _, error in errors if error.outage]):
        return Failed(message)
    soonest = min(outages, key=lambda each: each.retry_after or 0)
    return replace(soonest, message=message, busy=any(each.busy for each in outages))


def _failovers(call: Invocation, errors: list[tuple[Provider, ProviderError]]) -> list[tuple[str, Json]]:
    guardrails, events = call.catalog.guardrails(call.agent), []
    for provider, error in errors:
        reason = guardrails.screen(str(error), "output").value or "gave no answer"
        events.append(("failover", {"model": provider.model, "message": f"{_label(provider)} {reason}."}))
    return events


def _label(provider: Provider) -> str:
    where = httpx2.URL(provider.api_base).netloc.decode() if provider.api_base else provider.provider
    return f"{provider.model or 'mock'} at {where}"
