#!/usr/bin/env python3
"""Measures toolbus beside its peers, and prints its tables in docs/performance.md.

It needs Linux, two cores, wrk and nginx.
"""

import argparse
import json
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from harness import BUILD, OURS, ROOT, TARGET, Running, call, free_port, listening, medians, prepare, request, running

PEERS = TARGET / "peers" / "release"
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


def compare(sides: dict[str, tuple[Running, str]], options: argparse.Namespace, folder: Path) -> None:
    """Prints a table. The last side is ours, and the one before it is the peer to beat."""
    names = list(sides)
    print(f"\n| µs of CPU per request | {' | '.join(names)} | {names[-1]} / {names[-2]} |")
    print("|---|" + "--:|" * (len(names) + 1))
    for work, text in TEXTS.items():
        costs = medians([(server, [call(tool, text)]) for server, tool in sides.values()], text, options, folder)
        cells = " | ".join(f"{median:.1f}" for median in costs)
        print(f"| {work} | {cells} | {costs[-1] / costs[-2]:.2f} |", flush=True)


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
    options = prepare(__doc__, "nginx")
    subprocess.run([*BUILD, "--target-dir", str(PEERS.parent)], cwd=ROOT / "bench" / "peers", check=True)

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
