-- `delivery` is a hash of the sender's id. An event waits until its source's rules have judged it.
CREATE TABLE events (
    sequence    INTEGER PRIMARY KEY,
    source      TEXT NOT NULL,
    delivery    TEXT NOT NULL,
    is_waiting  INTEGER NOT NULL,
    received_at INTEGER NOT NULL,
    document    TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX events_by_delivery ON events (source, delivery);
CREATE INDEX events_by_source ON events (source, sequence);
CREATE INDEX events_waiting ON events (source, sequence) WHERE is_waiting = 1;
CREATE INDEX events_by_age ON events (received_at);

-- What a rule made of an event: its history, and the outbox of its actions. `stage` is 0 unmatched,
-- 1 ended, 2 a command waits, 3 a webhook waits or 4 an operation runs. `resource` is what the command acted on.
CREATE TABLE firings (
    sequence   INTEGER PRIMARY KEY,
    rule       TEXT NOT NULL,
    stage      INTEGER NOT NULL,
    due_at     INTEGER NOT NULL,
    resource   TEXT,
    created_at INTEGER NOT NULL,
    document   TEXT NOT NULL
) STRICT;
CREATE INDEX firings_by_rule ON firings (rule, sequence);
CREATE INDEX firings_unmatched ON firings (rule, sequence) WHERE stage = 0;
CREATE INDEX firings_to_send ON firings (rule, due_at, sequence) WHERE stage = 3;
CREATE INDEX firings_by_stage ON firings (stage, sequence);
CREATE INDEX firings_by_resource ON firings (resource, sequence) WHERE resource IS NOT NULL;
CREATE INDEX firings_by_age ON firings (created_at);

-- How many events of one group a rule has matched in the running window.
CREATE TABLE throttles (
    name    TEXT PRIMARY KEY,
    ends_at INTEGER NOT NULL,
    matched INTEGER NOT NULL
) STRICT;
CREATE INDEX throttles_by_end ON throttles (ends_at);
