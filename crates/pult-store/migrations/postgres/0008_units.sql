-- A piece of work for one machine. `status` is 0 queued, 1 sent, 2 started or 3 ended. `holder` is
-- empty once it is forgotten. `is_owed` says that its node has yet to be told something.
CREATE TABLE units (
    id           TEXT COLLATE "C" PRIMARY KEY,
    machine      TEXT COLLATE "C" NOT NULL,
    holder       TEXT COLLATE "C" NOT NULL,
    epoch        BIGINT NOT NULL,
    ledger       TEXT NOT NULL,
    status       BIGINT NOT NULL,
    is_stopped   BIGINT NOT NULL,
    is_owed      BIGINT NOT NULL,
    created_at   BIGINT NOT NULL,
    started_at   BIGINT,
    ended_at     BIGINT,
    output_bytes BIGINT NOT NULL,
    outcome      TEXT
);
CREATE INDEX units_by_holder ON units (holder, id);
CREATE INDEX units_open ON units (machine) WHERE status < 3;
CREATE INDEX units_owed ON units (created_at, id) WHERE is_owed = 1;

-- Apart, since an order is large and a unit's row changes often. It goes when the unit ends.
CREATE TABLE unit_orders (
    unit   TEXT COLLATE "C" PRIMARY KEY,
    sealed TEXT NOT NULL
);

CREATE TABLE unit_output (
    unit   TEXT COLLATE "C" NOT NULL,
    finish BIGINT NOT NULL,
    start  BIGINT NOT NULL,
    bytes  BYTEA NOT NULL,
    PRIMARY KEY (unit, finish)
);

-- Which process holds each connected machine's link.
CREATE TABLE links (
    machine  TEXT COLLATE "C" PRIMARY KEY,
    process  TEXT COLLATE "C" NOT NULL,
    document TEXT NOT NULL
);
CREATE INDEX links_by_process ON links (process);

-- A process that holds links counts up here. One row speaks for all of its links.
CREATE TABLE link_processes (
    process TEXT COLLATE "C" PRIMARY KEY,
    beat    BIGINT NOT NULL
);
