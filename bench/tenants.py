#!/usr/bin/env python3
"""Measures a gateway with 1,000 tenants and 10,000 tools beside one with a single tenant.

It needs Linux, two cores and wrk.
"""

import json
import re
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

from harness import OURS, Request, Running, call, listening, medians, prepare, request

TENANTS, UPSTREAMS, TOOLS_EACH = 1000, 100, 100
TEXT = "hello there"


def key(tenant: int) -> str:
    return f"key-of-tenant-{tenant:08}"


def signed(tenant: int, unsigned: Request) -> Request:
    return unsigned[0] | {"Authorization": f"Bearer {key(tenant)}"}, unsigned[1]


def config(tenants: int, upstreams: int, port: int, edition: int = 0) -> str:
    """Each tenant has rates, and three toolsets of about 100 tools. Every tenth has its own credentials too."""
    parts = [f'[upstreams.u{index}]\nurl = "http://127.0.0.1:{port}/mcp"\n' for index in range(upstreams)]
    parts += ["[toolsets]\n", *(f'u{it} = ["u{it}/*", "!u{it}/tool_9"]\n' for it in range(upstreams))]
    for tenant in range(tenants):
        granted = [f"u{(tenant + step * (1 + tenant // upstreams)) % upstreams}" for step in range(3)]
        parts.append(
            f'[tenants.t{tenant}]\nkeys = ["{key(tenant)}"]\ntoolsets = {json.dumps(granted)}\n'
            f'rate = "{1_000_000 + edition}/s"\nprincipal_max_concurrent = 1000\nscopes = ["toolbus:metrics"]\n'
        )
        if tenant % 10 == 9:
            parts.append(f'upstreams.{granted[1]}.headers.X-Account = "{tenant}"\n')
    return "".join(parts)


def fetch(gateway: Running, headers: dict[str, str], body: str) -> str:
    with closing(HTTPConnection("127.0.0.1", gateway.port)) as connection:
        connection.request("POST", "/mcp", body, headers)
        return connection.getresponse().read().decode()


def list_for_all(gateway: Running, edition: int) -> None:
    for tenant in range(TENANTS):
        tools = json.loads(fetch(gateway, *signed(tenant, request("tools/list", {}))))["result"]["tools"]
        if len(tools) != 3 * (TOOLS_EACH - 1) or not has_edition(json.dumps(tools[0]), edition):
            sys.exit(f"tenant {tenant} has the wrong list, of {len(tools)} tools")


def has_edition(listed: str, edition: int) -> bool:
    return f"{1_000_000 + edition}/s" in listed


def reload_time(gateway: Running, file: Path, text: str, edition: int) -> float:
    """Seconds from SIGHUP until a tenant's list shows the new config."""
    file.write_text(text)
    began = time.monotonic()
    gateway.process.send_signal(signal.SIGHUP)
    while not has_edition(fetch(gateway, *signed(0, request("tools/list", {}))), edition):
        time.sleep(0.005)
    return time.monotonic() - began


def peak_megabytes(gateway: Running) -> float:
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 1e6


def main() -> None:
    options = prepare(__doc__)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        backend = listening(stack, 1, OURS / "bench-server", "--tools", str(TOOLS_EACH - 1))
        (folder / "small.toml").write_text(config(1, 1, backend.port))
        (folder / "wide.toml").write_text(config(1, UPSTREAMS, backend.port).replace('"u0/*"', '"*"'))
        (file := folder / "many.toml").write_text(config(TENANTS, UPSTREAMS, backend.port))
        small, wide, many = (
            listening(stack, 0, OURS / "toolbus", "serve", folder / f"{name}.toml")
            for name in ("small", "wide", "many")
        )
        list_for_all(many, 0)

        reloads = []
        for edition in range(1, options.rounds + 1):
            reloads.append(reload_time(many, file, config(TENANTS, UPSTREAMS, backend.port, edition), edition))
            list_for_all(many, edition)

        same = [signed(0, call("u0__tool_0", TEXT))]
        shared = [signed(it, call("u0__tool_0", TEXT)) for it in range(0, TENANTS, UPSTREAMS)]
        spread = [call(f"u{it % UPSTREAMS}__tool_{10 + it % 89}", TEXT) for it in range(TENANTS)]
        sides = [
            (small, same),
            (many, shared),
            (wide, [signed(0, one) for one in spread]),
            (many, [signed(tenant, one) for tenant, one in enumerate(spread)]),
        ]
        costs = medians(sides, TEXT, options, folder)
        print("\n| µs of CPU per call | One tenant | 1,000 tenants | Ratio |\n|---|--:|--:|--:|")
        for name, (one, all_) in {"To one tool": costs[:2], "To 1,000 tools in turn": costs[2:]}.items():
            print(f"| {name} | {one:.1f} | {all_:.1f} | {all_ / one:.2f} |")
        print(f"\nA reload takes at most {max(reloads) * 1000:.0f} ms. Memory peaks at {peak_megabytes(many):.0f} MB.")


if __name__ == "__main__":
    main()
