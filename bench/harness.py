"""Starting servers on a core of their own, and measuring what a request costs them."""

import argparse
import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
OURS = TARGET / "release"
BUILD = ["cargo", "build", "--release", "--locked"]
REVISION = "2026-07-28"

# The requests go out in turn. A reply counts only if it has the status 200, holds the text, and is no error.
WRK = """
local given, made, turn = {{ {requests} }}, {{}}, 0
function init()
    for index, one in ipairs(given) do made[index] = wrk.format("POST", nil, one[1], one[2]) end
end
function request()
    turn = turn % #made + 1
    return made[turn]
end
bad = 0
local threads = {{}}
function setup(thread) table.insert(threads, thread) end
function response(status, _, body)
    local fits = status == 200 and #body > {length} and body:find("{start}", 1, true)
    if not fits or (#body < 4096 and body:find('"isError":true', 1, true)) then bad = bad + 1 end
end
function done(summary)
    local errors = summary.errors
    print("replies", summary.requests, threads[1]:get("bad") + errors.connect + errors.read + errors.write)
end
"""


Request = tuple[dict[str, str], str]


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    port: int

    def cpu_seconds(self) -> float:
        """User plus system time of all its threads."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def on_core(index: int) -> list[str]:
    return ["taskset", "-c", str(sorted(os.sched_getaffinity(0))[index])]


@contextmanager
def running(core: int, command: list[str | Path], port: int) -> Iterator[Running]:
    with subprocess.Popen([*on_core(core), *command], stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if process.poll() is not None:
                    sys.exit(f"{command[0]} exited at its start; run it by hand to see why")
                time.sleep(0.02)
            yield Running(process, port)
        finally:
            process.terminate()


def listening(stack: ExitStack, core: int, *command: str | Path) -> Running:
    port = free_port()
    return stack.enter_context(running(core, [*command, "--listen", f"127.0.0.1:{port}"], port))


def request(method: str, params: dict[str, object]) -> Request:
    meta = {
        "io.modelcontextprotocol/protocolVersion": REVISION,
        "io.modelcontextprotocol/clientInfo": {"name": "bench", "version": "1.0.0"},
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    headers = {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": REVISION,
        "Mcp-Method": method,
    } | ({"Mcp-Name": str(params["name"])} if "name" in params else {})
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
    return headers, json.dumps(message, separators=(",", ":"))


def call(tool: str, text: str) -> Request:
    return request("tools/call", {"name": tool, "arguments": {"text": text}})


def cost(server: Running, requests: list[Request], text: str, seconds: int, folder: Path) -> float:
    """Microseconds of the server's CPU for each request. Every reply must repeat `text`."""

    def in_lua(headers: dict[str, str], body: str) -> str:
        table = ", ".join(f'["{name}"] = "{value}"' for name, value in headers.items())
        return f"{{ {{ {table} }}, [==[{body}]==] }}"

    script = folder / "load.lua"
    given = ",\n".join(in_lua(*one) for one in requests)
    script.write_text(WRK.format(requests=given, length=len(text), start=text[:16]))
    before = server.cpu_seconds()
    load = ["wrk", "-t1", "-c32", f"-d{seconds}s", "-s", str(script), f"http://127.0.0.1:{server.port}/mcp"]
    output = subprocess.run([*on_core(1), *load], check=True, capture_output=True, text=True).stdout
    counts = re.search(r"replies\s+(\d+)\s+0$", output, re.MULTILINE)
    if not counts:
        sys.exit(f"some replies were not successes:\n{output}")
    return (server.cpu_seconds() - before) / int(counts[1]) * 1e6


def medians(
    sides: list[tuple[Running, list[Request]]], text: str, options: argparse.Namespace, folder: Path
) -> list[float]:
    """The cost of a request on each side. After a warm-up, the sides take turns."""
    seconds = [1] + [options.seconds] * options.rounds
    rounds = [[cost(*side, text, length, folder) for side in sides] for length in seconds]
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def prepare(description: str | None, *tools: str) -> argparse.Namespace:
    """Reads the options, and builds our programs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seconds", type=int, default=4, help="the length of one run")
    parser.add_argument("--rounds", type=int, default=5, help="the runs of each side, of which the median counts")
    options = parser.parse_args()
    if missing := [tool for tool in ("wrk", "taskset", *tools) if not shutil.which(tool)]:
        sys.exit(f"install {' and '.join(missing)} first")
    subprocess.run([*BUILD, "--bin", "toolbus", "--bin", "bench-server"], cwd=ROOT, check=True)
    return options
