-- What SpiceDB has yet to confirm. A topic is the path of a resource, or the id of an operation.
CREATE TABLE relationship_outbox (
    sequence BIGINT PRIMARY KEY,
    at       BIGINT NOT NULL,
    topic    TEXT NOT NULL,
    document TEXT NOT NULL
);
CREATE INDEX relationship_outbox_by_topic ON relationship_outbox (topic);
