"""The A2A routes are JSON-RPC, so the OpenAPI document does not lead Schemathesis to them."""

import json
import os
from collections import Counter
from random import Random

import pytest

from tests.fuzz.mutations import garbled, mutated
from tests.support.stage import Stage, step

EXAMPLES = int(os.environ.get("CTXMESH_TEST_EXAMPLES", 4))
INTERNAL_ERROR = -32603


def is_ours(error):
    """In version 0.3 the SDK gives a number that is too large for its field the code of an internal error."""
    return error.get("code") == INTERNAL_ERROR and not error["message"].startswith("Value out of range")


@pytest.mark.timeout(3600)
def test_a_damaged_request_gets_a_result_or_an_error_that_is_the_callers(capped, agents, namespace):
    stage, dice, outcomes = Stage(capped, agents, namespace), Random(EXAMPLES), Counter()
    task = stage.run([step("only")])["id"]
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"data": {"n": 1}}, {"text": "Hi"}], "contextId": "c"}
    older = {"messageId": "m", "role": "user", "kind": "message", "parts": [{"kind": "text", "text": "Hi"}]}
    requests = [
        ("1.0", "SendMessage", {"message": message, "configuration": {"returnImmediately": True, "historyLength": 1}}),
        ("1.0", "SendMessage", {"message": {**message, "taskId": task}}),
        ("1.0", "GetTask", {"id": task, "historyLength": 1}),
        ("1.0", "ListTasks", {"contextId": "c", "pageSize": 2, "pageToken": "", "status": "TASK_STATE_COMPLETED"}),
        ("1.0", "CancelTask", {"id": task}),
        ("0.3", "message/send", {"message": older, "configuration": {"blocking": False}}),
        ("0.3", "tasks/get", {"id": task, "historyLength": 1}),
    ]
    failures = []
    for _ in range(50 * EXAMPLES):
        version, method, params = dice.choice(requests)
        good = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        damaged = mutated(dice, good) if dice.random() < 0.15 else {**good, "params": mutated(dice, params)}
        body = json.dumps(damaged).encode()
        body = garbled(dice, json.dumps(good).encode()) if dice.random() < 0.1 else body
        headers = {"A2A-Version": version, "Content-Type": "application/json"}
        response = capped.api.post(f"/a2a/{namespace}/workflows/flow", content=body, headers=headers)
        if response.is_server_error or is_ours(response.json().get("error", {})):
            failures.append((body[:400], response.text[:300]))
        else:
            outcomes["result" in response.json()] += 1
    assert not failures, "\n".join(map(str, failures))
    assert min(outcomes[True], outcomes[False]) > 10
