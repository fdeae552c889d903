"""Runs flows on Langflow's own runtime, all in one process. Needs the Python of tools/lfx-env.

Each line of input is `{"flow": PATH, "text": TEXT}`, and is answered by a line with lfx's result.
"""

import asyncio
import importlib
import ipaddress
import json
import os
import socket
import sys
from pathlib import Path
from typing import Any


def stay_on_loopback(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    try:
        if ipaddress.ip_address(host).is_loopback:
            return
    except ValueError:
        pass
    # lfx looks up the container's host unasked, and goes on if there is no such name.
    raise socket.gaierror(socket.EAI_NONAME, f"a test may not reach {host}")


async def main() -> None:
    # lfx prints too, so the results get a stream of their own.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    run_flow = importlib.import_module("lfx.run.base").run_flow
    for line in sys.stdin:
        job = json.loads(line)
        try:
            result = await run_flow(Path(job["flow"]), job["text"], check_dependencies=False)
        except Exception as error:  # noqa: BLE001
            result = {"success": False, "exception_message": str(error)}
        print(json.dumps(result, default=str), file=results, flush=True)


if __name__ == "__main__":
    sys.addaudithook(stay_on_loopback)
    asyncio.run(main())
