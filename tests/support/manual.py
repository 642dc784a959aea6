"""Running what the manual shows."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.platform import ROOT


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found
    return found


def replay(page, folder, env, edit=str):
    """Run the page's commands in one shell. Each must print the lines shown, in order; `…` stands for anything."""
    steps = [step.splitlines() for step in re.split(r"(?m)^\$ ", edit("".join(blocks(page, "console"))))[1:]]
    script = "exec 2>&1\n" + "".join(f"{command}\necho '<end>'\n" for command, *_ in steps)
    env = {**env, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"}
    printed = subprocess.run(["bash", "-c", script], cwd=folder, env=env, capture_output=True, text=True).stdout
    for (command, *shown), output in zip(steps, printed.split("<end>\n")[:-1], strict=True):
        pattern = r"\n(.*\n)*?".join(re.escape(line).replace("…", ".*") for line in shown)
        assert re.search(f"(?m)^{pattern}$", output), f"$ {command}\n{output}"


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
