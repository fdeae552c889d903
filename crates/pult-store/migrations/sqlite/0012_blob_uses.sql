-- When it was last uploaded or let go. It is null for what an earlier release stored, which is never collected.
ALTER TABLE blobs ADD COLUMN needed_at INTEGER;
CREATE INDEX blobs_by_needed_at ON blobs (needed_at) WHERE needed_at IS NOT NULL;

-- A holder is the path of a resource. Its uses end with it.
CREATE TABLE blob_uses (
    holder    TEXT NOT NULL,
    digest    TEXT NOT NULL,
    namespace TEXT NOT NULL,
    PRIMARY KEY (holder, digest, namespace)
) STRICT, WITHOUT ROWID;
CREATE INDEX blob_uses_by_blob ON blob_uses (digest, namespace);

-- An upload keeps its file from being removed. A backup, whose digest is empty, keeps every blob.
CREATE TABLE blob_pins (
    id      TEXT PRIMARY KEY,
    digest  TEXT NOT NULL,
    ends_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Files that may be in the blob store while no namespace lists them.
CREATE TABLE loose_blobs (
    digest    TEXT PRIMARY KEY,
    is_doomed INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
