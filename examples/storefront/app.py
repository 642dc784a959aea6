"""A shop's backend. It has no ctxmesh token of its own: it passes each customer's on, and ctxmesh checks it."""

import json
import os
from collections.abc import AsyncIterator

import uvicorn
from standardwebhooks import Webhook, WebhookVerificationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from ctxmesh import AsyncClient, Refusal
from ctxmesh.wire import Delta

mesh = AsyncClient(namespace="storefront")
webhook = Webhook(os.environ["WEBHOOK_SECRET"])
notices: dict[str, dict[str, str]] = {}  # by webhook-id. A real shop has a table


def as_customer(request: Request) -> AsyncClient:
    if not (token := request.headers.get("Authorization", "").partition(" ")[2].strip()):
        raise Refusal(401, "unauthenticated", "Sign in first.")
    return mesh.with_token(token)


async def chat(request: Request) -> Response:
    """Send the body to the customer's conversation, and stream the answer as lines of JSON."""
    client, message = as_customer(request), (await request.body()).decode(errors="replace")
    conversation = request.query_params.get("conversation") or (await client.start_conversation(team="support")).id
    run = await client.send(conversation, message, if_busy="reject")

    async def lines() -> AsyncIterator[str]:
        async for part in client.stream_answer(run.id):
            if isinstance(part, Delta):
                yield json.dumps({"offset": part.offset, "text": part.text}) + "\n"
            else:
                yield json.dumps({"status": part.status, "run": part.id, "conversation": conversation}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


async def hooks(request: Request) -> Response:
    """Hear from ctxmesh. An event may come twice and in any order, so each is kept under its id, with its time."""
    try:
        event = webhook.verify(await request.body(), dict(request.headers))
    except (WebhookVerificationError, ValueError):
        return Response(status_code=401)
    run = event["data"]
    if event["type"] == "run.requires_action":
        text = "Your refund waits for our staff."  # and here a real shop tells its staff
    elif run["agent"] == "returns":
        text = run["output"] or "Your request came to nothing. Please ask again."
    else:
        return Response(status_code=204)
    notices[request.headers["webhook-id"]] = {"user": run["user"], "at": event["timestamp"], "text": text}
    return Response(status_code=204)


async def my_notices(request: Request) -> Response:
    user = (await as_customer(request).whoami())["user"]
    mine = sorted((each["at"], each["text"]) for each in notices.values() if each["user"] == user)
    return JSONResponse([text for _, text in mine])


async def refused(request: Request, refusal: Refusal) -> Response:
    return JSONResponse({"error": refusal.message}, refusal.status)


app = Starlette(
    routes=[
        Route("/chat", chat, methods=["POST"]),
        Route("/hooks", hooks, methods=["POST"]),
        Route("/notices", my_notices),
    ],
    exception_handlers={Refusal: refused},
)

if __name__ == "__main__":
    uvicorn.run(app, port=9100, log_level="warning")
