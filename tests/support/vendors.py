"""Scripted servers for the providers that have a wire format of their own.

Each calls the first tool on offer, and then answers. As the real one does, it refuses a turn of its own that has come
back without its signature, and any that bears another's.
"""

import json
import re
from dataclasses import dataclass

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.support import models

ARGUMENTS = {"sub_agent": "echo", "task": "parcel 7"}
ANSWER = '{"place": "depot"}'
SIGNATURES = {"chat": "Y2hhdA==", "responses": "cmVzcG9uc2Vz", "anthropic": "Y2xhdWRl", "google": "Z2VtaW5p"}
PRIVATE_ENV = {
    f"{vendor}_{name}": "X-Key: private" if name == "CUSTOM_HEADERS" else "private"
    for vendor in ("OPENAI", "ANTHROPIC", "GOOGLE", "GEMINI")
    for name in ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID", "CUSTOM_HEADERS")
}
"""The shared platform has these, which the vendors' libraries read. No provider may be sent them."""
_PATHS = {"chat/completions": "chat", "responses": "responses", "messages": "anthropic", "GenerateContent": "google"}


@dataclass
class Asked:
    wire: str
    url: str
    headers: dict
    body: dict


class Vendors:
    """Every reply uses 100 input tokens, 40 of them cached, and 30 output tokens, 20 of them for thinking."""

    def __init__(self):
        self.app = Starlette(routes=[Route("/{path:path}", self._answer, methods=["GET", "POST"])])
        self.url = None
        self.asked = []
        self.ending = "whole"
        """Or `length`, `filtered` or `broken`."""
        self.refusal = lambda asked: None
        """Gives a status and a message in place of a reply, if it likes."""

    async def _answer(self, request):
        wire = next((wire for end, wire in _PATHS.items() if request.url.path.endswith(end)), None)
        body = await request.json() if wire else {}
        self.asked.append(asked := Asked(wire, str(request.url).removeprefix(self.url), dict(request.headers), body))
        if refusal := (wire is None and (404, "Not here.")) or self.refusal(asked) or _fault(wire, body):
            return _refuse(wire, *refusal)
        wants_tool = bool(body.get("tools")) and not _RESULT.search(json.dumps(body))
        return Response("".join(map(_event, _STREAMS[wire](wants_tool, self.ending))), media_type="text/event-stream")


def _event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


_RESULT = re.compile(r'"role": "tool"|"function_call_output"|"tool_result"|"functionResponse"')


def _fault(wire, body):
    text = json.dumps(body)
    for other, signature in SIGNATURES.items():
        if other != wire and signature in text:
            return 400, "Invalid signature."
    if wire == "google" and '"functionCall"' in text and "thoughtSignature" not in text:
        return 400, "A function call has no thought_signature."
    if f"{wire}-call" in text and SIGNATURES[wire] not in text:
        return 400, "The reasoning was dropped."
    return None


def _refuse(wire, status, message):
    error = {"message": message}
    if wire == "google":
        error |= {"code": status, "status": {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED"}.get(status, "UNKNOWN")}
    elif wire == "anthropic":
        error |= {"type": {400: "invalid_request_error", 529: "overloaded_error"}.get(status, "api_error")}
    return JSONResponse({"type": "error", "error": error}, status)


def _chat(wants_tool, ending):
    yield models.chunk(role="assistant", reasoning_content=f"Thinking {SIGNATURES['chat']}")
    function = {"name": "delegate_to", "arguments": json.dumps(ARGUMENTS)}
    call = {"index": 0, "id": "chat-call", "type": "function", "function": function}
    yield models.chunk(tool_calls=[call]) if wants_tool else models.chunk(content=ANSWER)
    if ending != "broken":
        whole = "tool_calls" if wants_tool else "stop"
        yield models.chunk({"whole": whole, "length": "length", "filtered": "content_filter"}[ending])
        details = {
            "prompt_tokens_details": {"cached_tokens": 40},
            "completion_tokens_details": {"reasoning_tokens": 20},
        }
        yield {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130, **details}}


def _responses(wants_tool, ending):
    response = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": "in_progress",
        "output": [],
    }
    yield {"type": "response.created", "response": response}
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURES["responses"]}
    yield {"type": "response.output_item.added", "output_index": 0, "item": reasoning}
    yield {"type": "response.output_item.done", "output_index": 0, "item": reasoning}
    if wants_tool:
        item = {
            "type": "function_call",
            "id": "fc_1",
            "call_id": "responses-call",
            "name": "delegate_to",
            "arguments": "",
        }
        delta = {"type": "response.function_call_arguments.delta", "delta": json.dumps(ARGUMENTS)}
        done = {**item, "arguments": delta["delta"]}
    else:
        item = {"type": "message", "id": "msg_1", "role": "assistant", "content": []}
        delta = {"type": "response.output_text.delta", "content_index": 0, "delta": ANSWER}
        done = {**item, "content": [{"type": "output_text", "text": ANSWER, "annotations": []}]}
    yield {"type": "response.output_item.added", "output_index": 1, "item": item}
    yield {**delta, "item_id": item["id"], "output_index": 1}
    yield {"type": "response.output_item.done", "output_index": 1, "item": done}
    details = {"input_tokens_details": {"cached_tokens": 40}, "output_tokens_details": {"reasoning_tokens": 20}}
    usage = {"input_tokens": 100, "output_tokens": 30, "total_tokens": 130, **details}
    response = {**response, "output": [reasoning, done], "usage": usage}
    if ending == "whole":
        yield {"type": "response.completed", "response": {**response, "status": "completed"}}
    elif ending != "broken":
        why = {"reason": "max_output_tokens" if ending == "length" else "content_filter"}
        yield {
            "type": "response.incomplete",
            "response": {**response, "status": "incomplete", "incomplete_details": why},
        }


def _anthropic(wants_tool, ending):
    usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    thinking = {"type": "thinking", "thinking": "", "signature": ""}
    signature = {"type": "signature_delta", "signature": SIGNATURES["anthropic"]}
    use = {"type": "tool_use", "id": "anthropic-call", "name": "delegate_to", "input": {}}
    blocks = [
        (thinking, [{"type": "thinking_delta", "thinking": "Thinking."}, signature]),
        (use, [{"type": "input_json_delta", "partial_json": json.dumps(ARGUMENTS)}])
        if wants_tool
        else ({"type": "text", "text": ""}, [{"type": "text_delta", "text": ANSWER}]),
    ]
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": each} for each in deltas)
        yield {"type": "content_block_stop", "index": index}
    if ending != "broken":
        reason = {"whole": "tool_use" if wants_tool else "end_turn", "length": "max_tokens", "filtered": "refusal"}[
            ending
        ]
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 30}}
        yield {"type": "message_stop"}


def _google(wants_tool, ending):
    call = {"functionCall": {"id": "google-call", "name": "delegate_to", "args": ARGUMENTS}}
    part = {**call, "thoughtSignature": SIGNATURES["google"]} if wants_tool else {"text": ANSWER}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}}]}
    if ending != "broken":
        usage = {
            "promptTokenCount": 100,
            "cachedContentTokenCount": 40,
            "candidatesTokenCount": 10,
            "thoughtsTokenCount": 20,
        }
        reason = {"whole": "STOP", "length": "MAX_TOKENS", "filtered": "SAFETY"}[ending]
        yield {"candidates": [{"finishReason": reason}], "usageMetadata": {**usage, "totalTokenCount": 130}}


_STREAMS = {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "google": _google}
