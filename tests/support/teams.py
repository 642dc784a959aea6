"""Scripts for agents that work in teams, and ways to read what they did."""

import jwt

from tests.support import manifests
from tests.support.stage import accepted


def delegate(sub_agent, task="task"):
    return {"name": "delegate_to", "arguments": {"sub_agent": sub_agent, "task": task}}


def hand_off(target_agent, **arguments):
    return {"name": "handoff_to", "arguments": {"target_agent": target_agent, **arguments}}


def asks(*turns):
    """Return a handler that makes each turn's call, or list of calls, and then answers with all their results."""

    def handler(call):
        turn, results = call.body.get("state", (0, []))
        results = [*results, *call.body.get("toolResults", ())]
        if turn == len(turns):
            return {"output": results}
        wanted = turns[turn] if isinstance(turns[turn], list) else [turns[turn]]
        return {"toolCalls": [{"id": f"c{n}", **each} for n, each in enumerate(wanted)], "state": [turn + 1, results]}

    return handler


def answers(output):
    return lambda call: {"output": output}


def seat(name, **fields):
    return {"name": name, "agentRef": name, **fields}


def outcomes(run):
    """Return, for a run of `asks`, the code of each refusal, and the content of each other result."""
    assert run["status"] == "succeeded", run["error"]
    return [each["code"] if each["isError"] else each["content"] for each in run["output"]]


def form_team(stage, supervisor, roster, name="crew", **spec):
    stage.apply(manifests.team(name, supervisor, roster, **spec))


def start_team(stage, input="go", name="crew", api=None, **body):
    return accepted(stage.post("/api/runs", api, team=name, input=input, **body))


def guard(stage, name="policy", **spec):
    stage.apply(manifests.manifest("GuardrailPolicy", name, None, spec))
    return name


def claims(stage, token, audience):
    """Return the token's claims, verified against the published key set."""
    token = token.removeprefix("Bearer ")
    keys = jwt.PyJWKSet.from_dict(stage.api.get("/.well-known/jwks.json").json())
    return jwt.decode(token, keys[jwt.get_unverified_header(token)["kid"]], ["ES256"], audience=audience)


def claims_of(stage, agent, index=0):
    return claims(stage, stage.calls(agent, index + 1)[index].headers["Authorization"], f"{stage.namespace}/{agent}")


def stored_anywhere(platform, text):
    """Return the tables and logs that hold the text."""
    tables = [name for (name,) in platform.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]
    query = " UNION ".join(f"SELECT '{each}' FROM {each} t WHERE strpos(t::text, %(text)s) > 0" for each in tables)
    logs = [each.name for each in platform.directory.glob("*.log") if text in each.read_text(errors="replace")]
    return [name for (name,) in platform.sql(query, {"text": text})] + logs


class Talk:
    """One conversation."""

    def __init__(self, stage, api=None, **target):
        self._stage, self._api = stage, api or stage.api
        response = stage.post("/api/conversations", api, **(target or {"team": "crew"}))
        assert response.status_code == 201, response.text
        self.id = response.json()["id"]
        self.path = f"/api/conversations/{self.id}"

    def post(self, input, api=None, **body):
        return (api or self._api).post(f"{self.path}/messages", json={"input": input, **body})

    def send(self, input, **body):
        return accepted(self.post(input, **body))

    def say(self, input, **body):
        return self.answer(self.send(input, **body))

    def answer(self, run):
        """Return the run that answers in the end, after any handoffs."""
        while (run := self._stage.rest(run))["handoffToRunId"]:
            run = {"id": run["handoffToRunId"]}
        return run

    @property
    def active(self):
        return self._api.get(self.path).json()["activeAgent"]

    @property
    def transcript(self):
        messages = self._api.get(f"{self.path}/messages").json()["results"]
        return [(each.get("agent", each["role"]), each["content"]) for each in messages]

    def events(self, type):
        events = self._api.get(f"{self.path}/events?limit=1000").json()["results"]
        return [each["data"] for each in events if each["type"] == type]
