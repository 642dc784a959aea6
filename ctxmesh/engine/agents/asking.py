"""The tool `ask_person`, with which an agent pauses its run until a person has answered a question."""

from ctxmesh import jsontext, schemas
from ctxmesh.engine import checks
from ctxmesh.engine.agents.replies import ToolCall
from ctxmesh.engine.agents.routing import ASK, RouteError
from ctxmesh.engine.outcomes import Ask
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.approval import Approval

MAX_QUESTION_LENGTH = 20_000
MAX_SCHEMA_BYTES = 64 * 1024

_TOOL = {
    "name": ASK,
    "description": (
        "Ask a person a question, and get their answer. It may take days, so ask only what you cannot find out."
    ),
    "parameters": {
        "type": "object",
        "properties": {
            "question": {"type": "string", "description": "All that the person needs to know: they see nothing else."},
            "schema": {
                "type": "object",
                "additionalProperties": True,
                "description": "A JSON Schema for the answer. Leave it out to get text.",
            },
        },
        "required": ["question"],
    },
}


def offer(spec: AgentSpec | None) -> list[Json]:
    return [_TOOL] if spec and spec.runtime.ask else []


def question(uow: UnitOfWork, run: Run, call: ToolCall, rule: Approval) -> Ask:
    """Return the question that a call of `ask_person` puts, or raise `RouteError`."""
    prompt, schema = call["arguments"].get("question"), call["arguments"].get("schema")
    if not (isinstance(prompt, str) and prompt.strip() and len(prompt) <= MAX_QUESTION_LENGTH):
        raise RouteError("invalid_arguments", f"question must be text of 1 to {MAX_QUESTION_LENGTH:,} characters.")
    if schema is None:
        schema = {"type": "string"}
    elif not isinstance(schema, dict) or len(text := jsontext.dumps(schema)) > MAX_SCHEMA_BYTES:
        raise RouteError("invalid_arguments", f"schema must be an object of at most {MAX_SCHEMA_BYTES:,} bytes.")
    elif faults := uow.off_lock((ASK, checks.digest(text)), lambda: schemas.schema_faults(schema, ("schema",))):
        raise RouteError("invalid_arguments", str(faults[0]))
    about = {"agent": run.agent, "callId": call["id"], "by": rule.by}
    return Ask({"kind": "input", "prompt": prompt, "input": None, "schema": schema, **about})
