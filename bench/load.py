"""Keeping a server busy, checking its replies, and measuring what they cost it."""

import itertools
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

from messages import ID, Request
from processes import Running, on_cores

# The requests go out in turn, each with a new id.
WRK = """
local given, made, turn, id, threads = {{ {requests} }}, {{}}, 0, {first}, {{}}
bad = 0
function setup(thread) table.insert(threads, thread) end
function init()
    for index, one in ipairs(given) do
        made[index] = {{ wrk.format("POST", "{path}", one[1], one[2]):match("^(.-){id}(.*)$") }}
    end
end
function request()
    turn, id = turn % #made + 1, id + 1
    return made[turn][1] .. id .. made[turn][2]
end
function response(status, _, body)
    local fits = status == 200 and #body > {length} and body:find([==[{expected}]==], 1, true)
    if not fits or (#body < 4096 and body:find('"isError":true', 1, true)) then bad = bad + 1 end
end
function done(summary, latency)
    local failed = threads[1]:get("bad") + summary.errors.connect + summary.errors.read + summary.errors.write
    print("replies", summary.requests, summary.duration, latency:percentile(50), latency:percentile(99), failed)
end
"""
FIRST_IDS = itertools.count(ID, 10**8)
FILE_NUMBERS = itertools.count()


@dataclass
class Figures:
    cpu_micros: float
    per_second: float
    p50_millis: float
    p99_millis: float
    megabytes: float
    # The CPU time of each run, where this is the median of several.
    runs: tuple[float, ...] = ()


Side = Callable[[], Figures]


@dataclass
class Bench:
    seconds: int
    rounds: int
    folder: Path

    def file(self, text: str, suffix: str = ".toml") -> Path:
        path = self.folder / f"{next(FILE_NUMBERS)}{suffix}"
        path.write_text(text)
        return path

    def longer(self, times: int) -> "Bench":
        """For slow requests, where those that a run's end cuts off would weigh too much."""
        return replace(self, seconds=self.seconds * times, rounds=max(3, self.rounds // times))

    def medians(self, sides: Mapping[str, Side]) -> dict[str, Figures]:
        """After a warm-up, the sides take turns."""
        rounds = [[astuple(side())[:5] for side in sides.values()] for _ in range(1 + self.rounds)][1:]
        figures = {}
        for name, runs in zip(sides, zip(*rounds, strict=True), strict=True):
            cpu, rate, p50, p99, megabytes = map(statistics.median, zip(*runs, strict=True))
            figures[name] = Figures(cpu, rate, p50, p99, megabytes, tuple(run[0] for run in runs))
        return figures

    def http(self, server: Running, *requests: Request) -> Side:
        return partial(self._over_http, server, requests)

    def stdio(self, server: Running, request: Request) -> Side:
        return partial(self._over_stdio, server, request)

    def _over_http(self, server: Running, requests: tuple[Request, ...]) -> Figures:
        def in_lua(request: Request) -> str:
            table = ", ".join(f'["{name}"] = "{value}"' for name, value in request.headers.items())
            return f"{{ {{ {table} }}, [==[{request.body}]==] }}"

        script, one = self.folder / "load.lua", requests[0]
        given = {"requests": ",\n".join(map(in_lua, requests)), "first": next(FIRST_IDS), "id": ID}
        script.write_text(WRK.format(**given, path=one.path, length=one.least_length, expected=one.expected))
        load = [
            "wrk",
            "-t1",
            "-c32",
            "--timeout=30s",
            f"-d{self.seconds}s",
            "-s",
            str(script),
            f"http://127.0.0.1:{server.port}",
        ]
        before = server.cpu_seconds()
        output = subprocess.run([*on_cores(1), *load], check=True, capture_output=True, text=True).stdout
        spent = server.cpu_seconds() - before
        found = re.search(r"^replies\t([1-9]\d*)\t(\d+)\t(\d+)\t(\d+)\t0$", output, re.MULTILINE)
        if not found:
            sys.exit(f"{server.process.args!r} did not always succeed:\n{output}{one.send(server.port)[0][:500]}")
        count, micros, p50, p99 = map(int, found.groups())
        return Figures(spent / count * 1e6, count / micros * 1e6, p50 / 1e3, p99 / 1e3, server.megabytes())

    def _over_stdio(self, server: Running, request: Request) -> Figures:
        """Sends 64 calls at a time. The latencies are those of the 64 together."""
        assert server.process.stdin and server.process.stdout
        (start, end), ids = request.body.split(str(ID)), itertools.count(next(FIRST_IDS))
        before, began, waits = server.cpu_seconds(), time.monotonic(), []
        while time.monotonic() - began < self.seconds:
            batch, replies = "".join(f"{start}{next(ids)}{end}\n" for _ in range(64)).encode(), b""
            sent = time.monotonic()
            server.process.stdin.write(batch)
            server.process.stdin.flush()
            while replies.count(b"\n") < 64 and (more := os.read(server.process.stdout.fileno(), 1 << 16)):
                replies += more
            waits.append((time.monotonic() - sent) * 1e3)
            if replies.count(request.expected.encode()) != 64 or b'"isError":true' in replies:
                sys.exit(f"{server.process.args!r} did not always succeed: {replies[:500]!r}")
        count, cuts = 64 * len(waits), statistics.quantiles(waits, n=100)
        cpu = (server.cpu_seconds() - before) / count * 1e6
        return Figures(cpu, count / (time.monotonic() - began), cuts[49], cuts[98], server.megabytes())
