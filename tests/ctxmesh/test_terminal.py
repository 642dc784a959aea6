"""The commands against a scripted API."""

from functools import partial
from types import SimpleNamespace

import httpx
import pytest
from click.testing import CliRunner

from ctxmesh import Client, Refusal, client, transport
from ctxmesh.cli.commands import replay
from ctxmesh.cli.main import main
from ctxmesh.cli.terminal.text import one_line


def run(id="root", status="running", parent=None):
    fields = {"namespace": "default", "kind": "workflow", "rootRunId": "root"}
    return {"id": id, "status": status, "parentRunId": parent, **fields}


def page(*items):
    return {"results": items, "next": None}


@pytest.fixture
def clock(monkeypatch):
    """The client's clock, which only its sleeps and the scripted API move."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    for module in (client, transport):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def cli(monkeypatch, clock):
    def invoke(answer, *arguments):
        def handle(request):
            clock.sleep(0.5)
            return httpx.Response(200, json=answer(request))

        with monkeypatch.context() as patch:
            patch.setattr(httpx, "Client", partial(httpx.Client, transport=httpx.MockTransport(handle)))
            env = {"CTXMESH_URL": "http://127.0.0.1:1", "CTXMESH_TOKEN": "t"}
            return CliRunner().invoke(main, arguments, env=env, catch_exceptions=False)

    return invoke


@pytest.mark.parametrize(("outage", "status"), [(50, 0), (100, 1)])
def test_a_followed_run_outlasts_an_outage_within_the_clients_patience(cli, clock, outage, status):
    def answer(request):
        if request.method == "POST":
            return run()
        if clock.now < outage:
            raise httpx.ConnectError("refused")
        done = run(status="succeeded")
        return {"/api/runs": page(), "/api/runs/root": done, "/api/runs/root/tree": page(done)}[request.url.path]

    assert cli(answer, "run", "workflow/flow").exit_code == status
    assert 50 <= clock.now < 70


@pytest.mark.parametrize(("parent", "status"), [("root", 0), ("sub", 3)])
def test_a_watched_sub_run_stops_only_for_a_decision_below_it(cli, clock, parent, status):
    def answer(request):
        sub = run("sub", "running" if clock.now < 10 else "succeeded", "root")
        asking = run("asking", "requires_action", parent)
        tree = page(sub, asking) if parent == "sub" else page(sub)
        return {"/api/runs": page(asking), "/api/runs/sub": sub, "/api/runs/sub/tree": tree}[request.url.path]

    assert cli(answer, "tree", "sub", "--watch").exit_code == status


@pytest.mark.parametrize("key", ["bestellung-ä", "a\nb", "a "])
def test_an_idempotency_key_that_no_header_can_hold_is_refused(key):
    with Client("http://127.0.0.1:1") as api, pytest.raises(Refusal, match="must be printable ASCII"):
        api.start_workflow("flow", None, idempotency_key=key)


def test_a_filter_that_is_not_text_is_refused(cli):
    result = cli(lambda _: page(), "get", "runs", "--user", "\udcff")
    assert (result.exit_code, "is not Unicode text" in result.output) == (1, True)


@pytest.mark.parametrize("kind", ["runs", "conversations"])
def test_a_limit_may_be_any_size(cli, kind):
    assert cli(lambda _: page(), "get", kind, "--limit", "9" * 20).exit_code == 0


def test_a_line_hides_nothing_without_an_ellipsis():
    assert one_line(f"Refund $5?{' ' * 400}Also wire $5000") == "Refund $5? Also wire $5000"
    assert [one_line(text, 5) for text in ("a b c\n", "a b c d", "a\nb\n" * 50)] == ["a b c", "a b …", "a b …"]


def test_recorded_text_cannot_add_a_line_to_a_replays_report(capsys):
    example = SimpleNamespace(id="r", verdict="broken", finding=SimpleNamespace(detail=""))
    group = SimpleNamespace(example=example, heading="1 run: a\nworkflow/other: same", assumption="")
    replay._print("flow", SimpleNamespace(summary="1 broken", groups=[group]))
    assert capsys.readouterr().out.splitlines()[1] == "  broken   1 run: a workflow/other: same"
