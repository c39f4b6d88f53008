#!/usr/bin/env python3
"""Prints the public API from the pages that `cargo doc --all-features` has made, one item on a line."""

import html
import os
import re
from collections.abc import Iterator
from pathlib import Path

DOC = Path(os.environ.get("CARGO_TARGET_DIR", "target")) / "doc"
CRATES = ["toolbus", "toolbus_gateway"]
PROMISED = re.compile(r"impl.* !?(Send|Sync|Unpin) for ")


def plain(markup: str) -> str:
    text = re.sub(r"<summary.*?</summary>|<a [^>]*class=\"tooltip\".*?</a>", "", markup.replace("<div", " <div"))
    text = " ".join(html.unescape(re.sub(r"<[^>]+>", "", text)).split())
    return text.replace("( ", "(").replace(", )", ")")


def headers(page: str, section: str) -> list[str]:
    """The signatures under one heading of a page."""
    found = re.search(rf'<h2 id="{section}".*?(?=<h2 id="[\w-]+" class="[\w ]*section-header|\Z)', page, re.DOTALL)
    return [plain(it) for it in re.findall(r'class="code-header">(.*?)</h[34]>', found[0] if found else "", re.DOTALL)]


def describe(page: str) -> Iterator[str]:
    yield from map(plain, re.findall(r'<pre class="rust item-decl">(.*?)</pre>', page, re.DOTALL))
    yield from (it for it in headers(page, "implementations") if not it.startswith("impl "))
    traits = [it for section in ("trait-implementations", "foreign-impls") for it in headers(page, section)]
    yield from sorted(it for it in traits if it.startswith("impl") and "StructuralPartialEq" not in it)
    promised = map(PROMISED.match, headers(page, "synthetic-implementations"))
    if automatic := sorted(it[0].split()[-2] for it in promised if it):
        yield " + ".join(automatic)


def main() -> None:
    for crate in CRATES:
        for link in sorted(re.findall(r'<li><a href="([^"#]+\.html)">', (DOC / crate / "all.html").read_text())):
            *modules, file = link.split("/")
            print("::".join([crate, *modules, file.split(".")[1]]))
            if modules == ["prelude"]:
                continue
            for line in describe((DOC / crate / link).read_text()):
                print(f"    {line}")


if __name__ == "__main__":
    main()
