-- The audit log gets columns to filter by, and a hash chain.

ALTER TABLE audit ADD COLUMN actor    TEXT NOT NULL DEFAULT '';
ALTER TABLE audit ADD COLUMN action   TEXT NOT NULL DEFAULT '';
ALTER TABLE audit ADD COLUMN resource TEXT NOT NULL DEFAULT '';
ALTER TABLE audit ADD COLUMN outcome  TEXT NOT NULL DEFAULT 'accepted';
ALTER TABLE audit ADD COLUMN hash     TEXT NOT NULL DEFAULT '';

UPDATE audit SET
    actor    = json_extract(document, '$.actor'),
    action   = json_extract(document, '$.action'),
    resource = substr(json_extract(document, '$.resourceLink'), length('/control-plane/api/v1/') + 1);
UPDATE audit SET resource = substr(resource, 1, instr(resource, '?') - 1) WHERE instr(resource, '?') > 0;

DROP INDEX audit_by_namespace;
CREATE INDEX audit_by_time      ON audit (at, sequence);
CREATE INDEX audit_by_namespace ON audit (namespace, at, sequence);
CREATE INDEX audit_by_actor     ON audit (actor, at, sequence);
CREATE INDEX audit_by_action    ON audit (action, at, sequence);
CREATE INDEX audit_by_resource  ON audit (resource, at, sequence);
CREATE INDEX audit_by_outcome   ON audit (outcome, at, sequence);

-- Hashes need the vault. This asks the next start to chain the entries that are here, and only that start.
INSERT INTO settings (name, value) VALUES ('audit_head', CAST('unchained' AS BLOB));
