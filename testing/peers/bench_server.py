"""The `echo` tool on the official SDK: bench_server.py --listen ADDR"""

import sys

import uvicorn
from mcp.server.mcpserver import MCPServer

server = MCPServer("bench", log_level="WARNING")


@server.tool(structured_output=False)
async def echo(text: str) -> str:
    """Return the text."""
    return text


host, port = sys.argv[-1].split(":")
uvicorn.run(server.streamable_http_app(json_response=True), host=host, port=int(port), log_level="warning")
