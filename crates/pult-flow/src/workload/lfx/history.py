"""Conversations for the Agent and Message History components. Without Langflow's server, lfx keeps none."""

import contextvars
import sqlite3
import time
from pathlib import Path
from typing import Any

MAX_MESSAGES = 200
# Over all conversations, so they bound the number of those too. The oldest messages go first.
MAX_TOTAL_MESSAGES = 200_000
MAX_TOTAL_BYTES = 256 << 20
MAX_AGE_SECONDS = 30 * 24 * 3600
SENDER_NAMES = {"User": "User", "Machine": "AI"}
SCHEMA = """
create table if not exists messages (session text, sender text, text text, at real);
create index if not exists by_session on messages (session);
create index if not exists by_time on messages (at);
"""

# A run reads its own conversation alone, whichever one a component asks for.
session: contextvars.ContextVar[str] = contextvars.ContextVar("session")


class History:
    def __init__(self, path: Path) -> None:
        from lfx.memory import stubs

        self.database = sqlite3.connect(path, check_same_thread=False)
        self.database.executescript(SCHEMA)
        stubs.aget_messages = self.read

    async def read(
        self, sender: str | None = None, order: str | None = "DESC", limit: int | None = None, **_: Any
    ) -> list[Any]:
        from lfx.schema.message import Message

        query = "select rowid, sender, text from messages where session = ? order by rowid"
        messages = [
            Message(
                id=str(id), sender=who, sender_name=SENDER_NAMES[who], text=text, session_id=session.get()
            )
            for id, who, text in self.database.execute(query, [session.get()])
            if sender in (None, who)
        ]
        return (messages[::-1] if order == "DESC" else messages)[:limit]

    def add(self, question: str, answers: list[str]) -> None:
        now, own = time.time(), session.get()
        turns = [("User", question), *(("Machine", answer) for answer in answers)]
        with self.database as database:
            database.executemany(
                "insert into messages values (?, ?, ?, ?)", [(own, *it, now) for it in turns]
            )
            older = "select rowid from messages where session = ? order by rowid desc limit -1 offset ?"
            database.execute(f"delete from messages where rowid in ({older})", [own, MAX_MESSAGES])
            database.execute("delete from messages where at < ?", [now - MAX_AGE_SECONDS])
            newest = "select max(rowid) from messages"
            database.execute(f"delete from messages where rowid <= ({newest}) - ?", [MAX_TOTAL_MESSAGES])
            drop_oldest = "delete from messages where rowid = (select min(rowid) from messages)"
            while self.used_bytes() > MAX_TOTAL_BYTES and database.execute(drop_oldest).rowcount:
                pass

    def used_bytes(self) -> int:
        """SQLite fills free pages before it grows the file."""
        pages, free, size = (
            int(self.database.execute(f"pragma {name}").fetchone()[0])
            for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size
