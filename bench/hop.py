"""A hop through the gateway, beside nginx, a bare proxy and mcp-proxy, and beside its own other forms."""

import json
from contextlib import ExitStack
from dataclasses import replace
from urllib.request import ProxyHandler, build_opener

from load import Bench
from messages import ID, LARGE, LEGACY, SMALL, Request, call, in_session
from processes import OURS, PEERS, ROOT, SCRIPTS, SERVER, Running, free_port, listening, on_cores, running
from report import Rows, compare, number, ratio, table

KEY = "key-of-the-benchmark"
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
MCP_PROXY = """
proxy = {{ name = "bench", separator = "__", listen = {{ host = "127.0.0.1", port = {port} }} }}
backends = [{{ name = "up", transport = "http", url = "http://127.0.0.1:{backend}/mcp" }}]
observability.log_level = "error"
"""
AUTH = """
[auth]
issuer = "{0}"
jwks_url = "{0}/keys"
resource = "https://tools.example.com/mcp"
[tenants.staff]
claims = {{ org = "acme" }}
toolsets = ["all"]
rate = "1000000/s"
"""
GUARD = '[[guards]]\nredact = ["invisible", "secret", "email", "card", "iban", "ssn", "phone"]\n'
NOTE = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
ECHO = {
    "operationId": "echo",
    "requestBody": {"required": True, "content": {"application/json": {"schema": NOTE}}},
    "responses": {"200": {"description": "The note"}},
}
API = {"openapi": "3.1.0", "info": {"title": "Notes", "version": "1"}, "paths": {"/echo": {"post": ECHO}}}


def gateway(bench: Bench, stack: ExitStack, upstream: Running | str, more: str = "") -> Running:
    place = upstream if isinstance(upstream, str) else f'url = "http://127.0.0.1:{upstream.port}/mcp"'
    config = f"{(ROOT / 'bench' / 'ours' / 'gateway.toml').read_text()}[upstreams.up]\n{place}\n{more}"
    return listening(stack, 0, OURS / "toolbus", "serve", bench.file(config))


def nginx(bench: Bench, stack: ExitStack, backend: Running) -> Running:
    config = bench.file(NGINX.format(dir=bench.folder, backend=backend.port, port=(port := free_port())))
    return stack.enter_context(running(0, ["nginx", "-e", "stderr", "-c", config], port))


def beside_peers(bench: Bench) -> Rows:
    rows = {}
    for work, text, own in [("Small call", SMALL, bench), ("256 KiB echo", LARGE, bench.longer(3))]:
        with ExitStack() as stack:
            backend = listening(stack, 1, *SERVER)
            config = bench.file(MCP_PROXY.format(backend=backend.port, port=(port := free_port())))
            proxy = stack.enter_context(running(0, [PEERS.parent / "bin" / "mcp-proxy", "--config", config], port))
            floor = listening(stack, 0, PEERS / "floor-proxy", "--upstream", f"http://127.0.0.1:{backend.port}/mcp")
            sides = {
                "nginx": own.http(nginx(bench, stack, backend), call("echo", text)),
                "Bare hyper": own.http(floor, call("echo", text)),
                "toolbus": own.http(gateway(bench, stack, backend), call("up__echo", text).bearing(KEY)),
                "mcp-proxy": own.http(proxy, replace(call("up__echo", text), path="/")),
            }
            rows[work] = own.medians(sides)
    compare(rows, "nginx", "Bare hyper")
    return {"CPU time of a gateway for a small call": rows["Small call"]}


def forms(bench: Bench) -> Rows:
    with ExitStack() as stack:
        modern = listening(stack, 1, *SERVER)
        legacy = listening(stack, 1, *SERVER, "--versions", LEGACY)
        issuer = f"http://127.0.0.1:{listening(stack, 1, 'node', SCRIPTS / 'bench-issuer.js').port}"
        token = build_opener(ProxyHandler({})).open(f"{issuer}/token").read().decode()
        program, *arguments = map(str, [*on_cores(1), *SERVER])
        process = gateway(bench, stack, f"command = {json.dumps(program)}\nargs = {json.dumps(arguments)}")
        plain, keyed = gateway(bench, stack, modern), call("up__echo").bearing(KEY)
        sides = {
            "Modern on both sides, with a key": bench.http(plain, keyed),
            "A legacy client": bench.http(plain, in_session(plain.port, "up__echo", KEY)),
            "A legacy upstream": bench.http(gateway(bench, stack, legacy), keyed),
            "A stdio upstream": bench.http(process, keyed),
            "A JWT": bench.http(gateway(bench, stack, modern, AUTH.format(issuer)), keyed.bearing(token)),
        }
        costs = bench.medians(sides)
    base = next(iter(costs.values()))
    rows = [[name, number(it.cpu_micros), "" if it is base else ratio(it, base)] for name, it in costs.items()]
    table(["A small call through the gateway", "µs of CPU", "Against the first"], rows)
    return {}


def guards(bench: Bench) -> Rows:
    sentence = "The order has left the warehouse in Leeds, and should be with you on Monday. "
    texts = {
        "Small call": SMALL,
        "256 KiB of hex digits": LARGE,
        "256 KiB of prose": (sentence * len(LARGE))[: len(LARGE)],
        "256 KiB of prose with numbers": (sentence.replace("order", "order 1042") * len(LARGE))[: len(LARGE)],
    }
    rows = []
    with ExitStack() as stack:
        backend = listening(stack, 1, *SERVER)
        gateways = {"plain": gateway(bench, stack, backend), "guarded": gateway(bench, stack, backend, GUARD)}
        for work, text in texts.items():
            own, sent = bench if text == SMALL else bench.longer(3), call("up__echo", text).bearing(KEY)
            plain, guarded = own.medians({name: own.http(it, sent) for name, it in gateways.items()}).values()
            rows.append([work, number(plain.cpu_micros), number(guarded.cpu_micros), ratio(guarded, plain)])
    table(["µs of CPU per hop", "No guard", "Every built-in redaction", "Ratio"], rows)
    return {}


def rest(bench: Bench) -> Rows:
    """The API answers with fixed bytes. nginx gets the request that the gateway makes of the call."""
    with ExitStack() as stack:
        api = listening(stack, 1, PEERS / "floor", "--reply", bench.file(json.dumps({"id": 7, "text": SMALL})))
        place = f'openapi = "{bench.file(json.dumps(API), ".json")}"\nurl = "http://127.0.0.1:{api.port}"'
        plain = Request(
            {"Content-Type": "application/json"}, json.dumps({"text": f"{SMALL} {ID}"}), SMALL, path="/echo"
        )
        sides = {
            "nginx": bench.http(nginx(bench, stack, api), plain),
            "toolbus": bench.http(gateway(bench, stack, place), replace(call("up__echo").bearing(KEY), expected=SMALL)),
        }
        theirs, ours = bench.medians(sides).values()
    row = ["A call of an OpenAPI tool", number(theirs.cpu_micros), number(ours.cpu_micros), ratio(ours, theirs)]
    table(["µs of CPU per request", "nginx", "toolbus", "Ratio"], [row])
    return {}
