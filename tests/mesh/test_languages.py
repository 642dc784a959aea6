from contextlib import ExitStack
from pathlib import Path

from apps.devtools.stack.asgi import served
from apps.devtools.stack.ports import free_port
from apps.devtools.stack.processes import Process
from ctxmesh import kit
from tests.support.manifests import agent, manifest, registry
from tests.support.mesh import Launcher
from tests.support.programs import program
from tests.support.waiting import eventually


@kit.agent
def host(peer: str, call: kit.Call):
    call.send("clerk", f"asking {peer}", idempotency_key=call.idempotency_key)
    return call.ask(peer, "café")


def test_the_kit_calls_perl_which_calls_an_agent_with_no_launcher(platform, sdk, agents, tmp_path, monkeypatch):
    with ExitStack() as stack:
        port, upstream = free_port(), stack.enter_context(served(host))
        python = Launcher.start(f"{sdk.namespace}/host", upstream, platform.url, tmp_path)
        stack.callback(python.process.kill)
        perl = Launcher.start(f"{sdk.namespace}/perl", f"http://127.0.0.1:{port}", platform.url, tmp_path)
        stack.callback(perl.process.kill)
        script = [program("perl"), Path(__file__).with_name("relay.pl"), str(port), perl.outbound, "echo"]
        process = Process("The Perl agent", script, tmp_path / "perl.log")
        stack.callback(process.kill)
        process.wait_until(lambda: "listening" in process.output())
        monkeypatch.setenv("CTXMESH_OUTBOUND_URL", python.outbound)
        sdk.apply(
            [
                registry(),
                agent("host", python.wait().url),
                agent("perl", perl.wait().url),
                *(agent(name, agents.add(name)) for name in ("echo", "clerk")),
                agent("prude", agents.add("prude"), guardrailPolicyRef="no-coffee"),
                manifest("GuardrailPolicy", "no-coffee", None, {"patternDenylist": [{"name": "c", "pattern": "café"}]}),
            ]
        )

        def ask(peer):
            return sdk.wait(sdk.start_agent("host", peer).id, 60)

        assert ask("perl").result() == {"perl": "CAFÉ", "peer": {"output": "CAFÉ"}}
        assert [call.input for call in eventually(lambda: agents.calls("clerk"))] == ["asking perl"]
        assert ask("prude").error.type == "guardrail_denied"
        error = ask("pearl").error
        assert error.type == "tool_error"
        assert error.message == "unknown_target: There is no agent 'pearl' (did you mean 'perl'?)."
