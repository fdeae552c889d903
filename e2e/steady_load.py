"""Repeats some requests until its input ends, and then prints how each fared. It retries nothing.

The first line of input is JSON: for each name, a url, a bearer, perhaps a body, and the text to expect.
"""

import json
import sys
import threading
from collections import Counter
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

PAUSE_SECONDS = 0.04


def repeat(
    call: dict[str, Any], outcomes: Counter[str], started: threading.Event, stop: threading.Event
) -> None:
    headers = {"Authorization": f"Bearer {call['bearer']}", "Content-Type": "application/json"}
    body = json.dumps(call["body"]).encode() if "body" in call else None
    url = urlsplit(call["url"])
    # It stays open for as long as the server lets it, as an SDK's does.
    connection = HTTPConnection(url.netloc, timeout=30)
    while not stop.wait(PAUSE_SECONDS):
        try:
            connection.request("POST" if body else "GET", url.path, body, headers | call.get("headers", {}))
            answer = connection.getresponse()
            text = answer.read().decode()
            outcomes["ok" if answer.status == 200 and call["expect"] in text else text[:600]] += 1
        except (OSError, HTTPException) as error:
            outcomes[repr(error)] += 1
            connection.close()
        started.set()


def main() -> None:
    calls, stop = json.loads(sys.stdin.readline()), threading.Event()
    outcomes: dict[str, Counter[str]] = {name: Counter() for name in calls}
    threads = []
    for name, call in calls.items():
        started = threading.Event()
        threads.append(threading.Thread(target=repeat, args=(call, outcomes[name], started, stop)))
        threads[-1].start()
        started.wait()
    print("started", flush=True)
    sys.stdin.read()
    stop.set()
    for thread in threads:
        thread.join()
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main()
