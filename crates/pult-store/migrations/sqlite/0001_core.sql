-- Times are milliseconds since 1970. A path is `<collection>/<namespace>/<id>`.

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value BLOB NOT NULL
) STRICT;

CREATE TABLE resources (
    path     TEXT PRIMARY KEY,
    phase    TEXT NOT NULL,
    parent   TEXT,
    due_at   INTEGER,
    change   INTEGER NOT NULL,
    document TEXT NOT NULL
) STRICT;
CREATE INDEX resources_by_parent ON resources (parent, path) WHERE parent IS NOT NULL;
CREATE INDEX resources_by_due_at ON resources (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX resources_by_phase ON resources (phase, path);

-- A resource's labels, references and claims, each as one term that finds it.
CREATE TABLE terms (
    term TEXT NOT NULL,
    path TEXT NOT NULL,
    PRIMARY KEY (term, path)
) STRICT, WITHOUT ROWID;
CREATE INDEX terms_by_path ON terms (path);

CREATE TABLE changes (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT,
    at       INTEGER NOT NULL,
    path     TEXT NOT NULL,
    document TEXT NOT NULL
) STRICT;

CREATE TABLE contents (
    path    TEXT PRIMARY KEY,
    content BLOB NOT NULL
) STRICT;

CREATE TABLE operations (
    sequence    INTEGER PRIMARY KEY AUTOINCREMENT,
    id          TEXT NOT NULL UNIQUE,
    at          INTEGER NOT NULL,
    resource    TEXT NOT NULL,
    namespace   TEXT NOT NULL,
    ended       INTEGER NOT NULL,
    skips_queue INTEGER NOT NULL,
    fence       INTEGER NOT NULL DEFAULT 0,
    worker      TEXT,
    lease_until INTEGER NOT NULL DEFAULT 0,
    document    TEXT NOT NULL
) STRICT;
CREATE INDEX operations_open ON operations (sequence) WHERE ended = 0;
CREATE INDEX operations_open_by_resource ON operations (resource, sequence) WHERE ended = 0;
CREATE INDEX operations_by_namespace ON operations (namespace, sequence);

CREATE TABLE idempotency (
    caller  TEXT NOT NULL,
    name    TEXT NOT NULL,
    request TEXT NOT NULL,
    answer  TEXT NOT NULL,
    at      INTEGER NOT NULL,
    PRIMARY KEY (caller, name)
) STRICT;
CREATE INDEX idempotency_by_age ON idempotency (at);

CREATE TABLE audit (
    sequence  INTEGER PRIMARY KEY AUTOINCREMENT,
    at        INTEGER NOT NULL,
    namespace TEXT NOT NULL,
    document  TEXT NOT NULL
) STRICT;
CREATE INDEX audit_by_namespace ON audit (namespace, sequence);

CREATE TABLE snapshot_head (
    epoch    INTEGER NOT NULL,
    sequence INTEGER NOT NULL
) STRICT;

-- The latest change of each entry. A row without an entry is a withdrawal.
CREATE TABLE snapshot (
    name     TEXT PRIMARY KEY,
    sequence INTEGER NOT NULL UNIQUE,
    entry    TEXT,
    secret   TEXT
) STRICT;

CREATE TABLE usage_queues (
    queue  TEXT PRIMARY KEY,
    number INTEGER NOT NULL
) STRICT;

-- Batches that have been accepted, and are not in the table below yet.
CREATE TABLE usage_inbox (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT,
    batch    BLOB NOT NULL
) STRICT;

-- A cost is cost_millionths / 1e6 + cost_trillionths / 1e12, so that sums stay exact in 64 bits.
CREATE TABLE usage (
    minute              INTEGER NOT NULL,
    namespace           TEXT NOT NULL,
    key_id              TEXT NOT NULL,
    model_id            TEXT NOT NULL,
    agent_id            TEXT NOT NULL,
    owner               TEXT NOT NULL,
    requests            INTEGER NOT NULL,
    errors              INTEGER NOT NULL,
    estimated_requests  INTEGER NOT NULL,
    input_tokens        INTEGER NOT NULL,
    cached_input_tokens INTEGER NOT NULL,
    output_tokens       INTEGER NOT NULL,
    reasoning_tokens    INTEGER NOT NULL,
    cost_millionths     INTEGER NOT NULL,
    cost_trillionths    INTEGER NOT NULL,
    PRIMARY KEY (minute, namespace, key_id, model_id, agent_id, owner)
) STRICT, WITHOUT ROWID;
CREATE INDEX usage_by_key ON usage (namespace, key_id, minute);
CREATE INDEX usage_by_owner ON usage (namespace, owner, minute);
