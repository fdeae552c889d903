"""Works on a stopped control plane's SQLite file.

`clone-keys FILE COUNT`, `clone-tasks FILE TOTAL`, `load-usage FILE REQUESTS:FROM:TO` or `time-writes FILE COUNT`.
"""

import hashlib
import json
import os
import random
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator


def clone_keys(store: sqlite3.Connection, count: int) -> None:
    """Copies the only key. `installation.rs` derives the same id and secret from a copy's number."""
    [(path, document)] = store.execute("SELECT path, document FROM resources WHERE path GLOB 'keys/*'")
    original = {
        "path": path,
        "id": path.rsplit("/", 1)[1],
        "hash": json.loads(document)["private"]["current"]["hash"],
    }
    store.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000")
    store.execute("CREATE TEMP TABLE copies (number INTEGER PRIMARY KEY, id TEXT, hash TEXT)")
    store.executemany(
        "INSERT INTO copies VALUES (?, ?, ?)",
        ((n, f"key-{n:016x}", hashlib.sha256(f"cpk_{n:043}".encode()).hexdigest()) for n in range(count)),
    )
    for table, rows in [
        ("resources", "path = :path"),
        ("terms", "path = :path"),
        ("snapshot", "instr(name, :id)"),
    ]:
        store.execute(f"CREATE TEMP TABLE original_{table} AS SELECT * FROM {table} WHERE {rows}", original)
        columns = [
            "(SELECT sequence FROM snapshot_head) + number + 1"
            if name == "sequence"
            else f"replace(replace(o.{name}, :id, copies.id), :hash, copies.hash)"
            if kind == "TEXT"
            else f"o.{name}"
            for name, kind in store.execute("SELECT name, type FROM pragma_table_info(?)", [table]).fetchall()
        ]
        store.execute(
            f"INSERT INTO {table} SELECT {', '.join(columns)} FROM original_{table} o CROSS JOIN copies",
            original,
        )
    store.execute("UPDATE snapshot_head SET sequence = sequence + ?", [count])
    store.commit()


def clone_tasks(store: sqlite3.Connection, total: int) -> None:
    """Copies the finished tasks in turn, each with its job, units and output, until there are `total`."""
    tasks = store.execute("SELECT id, resource FROM operations WHERE is_task = 1 AND ended = 1").fetchall()
    store.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000")
    store.execute("CREATE TEMP TABLE copies (number INTEGER PRIMARY KEY, task TEXT, job TEXT)")
    store.executemany(
        "INSERT INTO copies VALUES (?, ?, ?)",
        ((n, f"op-{random.getrandbits(96):024x}", f"job-{n:016x}") for n in range(len(tasks), total)),
    )
    [(last,)] = store.execute("SELECT max(sequence) FROM operations")
    for turn, (task, resource) in enumerate(tasks):
        # Replacing an empty text changes nothing.
        job = resource.rsplit("/", 1)[1] if resource.startswith("jobs/") else ""
        original = {"task": task, "job": job, "path": job and resource, "turn": turn, "turns": len(tasks)}
        for table, rows in [
            ("operations", "id = :task"),
            ("resources", "path = :path"),
            ("terms", "path = :path"),
            ("units", "holder = :task"),
            ("unit_output", "instr(unit, :task)"),
        ]:
            store.execute(f"CREATE TEMP TABLE original AS SELECT * FROM {table} WHERE {rows}", original)
            columns = [
                f"{last} + number"
                if name == "sequence"
                else f"replace(replace(o.{name}, :task, copies.task), :job, copies.job)"
                if kind == "TEXT"
                else f"o.{name}"
                for name, kind in store.execute(
                    "SELECT name, type FROM pragma_table_info(?)", [table]
                ).fetchall()
            ]
            store.execute(
                f"""INSERT INTO {table} SELECT {", ".join(columns)} FROM original o CROSS JOIN copies
                WHERE number % :turns = :turn""",
                original,
            )
            store.execute("DROP TABLE original")
    store.commit()


def minutes_of_usage(keys: int, requests: int, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Minute, key, model and requests. A key calls 1 to 7 times in a minute, to 2 of 10 models in all."""
    chance, minutes, done = random.Random(1), range(start, end, 60_000), 0
    for number, minute in enumerate(minutes, 1):
        due = requests * number // len(minutes)
        while done < due:
            key, burst = int(chance.random() * keys), min(1 + int(chance.random() * 7), due - done)
            done += burst
            yield minute, key, (key + burst % 2) % 10, burst


def load_usage(store: sqlite3.Connection, requests: int, start: int, end: int) -> None:
    """Sums made-up calls of the cloned keys at every level, as the control plane does when it files them."""
    [(copies,)] = store.execute("SELECT count(*) - 1 FROM resources WHERE path GLOB 'keys/*'")
    store.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000")
    store.execute("CREATE TEMP TABLE calls (minute INTEGER, key INTEGER, model INTEGER, n INTEGER)")
    store.executemany("INSERT INTO calls VALUES (?, ?, ?, ?)", minutes_of_usage(copies, requests, start, end))
    for level, span, by_key in store.execute("SELECT level, span, by_key FROM usage_levels").fetchall():
        store.execute(
            """INSERT INTO usage_sums (
                level, start, namespace, key_id, model_id, agent_id, owner, requests, errors,
                estimated_requests, input_tokens, cached_input_tokens, output_tokens, reasoning_tokens,
                cost_millionths, cost_trillionths, took_ms, took_4)
            SELECT :level, start, 'default', iif(:by_key, printf('key-%016x', key), ''), 'model-' || model,
                '', iif(:by_key, 'service:bench', ''), n, 0, 0, 900 * n, 0, 200 * n, 0, 255 * n, 0, 800 * n, n
            FROM (SELECT minute - minute % :span AS start, key * :by_key AS key, model, sum(n) AS n
                FROM calls GROUP BY 1, 2, 3)""",
            {"level": level, "span": span, "by_key": by_key},
        )
    store.commit()


def time_writes(store: sqlite3.Connection, file: str, count: int) -> None:
    """Prints the milliseconds that commits of one row take, then those of synced appends to a file."""
    store.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE bare (row BLOB)")
    log = os.open(f"{file}.bare", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def commit() -> None:
        store.execute("INSERT INTO bare VALUES (randomblob(200))")
        store.commit()

    def append() -> None:
        os.write(log, bytes(200))
        os.fdatasync(log)

    def timed(write: Callable[[], None]) -> float:
        started = time.perf_counter()
        write()
        return (time.perf_counter() - started) * 1000

    print(json.dumps([[timed(write) for _ in range(count)] for write in (commit, append)]))


def main(task: str, file: str, amount: str) -> None:
    store = sqlite3.connect(file)
    if task == "clone-keys":
        clone_keys(store, int(amount))
    elif task == "clone-tasks":
        clone_tasks(store, int(amount))
    elif task == "load-usage":
        load_usage(store, *map(int, amount.split(":")))
    else:
        time_writes(store, file, int(amount))
    store.close()
    # Otherwise the first durable write of a measurement would pay for all of this.
    with open(file, "rb") as written:
        os.fsync(written.fileno())


if __name__ == "__main__":
    main(*sys.argv[1:])
