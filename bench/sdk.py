"""The SDK's server and client beside their peers."""

import statistics
from contextlib import ExitStack

from load import Bench, Side
from messages import HANDSHAKE, LARGE, Request, call, in_session, listing, quote
from processes import OURS, PEERS, SCRIPTS, SERVER, Command, Running, listening, on_cores, running, timed
from report import Rows, compare, number, table

RUST: dict[str, Command] = {
    "toolbus": SERVER,
    "rmcp": [PEERS / "rmcp"],
    "tower-mcp": [PEERS / "tower-mcp"],
}
OTHERS: dict[str, Command] = {
    "TypeScript": ["node", SCRIPTS / "bench-server.js"],
    "Python": [SCRIPTS / ".venv" / "bin" / "python", SCRIPTS / "bench_server.py"],
}


def over_http(bench: Bench, stack: ExitStack, programs: dict[str, Command], work: Request | None) -> dict[str, Side]:
    """With no work, it is a small call in a session."""
    servers = {name: listening(stack, 0, *command) for name, command in programs.items()}
    if work is None:
        return {name: bench.http(server, in_session(server.port, "echo")) for name, server in servers.items()}
    floor = listening(stack, 0, PEERS / "floor", "--reply", bench.file(work.send(servers["toolbus"].port)[0]))
    return {name: bench.http(server, work) for name, server in ({"Floor": floor} | servers).items()}


def exchange(server: Running, line: str) -> str:
    assert server.process.stdin and server.process.stdout
    server.process.stdin.write(f"{line}\n".encode())
    server.process.stdin.flush()
    return "" if line == HANDSHAKE[1] else server.process.stdout.readline().decode().strip()


def over_stdio(bench: Bench, stack: ExitStack) -> dict[str, Side]:
    servers = {name: stack.enter_context(running(0, command)) for name, command in RUST.items()}
    replies = {name: exchange(server, call("echo").body) for name, server in servers.items()}
    floor = stack.enter_context(running(0, [PEERS / "floor", "--reply", bench.file(replies["toolbus"])]))
    return {name: bench.stdio(server, call("echo")) for name, server in ({"Floor": floor} | servers).items()}


def server(bench: Bench) -> Rows:
    with_tools = {name: [*command, "--tools", "500"] for name, command in RUST.items()}
    works = {
        "Small call": (RUST | OTHERS, call("echo")),
        "8 typed arguments, structured result": (RUST, quote()),
        "Small call in a 2025-11-25 session": (RUST | OTHERS, None),
        "256 KiB echo": (RUST | OTHERS, call("echo", LARGE)),
        "`tools/list`, 500 tools": (with_tools, listing(500)),
    }
    rows = {}
    for name, (programs, work) in works.items():
        own = bench.longer(3) if work and work.least_length > 100_000 else bench
        with ExitStack() as stack:
            rows[name] = own.medians(over_http(own, stack, programs, work))
    with ExitStack() as stack:
        rows["stdio, 64 calls in flight"] = bench.medians(over_stdio(bench, stack))
    compare(rows, "rmcp", "Floor")
    return {"CPU time of a server for a small call": rows["Small call"]}


def client(bench: Bench) -> Rows:
    calls = 16_000 * bench.seconds
    with ExitStack() as stack:
        url = f"http://127.0.0.1:{listening(stack, 1, *SERVER).port}/mcp"
        programs: list[Command] = [[OURS / "bench-client", "alone"], [PEERS / "rmcp-client"]]
        rounds = [[timed([*on_cores(0), *it, url, str(calls)])[1] for it in programs] for _ in range(bench.rounds)]
    ours, theirs = (statistics.median(column) / calls * 1e6 for column in zip(*rounds, strict=True))
    heading = ["µs of a client's CPU per call", "toolbus", "rmcp", "toolbus / rmcp"]
    table(heading, [["Small call", number(ours), number(theirs), f"{ours / theirs:.2f}"]])
    return {}
