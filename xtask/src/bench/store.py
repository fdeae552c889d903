"""Works on a stopped control plane's SQLite file: `clone-keys FILE COUNT` or `time-writes FILE COUNT`."""

import hashlib
import json
import os
import sqlite3
import sys
import time
from collections.abc import Callable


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


def main(task: str, file: str, count: str) -> None:
    store = sqlite3.connect(file)
    if task == "clone-keys":
        clone_keys(store, int(count))
    else:
        time_writes(store, file, int(count))
    store.close()
    # Otherwise the first durable write of a measurement would pay for all of this.
    with open(file, "rb") as written:
        os.fsync(written.fileno())


if __name__ == "__main__":
    main(*sys.argv[1:])
