"""The memory that one large call takes in the gateway."""

import sys
from contextlib import ExitStack

from hop import KEY, gateway
from load import Bench
from messages import call, request
from processes import SERVER, listening
from report import Rows, number, table

# With its envelope, the call and its echo are just within the default `max_message_bytes`.
SIZE = (32 << 20) - 4096


def memory(bench: Bench) -> Rows:
    """Each call has a new gateway, whose rule reads the argument `text`."""
    works = {
        "One string, echoed": ({"text": "a" * SIZE}, '"text":"aaaa'),
        "Lines of text, echoed": ({"text": "a line.\n" * (SIZE // 9)}, '"text":"a line'),
        "One string, which the rule denies": ({"text": "DROP " + "a" * SIZE}, "policy refuses"),
        "Numbers where a string is wanted": ({"text": [1] * (SIZE // 2)}, "invalid arguments"),
        "Small objects where a string is wanted": ({"text": [{"a": 1}] * (SIZE // 8)}, "invalid arguments"),
    }
    rows = []
    for name, (arguments, expected) in works.items():
        with ExitStack() as stack:
            own = gateway(bench, stack, listening(stack, 1, *SERVER))
            call("up__echo").bearing(KEY).send(own.port)
            before, large = own.megabytes("VmRSS"), request("tools/call", {"name": "up__echo", "arguments": arguments})
            if expected not in (reply := large.bearing(KEY).send(own.port)[0]):
                sys.exit(f"{name}: the reply is {reply[:500]}")
            grown = own.megabytes() - before
            rows.append([name, number(grown), f"{grown * 1e6 / len(large.body):.1f}"])
    table(["One call of 32 MiB", "MB more at the peak", "× its size"], rows)
    return {}
