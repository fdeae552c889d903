-- Every request is summed at each level: by the minute, the hour and the day, and each of those
-- both by key and owner, and without them. A span is in milliseconds.
CREATE TABLE usage_levels (
    level  INTEGER PRIMARY KEY,
    span   INTEGER NOT NULL,
    by_key INTEGER NOT NULL
) STRICT;
INSERT INTO usage_levels VALUES
    (1, 60000, 1), (2, 3600000, 1), (3, 86400000, 1), (4, 60000, 0), (5, 3600000, 0), (6, 86400000, 0);

-- A cost is cost_millionths / 1e6 + cost_trillionths / 1e12, so that sums stay exact in 64 bits.
-- took_ms is the duration of all served requests, and took_0 to took_11 are their histogram.
CREATE TABLE usage_sums (
    level               INTEGER NOT NULL,
    start               INTEGER NOT NULL,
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
    took_ms             INTEGER NOT NULL DEFAULT 0,
    took_0              INTEGER NOT NULL DEFAULT 0,
    took_1              INTEGER NOT NULL DEFAULT 0,
    took_2              INTEGER NOT NULL DEFAULT 0,
    took_3              INTEGER NOT NULL DEFAULT 0,
    took_4              INTEGER NOT NULL DEFAULT 0,
    took_5              INTEGER NOT NULL DEFAULT 0,
    took_6              INTEGER NOT NULL DEFAULT 0,
    took_7              INTEGER NOT NULL DEFAULT 0,
    took_8              INTEGER NOT NULL DEFAULT 0,
    took_9              INTEGER NOT NULL DEFAULT 0,
    took_10             INTEGER NOT NULL DEFAULT 0,
    took_11             INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (level, start, namespace, key_id, model_id, agent_id, owner)
) STRICT, WITHOUT ROWID;

INSERT INTO usage_sums (
    level, start, namespace, key_id, model_id, agent_id, owner, requests, errors, estimated_requests,
    input_tokens, cached_input_tokens, output_tokens, reasoning_tokens, cost_millionths, cost_trillionths)
SELECT level, minute - minute % span, namespace, CASE by_key WHEN 1 THEN key_id ELSE '' END, model_id, agent_id,
    CASE by_key WHEN 1 THEN owner ELSE '' END, SUM(requests), SUM(errors), SUM(estimated_requests),
    SUM(input_tokens), SUM(cached_input_tokens), SUM(output_tokens), SUM(reasoning_tokens),
    SUM(cost_millionths), SUM(cost_trillionths)
FROM usage_levels CROSS JOIN usage GROUP BY 1, 2, 3, 4, 5, 6, 7;
DROP TABLE usage;

-- A query picks these by asking for `level + 0`. By `level`, the planner would walk the primary key instead.
CREATE INDEX usage_by_key ON usage_sums (key_id, level + 0, start) WHERE key_id <> '';
CREATE INDEX usage_by_owner ON usage_sums (owner, level + 0, start) WHERE owner <> '';

-- Single requests, packed. Those of a row arrived from first_at to last_at, within one minute of the clock.
CREATE TABLE activity (
    sequence  INTEGER PRIMARY KEY,
    namespace TEXT NOT NULL,
    first_at  INTEGER NOT NULL,
    last_at   INTEGER NOT NULL,
    requests  INTEGER NOT NULL,
    summary   BLOB NOT NULL,
    entries   BLOB NOT NULL
) STRICT;
CREATE INDEX activity_by_time ON activity (last_at);
CREATE INDEX activity_by_namespace ON activity (namespace, last_at);
