#!/usr/bin/env python3
"""Builds toolbus and its peers, measures them side by side, and prints the tables of docs/performance.md.

It needs Linux, two cores, wrk, and what .ci/install needs.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import hop
import scale
import sdk
from field import field
from footprint import footprint
from load import Bench
from memory import memory
from neighbour import neighbour
from openapi import documents, openapi
from processes import ROOT, build
from report import Rows, chart
from search import search
from stores import stores
from tenants import tenants

PARTS = {
    "server": sdk.server,
    "client": sdk.client,
    "hop": hop.beside_peers,
    "field": field,
    "forms": hop.forms,
    "guards": hop.guards,
    "rest": hop.rest,
    "memory": memory,
    "tenants": tenants,
    "stores": stores,
    "neighbour": neighbour,
    "cores": scale.cores,
    "streams": scale.streams,
    "growth": scale.growth,
    "footprint": footprint,
    "openapi": openapi,
    "search": search,
}
# This one checks that public documents convert, and measures no speed. It runs only when it is named.
CHECKS = {"documents": documents}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} [default: all], or documents"
    )
    parser.add_argument("--seconds", type=int, default=1, help="the length of one run")
    parser.add_argument("--rounds", type=int, default=9, help="the runs of each side, of which the median counts")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the small calls of `server` and `hop`, as SVG")
    parser.add_argument("--keep-peers", action="store_true", help="use the peers as they were last built")
    options = parser.parse_args()
    parts = PARTS | CHECKS
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(parts)}")
    if missing := [tool for tool in ("wrk", "taskset", "prlimit") if not shutil.which(tool)]:
        sys.exit(f"install {' and '.join(missing)} first")

    os.environ["PATH"] = f"{ROOT / '.ci' / 'tools' / 'bin'}:{os.environ['PATH']}"
    build(not options.keep_peers)
    drawn: Rows = {}
    for part in options.parts or PARTS:
        # Each has its own, since nginx as root gives its folder to another user.
        with tempfile.TemporaryDirectory() as folder:
            drawn |= parts[part](Bench(options.seconds, options.rounds, Path(folder)))
    if options.chart:
        chart(drawn, options.chart)


if __name__ == "__main__":
    main()
