"""`python -m benchmarks.peers.echo PORT` is an agent that waits as long as its input says, and then repeats it."""

import asyncio
import sys

from aiohttp import web


async def invoke(request):
    input = (await request.json())["input"]
    await asyncio.sleep(input["seconds"])
    return web.json_response({"output": input})


app = web.Application()
app.router.add_post("/invoke", invoke)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=2048, access_log=None)
