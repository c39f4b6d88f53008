"""What the smallest server on stdio costs to build, to ship and to start."""

import json
import statistics
import subprocess
import time

from load import Bench
from messages import HANDSHAKE
from processes import ROOT, Running, cargo
from report import Rows, number, table
from sdk import exchange

MANIFEST = """
package = {{ name = "hello", version = "0.0.0", edition = "2024" }}
profile.release = {{ lto = "thin", strip = true }}
[dependencies]
tokio = {{ version = "1", features = ["macros", "rt-multi-thread"] }}
{}
"""
RMCP = """
use rmcp::{ServiceExt, handler::server::wrapper::Parameters, schemars, tool, tool_router};
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Person { name: String }
struct Hello;
#[tool_router(server_handler)]
impl Hello {
    #[tool(description = "Greet someone.")]
    fn greet(&self, Parameters(person): Parameters<Person>) -> String { format!("Hello, {}!", person.name) }
}
#[tokio::main]
async fn main() { Hello.serve(rmcp::transport::stdio()).await.unwrap().waiting().await.unwrap(); }
"""


def measure(bench: Bench, name: str, dependencies: str, source: str) -> list[float]:
    folder = bench.folder / name
    (folder / "src").mkdir(parents=True)
    (folder / "Cargo.toml").write_text(MANIFEST.format(dependencies))
    (folder / "src" / "main.rs").write_text(source)
    tree = subprocess.check_output(["cargo", "tree", "--edges", "no-dev", "--prefix", "none"], cwd=folder, text=True)
    crates = {tuple(line.split()[:2]) for line in tree.splitlines()[1:]}
    began = time.monotonic()
    cargo("build", "--quiet", "--target-dir", folder, folder=folder)
    build = time.monotonic() - began
    cargo("build", "--quiet", "--release", "--target-dir", folder, folder=folder)
    program, starts = folder / "release" / "hello", []
    for _ in range(101):
        began = time.monotonic()
        with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert "serverInfo" in exchange(Running(process), HANDSHAKE[0])
            starts.append((time.monotonic() - began) * 1e3)
            process.kill()
    return [len(crates), build, program.stat().st_size / 1e6, statistics.median(starts)]


def footprint(bench: Bench) -> Rows:
    crate = ROOT / "crates" / "toolbus"
    own = f"toolbus = {{ path = {json.dumps(str(crate))}, default-features = false }}"
    ours = measure(bench, "toolbus", own, (crate / "examples" / "hello.rs").read_text())
    theirs = measure(bench, "rmcp", 'rmcp = { version = "=3.16.0", features = ["transport-io"] }\nserde = "1"', RMCP)
    names = ["Crates", "Seconds for a clean debug build", "MB of the stripped binary", "ms to the first answer"]
    rows = [[name, number(a), number(b), f"{a / b:.2f}", "2"] for name, a, b in zip(names, ours, theirs, strict=True)]
    table(["A server on stdio", "toolbus", "rmcp", "toolbus / rmcp", "Target"], rows)
    return {}
