"""A user who starts workflows as an A2A client, and does the rest through the REST API."""

import asyncio
import re
from collections import defaultdict

from tests.chaos.line import PAUSE, Line, Unexpected

STATES = {"succeeded": "COMPLETED", "failed": "FAILED", "expired": "FAILED", "cancelled": "CANCELED"}


class Gateway(Line):
    """`answers` has, by run, each task that the message which started it was answered with."""

    def __init__(self, url, token):
        super().__init__(url, token)
        self._headers["A2A-Version"] = "1.0"
        self.answers, self.waits = defaultdict(list), []

    async def post(self, path, body=None, key=None, tolerate=()):
        if not (start := re.fullmatch("/api/workflows/(.+)/runs", path)):
            return await super().post(path, body, key, tolerate)
        path = f"/a2a/{body['namespace']}/workflows/{start[1]}"
        message = {"messageId": key, "role": "ROLE_USER", "parts": [{"data": body["input"]}]}
        task = await self._send(path, {"message": message, "configuration": {"returnImmediately": True}})
        self.answers[task["id"]].append(task)
        self.waits.append(asyncio.create_task(self._wait(path, message, self.answers[task["id"]])))
        return task

    async def _wait(self, path, message, answers):
        """Send the same message again, and now wait for the task, until it has ended."""
        while answers[-1]["status"]["state"].removeprefix("TASK_STATE_") not in STATES.values():
            await asyncio.sleep(PAUSE)
            try:
                answers.append(await self._send(path, {"message": message}))
            except Unexpected as error:
                answers.append({"complaint": str(error)})
                return

    async def _send(self, path, params):
        answer = await super().post(path, {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params})
        if "error" in answer:
            raise Unexpected(f"POST {path} answered {answer['error']}")
        return answer["result"]["task"]
