"""Each provider's real client, on a real worker, against a scripted server in that provider's wire format."""

import asyncio
import json
from functools import partial

import pytest

from apps.agents import http
from apps.agents.egress import Undelivered
from apps.agents.hosted.channel import Channel
from apps.agents.hosted.servers import Server, ServerError
from apps.devtools.stack.asgi import served
from ctxmesh import dialing, outbound
from ctxmesh.specs.agent import McpServer
from tests.support.teams import form_team, stored_anywhere
from tests.support.vendors import SIGNATURES, Vendors

PLACE = {"type": "object", "properties": {"place": {"type": "string"}}, "required": ["place"]}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
KEY = "sk-0123456789abcdefghij"
PROVIDERS = {
    "compatible": {"model": "deepseek-reasoner", "apiBase": "/v1"},
    "openai": {"provider": "openai", "model": "gpt-4.1", "apiBase": "/v1"},
    "responses": {"provider": "openai", "model": "gpt-5.1-codex", "apiBase": "/v1"},
    "azure": {"provider": "azure", "model": "gpt-4.1", "apiBase": ""},
    "anthropic": {"provider": "anthropic", "model": "claude-sonnet-4-5", "apiBase": ""},
    "google": {"provider": "google", "model": "gemini-3-flash-preview", "apiBase": ""},
}
WIRES = ["openai", "responses", "anthropic", "google"]


@pytest.fixture
def vendors():
    vendors = Vendors()
    with served(vendors.app) as vendors.url:
        yield vendors


@pytest.fixture
def entry(vendors):
    def entry(name, query="", **more):
        return {**PROVIDERS[name], "apiBase": vendors.url + PROVIDERS[name]["apiBase"] + query, **more}

    return entry


@pytest.fixture
def ask(ask):
    return partial(ask, unavailableSeconds=0)


@pytest.fixture
def delegate(stage, host):
    """The run of a supervisor, whose one tool is `delegate_to`."""

    def delegate(*providers):
        host("boss", providers=list(providers), runtime={"outputSchema": PLACE}, unavailableSeconds=0)
        form_team(stage, "boss", ["echo"])
        return stage.rest(stage.start_agent("boss", "Where is parcel 7?"))

    return delegate


@pytest.mark.parametrize(
    ("name", "url", "header", "cost"),
    [
        ("compatible", "/v1/chat/completions?team=a%20b", "authorization", None),
        ("openai", "/v1/chat/completions?team=a%20b", "authorization", 2 * (60 * 2 + 40 * 0.5 + 30 * 8) / 1e6),
        ("responses", "/v1/responses?team=a%20b", "authorization", 2 * (60 * 1.25 + 40 * 0.125 + 30 * 10) / 1e6),
        ("azure", "/openai/v1/chat/completions?team=a%20b", "api-key", 2 * (60 * 2 + 40 * 0.5 + 30 * 8) / 1e6),
        ("anthropic", "/v1/messages?team=a%20b", "x-api-key", 2 * (60 * 3 + 40 * 0.3 + 30 * 15) / 1e6),
        (
            "google",
            "/v1beta/models/gemini-3-flash-preview:streamGenerateContent?team=a%20b&alt=sse",
            "x-goog-api-key",
            2 * (60 * 0.5 + 40 * 0.05 + 30 * 3) / 1e6,
        ),
    ],
)
def test_a_tool_turn_and_a_structured_answer(stage, vendors, entry, delegate, name, url, header, cost):
    (folder := stage.platform.secrets_dir / stage.namespace).mkdir()
    (folder / "llm").write_text(KEY)
    run = delegate(entry(name, "?team=a%20b", secretRef="llm", headers={"X-Team": "support"}))
    assert (run["error"], run["output"]) == (None, {"place": "depot"})
    assert [each.input for each in stage.calls("echo")] == ["parcel 7"]
    first, second = vendors.asked
    assert (first.url, first.headers["x-team"]) == (url, "support")
    assert [key for key, value in first.headers.items() if KEY in value] == [header]
    assert (first.headers["user-agent"], "private" in str(vendors.asked)) == ("ctxmesh", False)
    assert SIGNATURES[second.wire] in json.dumps(second.body)
    assert [run["usage"][each] for each in ("inputTokens", "cachedInputTokens", "outputTokens")] == [200, 80, 60]
    assert run["usage"]["costUsd"] == pytest.approx(cost) if cost else run["usage"]["costUsd"] > 0
    assert not stored_anywhere(stage.platform, KEY)


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("compatible", ['"json_schema"', '"max_tokens": 4000', '"reasoning_effort": "low"']),
        ("openai", ['"json_schema"', '"max_completion_tokens": 4000', '"temperature": 0.0']),
        ("responses", ['"json_schema"', '"max_output_tokens": 4000', '"effort": "low"', '"store": false']),
        ("anthropic", ['"json_schema"', '"max_tokens": 4000', '"budget_tokens"']),
        ("google", ['"responseJsonSchema"', '"maxOutputTokens": 4000', '"temperature": 0.0', '"LOW"']),
    ],
)
def test_settings_images_and_the_schema_are_sent_in_the_providers_own_terms(vendors, entry, ask, name, sent):
    link = f"{vendors.url.replace('http:', 'https:')}/cat"
    images = [{"type": "image_url", "image_url": {"url": url}} for url in (link, f"data:image/png;base64,{PIXEL}")]
    own = {"temperature": 1, "maxTokens": 4000, "extraBody": {"mine": 1, "ours": 1}}
    run = ask(
        providers=[entry(name, settings=own)],
        settings={"temperature": 0, "reasoningEffort": "low", "extraBody": {"ours": 2}},
        input=[{"type": "text", "text": "Where is this?"}, *images],
        runtime={"outputSchema": PLACE},
    )
    assert (run["error"], run["output"]) == (None, {"place": "depot"})
    [asked] = vendors.asked
    body = json.dumps(asked.body)
    assert [each for each in [*sent, f'"{link}"', PIXEL, '"Where is this?"'] if each not in body] == []
    assert (asked.body["mine"], asked.body["ours"]) == (1, 2)


@pytest.mark.parametrize("name", WIRES)
def test_no_tool_call_is_made_of_a_reply_that_was_cut_off_filtered_or_interrupted(
    stage, vendors, entry, delegate, name
):
    for vendors.ending, message in {"length": "cut off", "filtered": "refused", "broken": "did not finish"}.items():
        assert message in delegate(entry(name))["error"]["message"]
    assert not stage.calls("echo")


@pytest.mark.parametrize(
    ("first", "second"),
    [("anthropic", "google"), ("google", "responses"), ("responses", "compatible"), ("compatible", "anthropic")],
)
def test_another_provider_takes_over_in_the_middle_of_a_loop(stage, vendors, entry, delegate, first, second):
    vendors.refusal = lambda asked: len(vendors.asked) == 2 and (529, "Overloaded just now.")
    run = delegate(entry(first), entry(second))
    assert (run["error"], run["output"], len(stage.calls("echo"))) == (None, {"place": "depot"}, 1)
    assert len(vendors.asked) == 3
    [event] = stage.events(run, "failover")
    assert "529: Overloaded just now." in event["data"]["message"]


@pytest.mark.parametrize("name", WIRES)
def test_a_refused_format_falls_back_to_the_prompt(vendors, entry, ask, name):
    vendors.refusal = lambda asked: len(vendors.asked) == 1 and (400, "That format is not offered.")
    assert ask(providers=[entry(name)], runtime={"outputSchema": PLACE})["output"] == {"place": "depot"}
    assert [json.dumps(each.body).count("required") for each in vendors.asked] == [2, 1]


def test_anthropic_is_not_asked_to_enforce_an_object_that_it_would_empty(vendors, entry, ask):
    schema = {"type": "object", "properties": {"extras": {"type": "object"}}}
    assert ask(providers=[entry("anthropic")], runtime={"outputSchema": schema})["status"] == "succeeded"
    assert "json_schema" not in json.dumps(vendors.asked[0].body)


def test_an_api_version_asks_for_azures_deployments(vendors, entry, ask):
    ask(providers=[entry("azure", "?api-version=2024-10-21")])
    assert vendors.asked[0].url == "/openai/deployments/gpt-4.1/chat/completions?api-version=2024-10-21"


def test_the_worker_fetches_no_image_for_google(vendors, entry, ask):
    run = ask(
        providers=[entry("google")], input=[{"type": "image_url", "image_url": {"url": f"{vendors.url}/cat.png"}}]
    )
    assert "only as an https:// URL or a data: URL" in run["error"]["message"]
    assert not vendors.asked


def test_a_provider_with_no_key_gets_none_from_the_workers_environment(platform, vendors, entry, ask):
    vendors.refusal = lambda asked: (404, "No such model.")
    ask(providers=[entry(name) for name in ("openai", "anthropic", "google")])
    assert (platform.env["OPENAI_API_KEY"], len(vendors.asked)) == ("private", 3)
    assert "private" not in str(vendors.asked)


def test_denied_networks_hold_for_models_and_mcp_servers(vendors, monkeypatch):
    url = vendors.url.replace("127.0.0.1", "localhost")

    async def try_both():
        async with dialing.session(outbound.parse_networks("127.0.0.0/8,::1/128")) as session:
            monkeypatch.setattr(http, "session", lambda: session)
            with pytest.raises(Undelivered, match="is in the denied network"):
                await Channel(url, {}).client().post(f"{url}/v1/messages")
            with pytest.raises(ServerError, match="is in the denied network"):
                await Server(McpServer.parse({"name": "crm", "url": url}), "key", {}, None).list_tools()

    asyncio.run(try_both())
    assert not vendors.asked
