CREATE TABLE blobs (
    digest    TEXT COLLATE "C" NOT NULL,
    namespace TEXT COLLATE "C" NOT NULL,
    size      BIGINT NOT NULL,
    at        BIGINT NOT NULL,
    PRIMARY KEY (digest, namespace)
);
