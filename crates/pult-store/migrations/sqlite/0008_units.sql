-- A piece of work for one machine. `status` is 0 queued, 1 sent, 2 started or 3 ended. `holder` is
-- empty once it is forgotten. `is_owed` says that its node has yet to be told something.
CREATE TABLE units (
    id           TEXT PRIMARY KEY,
    machine      TEXT NOT NULL,
    holder       TEXT NOT NULL,
    epoch        INTEGER NOT NULL,
    ledger       TEXT NOT NULL,
    status       INTEGER NOT NULL,
    is_stopped   INTEGER NOT NULL,
    is_owed      INTEGER NOT NULL,
    created_at   INTEGER NOT NULL,
    started_at   INTEGER,
    ended_at     INTEGER,
    output_bytes INTEGER NOT NULL,
    outcome      TEXT
) STRICT;
CREATE INDEX units_by_holder ON units (holder, id);
CREATE INDEX units_open ON units (machine) WHERE status < 3;
CREATE INDEX units_owed ON units (created_at, id) WHERE is_owed = 1;

-- Apart, since an order is large and a unit's row changes often. It goes when the unit ends.
CREATE TABLE unit_orders (
    unit   TEXT PRIMARY KEY,
    sealed TEXT NOT NULL
) STRICT;

CREATE TABLE unit_output (
    unit   TEXT NOT NULL,
    finish INTEGER NOT NULL,
    start  INTEGER NOT NULL,
    bytes  BLOB NOT NULL,
    PRIMARY KEY (unit, finish)
) STRICT;

-- Which process holds each connected machine's link.
CREATE TABLE links (
    machine  TEXT PRIMARY KEY,
    process  TEXT NOT NULL,
    document TEXT NOT NULL
) STRICT;
CREATE INDEX links_by_process ON links (process);

-- A process that holds links counts up here. One row speaks for all of its links.
CREATE TABLE link_processes (
    process TEXT PRIMARY KEY,
    beat    INTEGER NOT NULL
) STRICT;
