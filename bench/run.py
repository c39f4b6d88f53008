#!/usr/bin/env python3
"""Measures toolbus beside its peers, and prints the tables of docs/performance.md.

It needs Linux, two cores, wrk and nginx.
"""

import argparse
import json
import os
import re
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
OURS, PEERS = TARGET / "release", TARGET / "peers" / "release"
REVISION = "2026-07-28"
TEXTS = {"Small call": "hello there", "256 KiB echo": "0123456789abcdef" * 16384}

NGINX = """
daemon off; master_process off; pid {dir}/nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; keepalive_requests 100000000; client_body_buffer_size 1m; proxy_buffers 16 32k;
    client_body_temp_path {dir}; proxy_temp_path {dir}; fastcgi_temp_path {dir};
    uwsgi_temp_path {dir}; scgi_temp_path {dir};
    upstream backend {{ server 127.0.0.1:{backend}; keepalive 64; keepalive_requests 100000000; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://backend; proxy_http_version 1.1;
            proxy_set_header Connection ""; proxy_set_header Host $http_host;
        }}
    }}
}}
"""

# A reply counts only if it has the status 200, holds the text, and is no error.
WRK = """
wrk.method, wrk.body = "POST", [==[{body}]==]
{headers}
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


def request(method: str, params: dict[str, object]) -> tuple[dict[str, str], str]:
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


def cost(server: Running, tool: str, text: str, seconds: int, folder: Path) -> float:
    """Microseconds of the server's CPU for each request."""
    headers, body = request("tools/call", {"name": tool, "arguments": {"text": text}})
    lines = "\n".join(f'wrk.headers["{name}"] = "{value}"' for name, value in headers.items())
    script = folder / "load.lua"
    script.write_text(WRK.format(body=body, headers=lines, length=len(text), start=text[:16]))
    before = server.cpu_seconds()
    load = ["wrk", "-t1", "-c32", f"-d{seconds}s", "-s", str(script), f"http://127.0.0.1:{server.port}/mcp"]
    output = subprocess.run([*on_core(1), *load], check=True, capture_output=True, text=True).stdout
    counts = re.search(r"replies\s+(\d+)\s+0$", output, re.MULTILINE)
    if not counts:
        sys.exit(f"some replies were not successes:\n{output}")
    return (server.cpu_seconds() - before) / int(counts[1]) * 1e6


def compare(sides: dict[str, tuple[Running, str]], options: argparse.Namespace, folder: Path) -> None:
    """Prints a table. The last side is ours, and the one before it is the peer to beat."""
    names = list(sides)
    print(f"\n| µs of CPU per request | {' | '.join(names)} | {names[-1]} / {names[-2]} |")
    print("|---|" + "--:|" * (len(names) + 1))
    for work, text in TEXTS.items():
        seconds = [1] + [options.seconds] * options.rounds
        rounds = [[cost(*side, text, length, folder) for side in sides.values()] for length in seconds]
        medians = [statistics.median(column) for column in zip(*rounds[1:], strict=True)]
        cells = " | ".join(f"{median:.1f}" for median in medians)
        print(f"| {work} | {cells} | {medians[-1] / medians[-2]:.2f} |", flush=True)


def exit_time(folder: Path) -> float:
    """Seconds from SIGTERM to the exit of a gateway with a stdio upstream and 200 idle streams."""
    config = folder / "stdio.toml"
    config.write_text(f"[upstreams.up]\ncommand = {json.dumps(str(OURS / 'bench-server'))}\n")
    headers, body = request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    text = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\n{head}Content-Length: {len(body)}\r\n\r\n{body}"
    with ExitStack() as stack:
        gateway = listening(stack, 0, OURS / "toolbus", "serve", config)
        for _ in range(200):
            stream = stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port)))
            stream.sendall(text.encode())
            if b"text/event-stream" not in stream.recv(4096):
                sys.exit("the gateway did not open a stream")
        began = time.monotonic()
        gateway.process.send_signal(signal.SIGTERM)
        gateway.process.wait()
        return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=4, help="the length of one run")
    parser.add_argument("--rounds", type=int, default=5, help="the runs of each side, of which the median counts")
    options = parser.parse_args()
    if missing := [tool for tool in ("wrk", "nginx", "taskset") if not shutil.which(tool)]:
        sys.exit(f"install {' and '.join(missing)} first")
    build = ["cargo", "build", "--release", "--locked"]
    subprocess.run([*build, "--bin", "toolbus", "--bin", "bench-server"], cwd=ROOT, check=True)
    subprocess.run([*build, "--target-dir", str(PEERS.parent)], cwd=ROOT / "bench" / "peers", check=True)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        programs = {"Bare hyper": PEERS / "floor", "rmcp": PEERS / "rmcp", "toolbus": OURS / "bench-server"}
        compare({name: (listening(stack, 0, path), "echo") for name, path in programs.items()}, options, folder)

        backend, port = listening(stack, 1, OURS / "bench-server"), free_port()
        (folder / "nginx.conf").write_text(NGINX.format(dir=folder, backend=backend.port, port=port))
        (folder / "toolbus.toml").write_text(f'[upstreams.up]\nurl = "http://127.0.0.1:{backend.port}/mcp"\n')
        nginx = stack.enter_context(running(0, ["nginx", "-e", "stderr", "-c", folder / "nginx.conf"], port))
        gateway = listening(stack, 0, OURS / "toolbus", "serve", folder / "toolbus.toml")
        compare({"nginx": (nginx, "echo"), "Gateway": (gateway, "up__echo")}, options, folder)

        slowest = max(exit_time(folder) for _ in range(options.rounds))
        print(f"\nWith 200 idle streams, the gateway exits at most {slowest * 1000:.0f} ms after SIGTERM.")


if __name__ == "__main__":
    main()
