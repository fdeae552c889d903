"""Repeats some requests until its input ends, and then prints how each fared. It retries nothing.

The first line of input is JSON: for each name, a url, a bearer, perhaps a body, and the text to expect.
"""

import json
import sys
import threading
import urllib.request
from collections import Counter
from http.client import HTTPException
from typing import Any

PAUSE_SECONDS = 0.04


def repeat(
    call: dict[str, Any], outcomes: Counter[str], started: threading.Event, stop: threading.Event
) -> None:
    headers = {"Authorization": f"Bearer {call['bearer']}", "Content-Type": "application/json"}
    body = json.dumps(call["body"]).encode() if "body" in call else None
    request = urllib.request.Request(call["url"], body, headers | call.get("headers", {}))
    while not stop.wait(PAUSE_SECONDS):
        try:
            with urllib.request.urlopen(request, timeout=30) as answer:
                text = answer.read().decode()
            outcomes["ok" if call["expect"] in text else text[:200]] += 1
        except (OSError, HTTPException) as error:
            outcomes[repr(error)] += 1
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
