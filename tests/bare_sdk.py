"""Tries ctxmesh-sdk in an environment that holds nothing else, not even pytest. `.ci/sdk` runs it."""

import json
import pkgutil
import socket
import subprocess
import sys
import threading
from importlib import import_module, metadata
from pathlib import Path

import httpx
import uvicorn

import ctxmesh
from ctxmesh import kit
from ctxmesh.testing import Sandbox

MAX_PACKAGES = 45
HEAVY = {"anthropic", "celery", "django", "kubernetes", "mcp", "openai", "psycopg", "pydantic-ai-slim", "redis"}
COMMAND = Path(sys.executable).with_name("ctxmesh")
REVIEWS = Path(__file__).parent.parent / "examples/reviews"


def command(*arguments):
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True)


def check_that_it_is_light_and_whole():
    installed = {each.name.lower().replace("_", "-") for each in metadata.distributions()}
    assert len(installed) <= MAX_PACKAGES, sorted(installed)
    assert not installed & HEAVY
    assert Path(ctxmesh.__file__).is_relative_to(sys.prefix)
    assert Path(ctxmesh.__file__).with_name("py.typed").exists()
    for module in pkgutil.walk_packages(ctxmesh.__path__, "ctxmesh."):
        if module.name not in ("ctxmesh.__main__", "ctxmesh.pytest_plugin"):
            import_module(module.name)


def check_the_commands():
    assert metadata.version("ctxmesh-sdk") in command("--version").stdout
    assert command("validate", "--strict", "-f", REVIEWS).stdout.startswith("No faults")
    assert "Workflow" in json.dumps(json.loads(command("schema").stdout))
    refused = command("demo")
    assert (refused.returncode, "pip install" in refused.stderr) == (1, True), refused.stderr


def check_the_sandbox():
    def refunder(complaint):
        yield f"Sorry, {complaint['author']}."

    agents = {"reader": lambda _: {"mood": "unhappy", "complaints": []}, "refunder": kit.agent(refunder)}
    run = Sandbox(REVIEWS, agents=agents).start("workflow/answer-review", {"author": "Ada", "text": "It leaks."})
    assert run.status == "requires_action"
    run.approve()
    assert run.output == "Sorry, Ada."


def check_the_kit_and_the_client():
    @kit.agent
    def greeter(name: str):
        yield "Hello, "
        yield name

    server = uvicorn.Server(uvicorn.Config(greeter, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=server.run, args=([listener],), daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        lines = httpx.post(f"{url}/invoke", json={"input": "Ada", "run": {"id": "r"}}).text.splitlines()
        assert list(map(json.loads, lines)) == [{"delta": "Hello, "}, {"delta": "Ada"}, {"output": "Hello, Ada"}]
        assert ctxmesh.Client(url).request("GET", "/")["name"] == "greeter"
        check_the_launcher(url)


def check_the_launcher(url):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        listen, outbound = (f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second))
    options = ["--agent", "a/b", "--upstream", url, "--platform", url, "--listen", listen, "--outbound", outbound]
    with subprocess.Popen([COMMAND, "launcher", *options], stderr=subprocess.PIPE, text=True) as launcher:
        try:
            assert any("calls on" in line for line in launcher.stderr), "The launcher did not start."
            assert httpx.get(f"http://{listen}/healthz").json()["agent"] == "a/b"
        finally:
            launcher.terminate()


if __name__ == "__main__":
    check_that_it_is_light_and_whole()
    check_the_commands()
    check_the_sandbox()
    check_the_kit_and_the_client()
