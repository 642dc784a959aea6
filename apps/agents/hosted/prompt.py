"""This module builds the request for a turn.

It is built anew each time from the stored turns, so any worker can make it, for any provider.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from apps.agents.hosted import answers, content, echoes, history
from apps.agents.hosted.content import as_text
from apps.agents.hosted.toolbox import Toolbox
from apps.agents.hosted.vendors import Client
from ctxmesh.engine.agents.invocation import Invocation, Turn
from ctxmesh.engine.agents.replies import Result
from ctxmesh.jsontext import Json

MAX_GRAMMAR_BOUND = 20
_FILLERS = {"user": "(Earlier messages are left out.)", "assistant": "(This got no answer.)"}
_LEFT_OUT = "(The call was made, but its result is left out: it is too long for your context.)"


@dataclass(frozen=True)
class Prompt:
    """One request, in the terms of the model library."""

    messages: list[ModelMessage]
    parameters: ModelRequestParameters

    @property
    def has_format(self) -> bool:
        return self.parameters.output_object is not None

    @property
    def length(self) -> int:
        """The characters of its text."""
        contents = (getattr(part, "content", None) for message in self.messages for part in message.parts)
        pieces = (piece for each in contents for piece in (each if isinstance(each, list) else [each]))
        return sum(len(piece) for piece in pieces if isinstance(piece, str))


def build(call: Invocation, toolbox: Toolbox, client: Client, left_out: Collection[str], with_format: bool) -> Prompt:
    messages = [*_system(call), *_dialogue(call, client, left_out), *_turns(call, toolbox, client, left_out)]
    schema = call.output_schema
    mends_output = bool(call.turns) and not call.turns[-1]["calls"] and bool(call.turns[-1]["state"])
    # Never both: a server that enforces a format by grammar leaves the model no way to call a tool.
    if toolbox.functions and not mends_output:
        return Prompt(messages, ModelRequestParameters(function_tools=list(map(_tool, toolbox.functions))))
    if with_format and isinstance(schema, dict) and schema.get("type") == "object" and client.can_enforce(schema):
        sent = _without_large_bounds(content.well_formed(schema))
        format = OutputObjectDefinition(sent, name="output", strict=client.is_strict)
        return Prompt(
            messages, ModelRequestParameters(output_mode="native", output_object=format, prompted_output_template=False)
        )
    return Prompt(messages, ModelRequestParameters())


def _tool(function: Json) -> ToolDefinition:
    function = content.well_formed(function)
    # MCP allows an object with no `properties`, and OpenAI does not. Strict mode would close objects that are open.
    schema = {"properties": {}, **function["parameters"]}
    return ToolDefinition(
        name=function["name"], description=function.get("description"), parameters_json_schema=schema, strict=False
    )


def _without_large_bounds(schema: Json) -> Json:
    """Return the schema without its large bounds.

    llama.cpp spells a bound out in its grammar, and fails on a large one. The output is held to it all the same.
    """
    if isinstance(schema, list):
        return [_without_large_bounds(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    large = [
        key for key in ("maxLength", "maxItems") if type(schema.get(key)) is int and schema[key] > MAX_GRAMMAR_BOUND
    ]
    return {key: _without_large_bounds(each) for key, each in schema.items() if key not in large}


def _system(call: Invocation) -> list[ModelMessage]:
    assert call.spec.model
    parts, schema = [call.spec.model.instructions], call.output_schema
    if call.extras:
        parts.append(f"What you have to work with: {as_text(dict(call.extras))}")
    if answers.is_prose(schema):
        if rules := {key: value for key, value in schema.items() if key != "type"}:
            parts.append(f"Give your final answer as plain text, which keeps to this: {as_text(rules)}")
    elif schema is not None:
        parts.append(f"Give your final answer as JSON alone, fitting this JSON Schema: {as_text(schema)}")
    text = as_text("\n\n".join(filter(None, parts)))
    return [ModelRequest([SystemPromptPart(text)])] if text else []


def _dialogue(call: Invocation, client: Client, left_out: Collection[str]) -> Iterator[ModelMessage]:
    """Yield the history and the input, with fillers so that the roles alternate.

    Many chat templates refuse roles that do not alternate, as after a turn that failed.
    """

    def said(role: str, payload: Json) -> ModelMessage:
        if role == "user":
            return ModelRequest([UserPromptPart(content.of_user(payload, client.link_image))])
        return ModelResponse([TextPart(as_text(payload) or _FILLERS[role])])

    due = "user"
    kept = (each for position, each in enumerate(call.history) if history.message_key(position) not in left_out)
    for message in (*kept, {"role": "user", "content": call.input}):
        if message["role"] != due:
            yield said(due, _FILLERS[due])
        yield said(message["role"], message["content"])
        due = "assistant" if message["role"] == "user" else "user"


def _turns(call: Invocation, toolbox: Toolbox, client: Client, left_out: Collection[str]) -> Iterator[ModelMessage]:
    ids: set[str] = set()
    for number, turn in enumerate(call.turns):
        if not turn["calls"]:
            yield from _repair(turn, call.output_schema)
            continue
        echo, asked, results = echoes.of(turn, client.provider), [], []
        for position, each in enumerate(turn["calls"]):
            # Servers parse the arguments of earlier calls, and refuse the request if they cannot.
            arguments = content.well_formed(each["arguments"]) if isinstance(each["arguments"], dict) else {}
            name, id = toolbox.alias_of(each), as_text(each["id"])
            if id in ids and not echo:  # some models number each turn's calls afresh, which others refuse
                id = f"call_{number}_{position}"
            ids.add(id)
            result = _LEFT_OUT if history.result_key(number, position) in left_out else _result(each["result"])
            asked.append(ToolCallPart(name, arguments, id))
            results.append(ToolReturnPart(name, result, id))
        response = echoes.restore(echo, as_text(turn["state"] or ""), asked)
        yield response if echo else client.adopt(response)
        yield ModelRequest(results)


def _repair(turn: Turn, schema: Json) -> list[ModelMessage]:
    if not turn["state"]:
        again = "Your reply was empty. Answer now."
    else:
        fault = answers.structured(turn["state"], schema)[1] or "The output does not fit its schema."
        again = f"{fault}\nAnswer again, with the corrected {'text' if answers.is_prose(schema) else 'JSON'} alone."
    answer = ModelResponse([TextPart(as_text(turn["state"] or _FILLERS["assistant"]))])
    return [answer, ModelRequest([UserPromptPart(as_text(again))])]


def _result(result: Result) -> str:
    text = as_text(result["content"])
    return f"Error ({result['code']}): {text}" if result["isError"] else text
