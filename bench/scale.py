"""More cores, more streams, and ten times as much of everything."""

import resource
import signal
import socket
import statistics
import sys
import time
from contextlib import ExitStack
from dataclasses import replace

from hop import KEY, gateway
from load import Bench, Side
from messages import LARGE, call, in_session, listing, request
from processes import OURS, SERVER, Running, listening, on_cores, timed
from report import Rows, number, table

# toolbus lets one tenant use only a part of its open files for streams.
STREAMS = min(10_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 8)


def cores(bench: Bench) -> Rows:
    calls = 16_000 * bench.seconds
    commands = [[*on_cores(*some), OURS / "bench-client", "chain", str(calls)] for some in ([0], [0, 1])]
    rounds = [[timed(command)[0] for command in commands] for _ in range(bench.rounds)]
    one, two = (calls / statistics.median(column) for column in zip(*rounds, strict=True))
    row = ["A client, the gateway and a server in one process", number(one), number(two), f"{two / one:.2f}"]
    table(["Calls per second", "One core", "Two cores", "Ratio"], [row])
    return {}


def until(stream: socket.socket, text: bytes) -> None:
    received = b""
    while text not in received:
        received += stream.recv(4096) or sys.exit(f"a stream ended with {received!r}")


def hold_streams(server: Running, touch: str, count: int = STREAMS, alike: bool = True) -> list[str]:
    """The memory of an idle stream, the time for one change to reach all, and the time to exit."""
    change = request("tools/call", {"name": touch, "arguments": {"uri": "news://today"}}).bearing(KEY)
    change.send(server.port)
    before = server.megabytes("VmRSS")
    with ExitStack() as stack:
        held = []
        for index in range(count):
            uris = ["news://today"] if alike else ["news://today", f"news://{index}"]
            listen = request("subscriptions/listen", {"notifications": {"resourceSubscriptions": uris}})
            held.append(stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=30)))
            held[-1].sendall(listen.bearing(KEY).on_wire())
            until(held[-1], b"acknowledged")
        kibibytes, began = (server.megabytes("VmRSS") - before) * 1e6 / 1024 / count, time.monotonic()
        change.send(server.port)
        for stream in held:
            until(stream, b"resources/updated")
        reached = time.monotonic()
        server.process.send_signal(signal.SIGTERM)
        server.process.wait()
        return [number(kibibytes), number((reached - began) * 1e3), number((time.monotonic() - reached) * 1e3)]


def streams(bench: Bench) -> Rows:
    resource.setrlimit(resource.RLIMIT_NOFILE, (STREAMS + 1000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with ExitStack() as stack:
        alike, apart = (gateway(bench, stack, listening(stack, 1, *SERVER)) for _ in range(2))
        rows = [
            [f"{STREAMS:,} at a server", *hold_streams(listening(stack, 0, *SERVER), "touch")],
            [f"{STREAMS:,} at the gateway", *hold_streams(alike, "up__touch")],
            # Each has a second connection, to the upstream.
            [f"{STREAMS // 2:,} at the gateway, no two alike", *hold_streams(apart, "up__touch", STREAMS // 2, False)],
            ["Target", "32", "1,000", ""],
        ]
    table(["Idle streams", "KiB each", "ms for a change to reach all", "ms to exit"], rows)
    return {}


def growth(bench: Bench) -> Rows:
    def server(stack: ExitStack, tools: int = 0, core: int = 0) -> Running:
        return listening(stack, core, *SERVER, "--tools", str(tools))

    def with_tenants(stack: ExitStack, count: int) -> Side:
        keys = [f"key-of-tenant-{index:08}" for index in range(count)]
        tenants = "".join(f'[tenants.{key}]\nkeys = ["{key}"]\ntoolsets = ["all"]\nrate = "100000/s"\n' for key in keys)
        return bench.http(gateway(bench, stack, server(stack, 0, 1), tenants), *map(call("up__echo").bearing, keys))

    def with_sessions(stack: ExitStack, count: int) -> Side:
        own = server(stack)
        return bench.http(own, *(in_session(own.port, "echo") for _ in range(count)))

    def works(stack: ExitStack, times: int) -> dict[str, Side]:
        large, tools = call("echo", LARGE * times), 90 * times
        forwarded = call("up__echo", LARGE * times).bearing(KEY)
        through, wide = gateway(bench, stack, server(stack, 0, 1)), gateway(bench, stack, server(stack, 10 * tools, 1))
        return {
            "A server's echo of 256 KiB": bench.longer(6).http(server(stack), large),
            "The same through the gateway": bench.longer(6).http(through, forwarded),
            "A list of 90 tools": bench.http(server(stack, tools), listing(tools)),
            "A call among 900 tools": bench.http(server(stack, 10 * tools), call("tool_7")),
            "A hop among 900 tools": bench.http(wide, call("up__tool_7").bearing(KEY)),
            "A hop among 100 tenants": with_tenants(stack, 100 * times),
            "A call among 900 sessions": with_sessions(stack, 900 * times),
        }

    rows = []
    with ExitStack() as stack:
        for (name, small), large in zip(works(stack, 1).items(), works(stack, 10).values(), strict=True):
            one, ten = replace(bench, rounds=3).medians({"1": small, "10": large}).values()
            ratios = [ten.cpu_micros / one.cpu_micros, ten.megabytes / one.megabytes]
            rows.append([name, *map(number, [one.cpu_micros, ratios[0], one.megabytes, ratios[1]])])
    table(["With ten times as many", "µs of CPU before", "Times the CPU", "Peak MB before", "Times the memory"], rows)
    return {}
