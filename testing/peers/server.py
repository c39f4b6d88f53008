"""Usage: server.py stdio|http

A server on the official SDK. Over HTTP, it prints its port on loopback.
"""

import socket
import sys
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("python-peer", log_level="WARNING")


class Visitor(BaseModel):
    name: str


def ask_name() -> Elicit[Visitor]:
    return Elicit("Who are you?", Visitor)


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
def greet(visitor: Annotated[Visitor, Resolve(ask_name)]) -> str:
    return f"Hello, {visitor.name}!"


@server.tool()
async def touch(context: Context) -> None:
    await context.notify_resource_updated("memo://today")


@server.resource("memo://today")
def memo() -> str:
    return "Water the plants."


if sys.argv[1] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print("port", listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning")).run([listener])
