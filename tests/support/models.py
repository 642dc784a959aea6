"""Scripted models behind a server that speaks OpenAI's chat API. They stand in for a real one."""

import asyncio
import inspect
import json
from collections import defaultdict
from dataclasses import dataclass

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route


@dataclass
class Asked:
    body: dict
    headers: dict

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def tools(self):
        return [each["function"]["name"] for each in self.body.get("tools", ())]

    @property
    def results(self):
        return [each["content"] for each in self.messages if each["role"] == "tool"]


def chunk(finish=None, **delta):
    return {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def says(text):
    pieces = [chunk(content=text[at : at + 7]) for at in range(0, len(text), 7)]
    return [chunk(role="assistant"), *pieces, chunk("stop"), USAGE]


def calls(*wanted, text=None):
    """Each is a name and its arguments, which are cut in two as a stream does."""
    chunks = [chunk(role="assistant", content=text)]
    for index, (name, arguments) in enumerate(wanted):
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        opening = {"index": index, "id": f"c{index}", "type": "function", "function": {"name": name, "arguments": ""}}
        rest = [{"index": index, "function": {"arguments": each}} for each in (written[:3], written[3:])]
        chunks += [chunk(tool_calls=[each]) for each in (opening, *rest)]
    return [*chunks, chunk("tool_calls"), USAGE]


def refuses(status, message="No.", code=None, headers=None):
    return JSONResponse({"error": {"message": message, "code": code}}, status, headers)


USAGE = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}


class Models:
    """A script is a reply for each request, the last one for ever. A reply is a list of chunks, a response, or a
    function of the request that gives one. A chunk that is a function is awaited, and sends nothing.
    """

    def __init__(self):
        self.app = Starlette(routes=[Route("/v1/chat/completions", self._complete, methods=["POST"])])
        self.url = None
        self._scripts, self._asked = {}, defaultdict(list)

    def add(self, model, *script):
        """Returns the entry for a ModelRoute's `providers`."""
        self._scripts[model] = script
        return {"apiBase": f"{self.url}/v1", "model": model}

    def asked(self, model):
        return list(self._asked[model])

    async def _complete(self, request):
        asked = Asked(await request.json(), dict(request.headers))
        script, earlier = self._scripts[asked.body["model"]], self._asked[asked.body["model"]]
        reply = script[min(len(earlier), len(script) - 1)]
        earlier.append(asked)
        reply = reply(asked) if inspect.isfunction(reply) else reply
        return reply if isinstance(reply, Response) else StreamingResponse(_sent(reply), media_type="text/event-stream")


async def silence():
    await asyncio.Event().wait()


async def _sent(chunks):
    for each in chunks:
        if callable(each):
            await each()
        else:
            yield f"data: {json.dumps(each)}\n\n"
    yield "data: [DONE]\n\n"
