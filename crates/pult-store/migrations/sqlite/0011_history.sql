-- The steps of runs, numbered from 1 in each. `size` is that of the document, so that a page can be bounded.
CREATE TABLE run_steps (
    run      TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    name     TEXT NOT NULL,
    is_open  INTEGER NOT NULL,
    size     INTEGER NOT NULL,
    document TEXT NOT NULL,
    PRIMARY KEY (run, sequence)
) STRICT;
CREATE UNIQUE INDEX run_steps_by_name ON run_steps (run, name);

-- A run's log, in pieces. `finish` is the size of the log with this piece.
CREATE TABLE run_logs (
    run      TEXT NOT NULL,
    finish   INTEGER NOT NULL,
    document TEXT NOT NULL,
    PRIMARY KEY (run, finish)
) STRICT;
