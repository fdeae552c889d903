-- Tasks are listed and pruned without passing over other operations.
ALTER TABLE operations ADD COLUMN is_task INTEGER NOT NULL DEFAULT 0;
CREATE INDEX operations_tasks ON operations (sequence) WHERE is_task = 1;

-- A row counts only while its operation is open and has a worker.
CREATE TABLE locks (
    machine   TEXT NOT NULL PRIMARY KEY,
    operation TEXT NOT NULL
) STRICT;
CREATE INDEX locks_by_operation ON locks (operation);
