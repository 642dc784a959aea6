"""This module asks a ModelRoute's providers in order, until one answers."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing

import httpx2
import openai

from apps.agents import credentials, egress
from apps.agents.hosted.completion import Completion
from ctxmesh import jsontext, limits
from ctxmesh.engine.agents import replies
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import Failed, Malformed, Outage, Reply
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json
from ctxmesh.specs.modelroute import Provider

logger = logging.getLogger(__name__)

MAX_STREAM_BYTES = 16 * limits.PAYLOAD_BYTES
"""A stream wraps each token in some hundred bytes."""
MAX_QUOTE_LENGTH = 500
_BROKE_OFF = Outage("")

Show = Callable[[Completion], None]


class ProviderError(Exception):
    """This provider gave no answer, and the next one may. The message completes "The provider …"."""

    def __init__(self, message: str, outage: Outage | None = None) -> None:
        super().__init__(message)
        self.outage = outage


async def complete(call: Invocation, providers: Sequence[Provider], request: Json, show: Show) -> Completion | Reply:
    """Return the first completion that a provider finishes, or the failure or outage to report if none does."""
    errors: list[str] = []
    outages: list[Outage] = []
    for position, provider in enumerate(providers):
        label, left = f"{provider.model} at {httpx2.URL(provider.api_base).netloc.decode()}", len(providers) - position
        # A provider that falls silent must leave the others time.
        max_silence = (call.until - time.time()) / left if left > 1 else None
        key = credentials.read(call.run.namespace, provider.secret_ref) if provider.secret_ref else ""
        if key is None:
            file = f"$CTXMESH_SECRETS_DIR/{call.run.namespace}/{provider.secret_ref}"
            return Failed(f"The worker finds no API key for {label} in {file}.", FailureType.PLATFORM_ERROR)
        try:
            return await _ask(_chunks(provider, key, call.run.traceparent, request), max_silence, show)
        except ProviderError as error:
            logger.warning("For run %s, the model %r %s", call.run.id, label, error)
            errors.append(f"{label} {error}")
            outages += filter(None, [error.outage])
        except openai.APIStatusError as error:
            return Failed(f"{label} answered with the HTTP status {error.status_code}{_reason(error, key)}")
        except Malformed as error:
            return Failed(f"The reply of {label} {error}.")
    message = f"No model answered: {'; '.join(errors)}."
    if not outages:
        return Failed(message)
    soonest = min(outages, key=lambda each: each.retry_after or 0)
    return Outage(message, soonest.retry_after, busy=any(each.busy for each in outages))


async def _ask(chunks: AsyncGenerator[Json], max_silence: float | None, show: Show) -> Completion:
    completion = Completion()
    try:
        async with asyncio.timeout(max_silence) as silence, aclosing(chunks):
            async for chunk in chunks:
                completion.add(chunk)
                show(completion)
                silence.reschedule(max_silence and asyncio.get_running_loop().time() + max_silence)
    except TimeoutError:
        raise ProviderError(f"was silent for {max_silence:.1f} s", _BROKE_OFF) from None
    except openai.APIStatusError as error:
        if (status := error.status_code) < 500 and status not in (408, 429):
            raise
        # Providers send 500 and 529 when they are overloaded.
        outage = replies.outage(502 if status in (500, 529) else status, "", error.response.headers.get("Retry-After"))
        outage = None if error.code == "insufficient_quota" else outage
        raise ProviderError(f"answered with the HTTP status {status}", outage) from None
    except (openai.APIError, egress.Undelivered) as error:
        if undelivered := egress.undelivered(error):
            raise ProviderError(str(undelivered), _BROKE_OFF if undelivered.is_transient else None) from None
        raise ProviderError("reported an error in its stream", _BROKE_OFF) from None
    except Malformed:
        raise
    except (ValueError, RecursionError):
        raise ProviderError("did not answer as a chat API does") from None
    if completion.finish_reason is None:
        raise ProviderError("did not finish its answer", _BROKE_OFF)
    return completion


async def _chunks(provider: Provider, key: str, traceparent: str, request: Json) -> AsyncGenerator[Json]:
    headers = {"Content-Type": "application/json", "User-Agent": "ctxmesh", "traceparent": traceparent}

    async def send_only_our_headers(outgoing: httpx2.Request) -> None:
        # The library adds what it finds in OPENAI_* variables, and a manifest must not reach the environment.
        outgoing.headers = httpx2.Headers(headers | ({"Authorization": f"Bearer {key}"} if key else {}))

    transport = egress.client(max_bytes=MAX_STREAM_BYTES)
    transport.event_hooks = {"request": [send_only_our_headers]}
    client = openai.AsyncOpenAI(
        base_url=provider.api_base, api_key="set above", max_retries=0, timeout=None, http_client=transport
    )
    body = {**request, "model": provider.model, "stream": True, "stream_options": {"include_usage": True}}
    # As plain data: the library's own types accept anything, and `Completion` checks it.
    stream = await client.post(
        "/chat/completions", body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
    )
    async with stream:
        if "application/json" in stream.response.headers.get("Content-Type", ""):  # a gateway that does not stream
            yield jsontext.loads(await stream.response.aread())
        else:
            async for chunk in stream:
                yield chunk


def _reason(error: openai.APIStatusError, key: str) -> str:
    if error.status_code in (401, 403):  # their messages quote parts of the key
        return ". Check the provider's secretRef."
    if isinstance(error.body, dict) and isinstance(message := error.body.get("message"), str):
        return f": {(message.replace(key, '…') if key else message)[:MAX_QUOTE_LENGTH]}"
    return "."
