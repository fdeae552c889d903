-- What an entry was from `sequence` until `replaced`. After a restore, a replica's snapshot is
-- compared with the entries as they were when the two histories parted.
CREATE TABLE snapshot_past (
    sequence    BIGINT PRIMARY KEY,
    name        TEXT COLLATE "C" NOT NULL,
    replaced    BIGINT NOT NULL,
    replaced_at BIGINT NOT NULL,
    entry       TEXT
);
CREATE INDEX snapshot_past_by_name ON snapshot_past (name, replaced);
CREATE INDEX snapshot_past_by_age ON snapshot_past (replaced);
