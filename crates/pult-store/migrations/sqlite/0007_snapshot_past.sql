-- What an entry was from `sequence` until `replaced`. After a restore, a replica's snapshot is
-- compared with the entries as they were when the two histories parted.
CREATE TABLE snapshot_past (
    sequence    INTEGER PRIMARY KEY,
    name        TEXT NOT NULL,
    replaced    INTEGER NOT NULL,
    replaced_at INTEGER NOT NULL,
    entry       TEXT
) STRICT;
CREATE INDEX snapshot_past_by_name ON snapshot_past (name, replaced);
CREATE INDEX snapshot_past_by_age ON snapshot_past (replaced);
