"""What the people in a campaign decide, answer and send. Each is a function of what they are shown."""

from random import Random

from tests.chaos.generator import IGNORED


def approves(run, step):
    return Random(f"{step} {run['item']} {run['input']}").random() < 0.75


def answer(input):
    """None is a denial."""
    return {"n": input["n"] + 2} if input["n"] % 5 else None


def decision(run):
    """The body of `resume` for a run that asks, or None to let it time out."""
    action = run["requiresAction"]
    if action is None or action["step"].endswith(IGNORED):
        return None
    output = answer(action["input"]) if action["kind"] == "input" else None
    is_granted = output is not None if action["kind"] == "input" else approves(run, action["step"])
    body = {"decision": "approve" if is_granted else "deny", "actionId": action["id"]}
    return {**body, "output": output} if output else body


def signal(serial):
    """The payload of an order's signal, by its place among them."""
    return {"n": 7 * serial + 1, "serial": serial}
