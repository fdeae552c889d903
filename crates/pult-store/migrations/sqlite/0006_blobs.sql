-- A blob's bytes are kept once. Each namespace that has uploaded them may read them.
CREATE TABLE blobs (
    digest    TEXT NOT NULL,
    namespace TEXT NOT NULL,
    size      INTEGER NOT NULL,
    at        INTEGER NOT NULL,
    PRIMARY KEY (digest, namespace)
) STRICT, WITHOUT ROWID;
