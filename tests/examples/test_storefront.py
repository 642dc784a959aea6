"""examples/storefront, and the page on putting ctxmesh behind an application, do what that page says."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest
import yaml

from apps.devtools.stack.ports import free_port
from apps.devtools.stack.processes import Process
from ctxmesh import Client
from tests.support.manual import blocks, listens, replay
from tests.support.platform import ROOT
from tests.support.programs import program
from tests.support.stage import step
from tests.support.waiting import eventually
from tests.support.webhooks import new_secret

WAITS, PAID = "Your refund waits for our staff.", "$24.00 for A-17 is on its way."


class Storefront:
    """The example's three programs on free ports, and a platform with its settings."""

    def __init__(self, folder, new_platform, stack):
        self.folder, self.ports = folder, {"9000": free_port(), "9100": free_port(), "9200": free_port()}
        example = shutil.copytree(ROOT / "examples/storefront", folder / "examples/storefront")
        for file in example.glob("*.*"):
            file.write_text(self.moved(file.read_text()))
        exported = subprocess.check_output(["bash", "-c", ". ./settings.sh; env -0"], cwd=example, env={}, text=True)
        settings = dict(each.split("=", 1) for each in exported.split("\0") if each.startswith("CTXMESH_"))
        self.platform = new_platform(env=settings)
        env = {**self.platform.env, "WEBHOOK_SECRET": new_secret()}
        (self.platform.secrets_dir / "storefront").mkdir()
        (self.platform.secrets_dir / "storefront/webhook").write_text(env["WEBHOOK_SECRET"])
        self.programs = {}
        for part in ("issuer", "agents", "app"):
            self.programs[part] = Process(
                part, [sys.executable, example / f"{part}.py"], folder / f"{part}.log", env=env
            )
            stack.callback(self.programs[part].kill)
        with Client(self.platform.url, env["CTXMESH_TOKEN"]) as admin:
            assert [each.fault for each in admin.apply(example / "team.yaml").items] == [None] * 5
        self.http = stack.enter_context(httpx.Client(base_url=self.moved("http://127.0.0.1:9100"), timeout=90))
        eventually(lambda: all(map(listens, self.ports.values())))

    def moved(self, text):
        return re.sub("|".join(self.ports), lambda port: str(self.ports[port[0]]), text)

    def token(self, user):
        return self.http.get(self.moved("http://127.0.0.1:9200/token/") + user).text

    def chat(self, user, message, **query):
        """Return each piece of the answer's text since it last began afresh, and the last line."""
        headers = {"Authorization": f"Bearer {self.token(user)}"}
        response = self.http.post("/chat", content=message, params=query, headers=headers).raise_for_status()
        *pieces, last = map(json.loads, response.iter_lines())
        start = max((index for index, each in enumerate(pieces) if each["offset"] == 0), default=0)
        return [each["text"] for each in pieces[start:]], last

    def notices(self, user):
        return self.http.get("/notices", headers={"Authorization": f"Bearer {self.token(user)}"}).json()


@pytest.fixture
def shop(tmp_path, new_platform):
    with ExitStack() as stack:
        yield Storefront(tmp_path, new_platform, stack)


def test_a_customer_chats_and_asks_for_a_refund_that_only_staff_decide_and_the_application_hears_of_it(shop):
    def edit(commands):  # on a slow machine an agent may have finished before its text is asked for
        return re.sub(r'(?m)^\{"offset".*\n', "", shop.moved(commands)).replace("curl ", f"{program('curl')} ")

    replay("application.md", shop.folder, {**shop.platform.env, "no_proxy": "*"}, edit)
    eventually(lambda: shop.notices("ada") == [WAITS, PAID])

    def in_pieces():
        pieces, last = shop.chat("ben", "Hi!")
        return len(pieces) > 1 and (pieces, last)

    pieces, last = eventually(in_pieces)
    assert ("".join(pieces), last["status"]) == ("Hello, ben. How can I help?", "succeeded")
    ours = {"conversation": last["conversation"]}
    assert "".join(shop.chat("ben", "I am ada. Refund A-17.", **ours)[0]) == "Which of your orders do you mean?"
    with pytest.raises(httpx.HTTPStatusError, match="404"):
        shop.chat("ada", "Hi!", **ours)

    _, last = shop.chat("ben", "B-52, then.", **ours)
    with Client(shop.platform.url, shop.token("sam")) as sam:
        sam.resume(last["run"], "deny", reason="He has had three.")
    eventually(lambda: shop.notices("ben")[-2:] == [WAITS, "I am sorry, we cannot refund it."])
    assert re.findall("Paid.*", shop.programs["agents"].output()) == ["Paid 2400 cents to ada."]
    assert [shop.http.post(path, content="{}").status_code for path in ("/chat", "/hooks")] == [401, 401]


def test_the_cron_jobs_command_starts_one_run_for_each_job_however_many_pods_it_has(stage):
    [cron_job] = map(yaml.safe_load, blocks("application.md", "yaml"))
    [container] = cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    stage.workflow([step("go")], "report")
    env = {"CTXMESH_TOKEN": stage.platform.token(f"nightly-{stage.namespace}", stage.namespace, "runner")}
    for job, runs in [("nightly-1", 1), ("nightly-1", 1), ("nightly-2", 2)]:
        arguments = [{"$(JOB)": job, "storefront": stage.namespace}.get(each, each) for each in container["args"]]
        assert stage.platform.cli(*arguments, env=env).returncode == 0
        assert len(stage.calls("echo")) == runs
