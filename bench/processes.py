"""Building the programs, and running each on a core of its own."""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
OURS = TARGET / "release"
PEERS = TARGET / "peers" / "release"
SCRIPTS = ROOT / "testing" / "peers"

Command = list[str | Path]
SERVER: Command = [OURS / "bench-server"]


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    port: int = 0

    def cpu_seconds(self) -> float:
        """User plus system time of all its threads."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, kind: str = "VmHWM") -> float:
        """Resident memory: at its peak, or with `VmRSS` now."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{kind}:\s+(\d+)", status)[0]) * 1024 / 1e6


def cargo(*arguments: str | Path, folder: Path = ROOT) -> None:
    subprocess.run(["cargo", *arguments], cwd=folder, check=True)


def build(with_peers: bool) -> None:
    cargo("build", "--release", "--locked", "--package", "toolbus-cli", "--package", "bench-ours")
    if with_peers:
        subprocess.run(ROOT / ".ci" / "install", check=True, stdout=sys.stderr)
        cargo("build", "--release", "--locked", "--target-dir", PEERS.parent, folder=ROOT / "bench" / "peers")
        features = ["--no-default-features", "--features", "protocol-2026-07-28"]
        cargo("install", "mcp-proxy@0.6.0", "--locked", *features, "--root", PEERS.parent)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def on_cores(*indexes: int) -> Command:
    return ["taskset", "-c", ",".join(str(sorted(os.sched_getaffinity(0))[index]) for index in indexes)]


@contextmanager
def running(core: int, command: Command, port: int = 0) -> Iterator[Running]:
    """Waits until it listens on the port, if there is one."""
    pipe = subprocess.PIPE if port == 0 else subprocess.DEVNULL
    with subprocess.Popen([*on_cores(core), *command], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        try:
            while port:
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


def timed(command: Command) -> tuple[float, float]:
    """The seconds that a command takes, and its seconds of CPU."""
    began, before = time.monotonic(), os.times()
    subprocess.run(command, check=True)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return time.monotonic() - began, cpu
