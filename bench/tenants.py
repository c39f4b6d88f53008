"""A gateway with 1,000 tenants and 10,000 tools, beside one with a single tenant."""

import json
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from load import Bench
from messages import call, request
from processes import OURS, SERVER, Running, listening
from report import Rows, number, table

TENANTS, UPSTREAMS, TOOLS_EACH = 1000, 100, 100


def key(tenant: int) -> str:
    return f"key-of-tenant-{tenant:08}"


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


def listed(gateway: Running, tenant: int) -> str:
    return request("tools/list", {}).bearing(key(tenant)).send(gateway.port)[0]


def list_for_all(gateway: Running, edition: int) -> None:
    for tenant in range(TENANTS):
        tools = json.loads(listed(gateway, tenant))["result"]["tools"]
        if len(tools) != 3 * (TOOLS_EACH - 1) or not has_edition(json.dumps(tools[0]), edition):
            sys.exit(f"tenant {tenant} has the wrong list, of {len(tools)} tools")


def has_edition(text: str, edition: int) -> bool:
    return f"{1_000_000 + edition}/s" in text


def reload_time(gateway: Running, file: Path, text: str, edition: int) -> float:
    """Seconds from SIGHUP until a tenant's list shows the new config."""
    file.write_text(text)
    began = time.monotonic()
    gateway.process.send_signal(signal.SIGHUP)
    while not has_edition(listed(gateway, 0), edition):
        time.sleep(0.005)
    return time.monotonic() - began


def tenants(bench: Bench) -> Rows:
    with ExitStack() as stack:
        port = listening(stack, 1, *SERVER, "--tools", str(TOOLS_EACH - 3)).port
        texts = [
            config(1, 1, port),
            config(1, UPSTREAMS, port).replace('"u0/*"', '"*"'),
            config(TENANTS, UPSTREAMS, port),
        ]
        files = [bench.file(text) for text in texts]
        small, wide, many = (listening(stack, 0, OURS / "toolbus", "serve", file) for file in files)
        list_for_all(many, 0)

        reloads = []
        for edition in range(1, 6):
            reloads.append(reload_time(many, files[2], config(TENANTS, UPSTREAMS, port, edition), edition))
            list_for_all(many, edition)

        same = call("u0__tool_0")
        spread = [call(f"u{it % UPSTREAMS}__tool_{10 + it % 87}") for it in range(TENANTS)]
        works = {
            "To one tool": {
                "one": bench.http(small, same.bearing(key(0))),
                "all": bench.http(many, *(same.bearing(key(it)) for it in range(0, TENANTS, UPSTREAMS))),
            },
            "To 1,000 tools in turn": {
                "one": bench.http(wide, *(one.bearing(key(0)) for one in spread)),
                "all": bench.http(many, *(one.bearing(key(it)) for it, one in enumerate(spread))),
            },
        }
        costs = {name: [it.cpu_micros for it in bench.medians(sides).values()] for name, sides in works.items()}
        rows = [[name, number(one), number(all_), f"{all_ / one:.2f}"] for name, (one, all_) in costs.items()]
        table(["µs of CPU per call", "One tenant", "1,000 tenants", "Ratio"], rows)
        print(f"\nA reload takes at most {max(reloads) * 1000:.0f} ms. Memory peaks at {many.megabytes():.0f} MB.")
    return {}
