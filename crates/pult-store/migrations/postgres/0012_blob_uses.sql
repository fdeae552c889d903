ALTER TABLE blobs ADD COLUMN needed_at BIGINT;
CREATE INDEX blobs_by_needed_at ON blobs (needed_at) WHERE needed_at IS NOT NULL;

CREATE TABLE blob_uses (
    holder    TEXT COLLATE "C" NOT NULL,
    digest    TEXT COLLATE "C" NOT NULL,
    namespace TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (holder, digest, namespace)
);
CREATE INDEX blob_uses_by_blob ON blob_uses (digest, namespace);

CREATE TABLE blob_pins (
    id      TEXT COLLATE "C" PRIMARY KEY,
    digest  TEXT COLLATE "C" NOT NULL,
    ends_at BIGINT NOT NULL
);

CREATE TABLE loose_blobs (
    digest    TEXT COLLATE "C" PRIMARY KEY,
    is_doomed BIGINT NOT NULL
);
