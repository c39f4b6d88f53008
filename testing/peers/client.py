"""Usage: client.py auto|legacy TARGET STEPS

Runs the steps with the official client, and prints what each gave. TARGET is a URL, or a command
as a JSON array.
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters, types
from mcp.client import session

# After its usual 10 s the client takes a server for a legacy one, and a loaded machine can be slower.
session.DISCOVER_TIMEOUT_SECONDS = 60.0

mode, target, steps = sys.argv[1:]
updates = asyncio.Queue()


async def answer(_context, _question):
    return types.ElicitResult(action="accept", content={"name": "Ada", "confirm": True})


async def notice(message):
    if isinstance(message, types.ResourceUpdatedNotification):
        updates.put_nowait(str(message.params.uri))


async def watch(client, uri, step):
    if mode == "legacy":
        await client.subscribe_resource(uri)
        await client.call_tool(step["call"], step["arguments"])
        while await updates.get() != uri:
            pass
        await client.unsubscribe_resource(uri)
        return uri
    async with client.listen(resource_subscriptions=[uri]) as subscription:
        await client.call_tool(step["call"], step["arguments"])
        return (await anext(aiter(subscription))).uri


async def run(client, step):
    if "watch" in step:
        return await watch(client, step["watch"], step)
    if "call" in step:
        return await client.call_tool(step["call"], step["arguments"])
    if "read" in step:
        return await client.read_resource(step["read"])
    lists = [client.list_tools, client.list_prompts, client.list_resources, client.list_resource_templates]
    return [await one() for one in lists]


async def main():
    server = target
    if target.startswith("["):
        command, *args = json.loads(target)
        server = StdioServerParameters(command=command, args=args, env=dict(os.environ))
    async with Client(server, mode=mode, elicitation_callback=answer, message_handler=notice) as client:
        assert (client.protocol_version == "2026-07-28") == (mode == "auto")
        for step in json.loads(steps):
            print(
                json.dumps(await run(client, step), default=lambda model: model.model_dump(mode="json", by_alias=True))
            )


asyncio.run(main())
