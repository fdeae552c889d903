-- An operation's requester relationship. It is written with the operation.
ALTER TABLE operations ADD COLUMN requester TEXT NOT NULL DEFAULT '';
UPDATE operations SET requester = COALESCE(document ->> '$.request.requester', '');
CREATE INDEX operations_by_requester ON operations (requester, sequence);
CREATE INDEX operations_by_resource ON operations (resource, sequence);

-- Who may see the records that were stored before audiences were.
CREATE TEMPORARY VIEW stored AS
SELECT path,
       substr(path, 1, instr(path, '/') - 1) AS collection,
       document -> '$.spec' AS spec,
       COALESCE(document ->> '$.spec.owner.type', document ->> '$.spec.subject.type') || ':' ||
       COALESCE(document ->> '$.spec.owner.id', document ->> '$.spec.subject.id') AS subject,
       document ->> '$.state.ended' IS NULL AS works
FROM resources;

INSERT INTO terms (term, path)
SELECT 'for:of:' || subject, path FROM stored WHERE collection IN ('keys', 'tokens')
UNION ALL SELECT 'for:held:' || subject, path FROM stored WHERE collection IN ('keys', 'tokens') AND works
UNION ALL SELECT 'for:within:' || (spec ->> 'namespace') || ':' || subject, path FROM stored
    WHERE collection = 'tokens' AND spec ->> 'namespace' IS NOT NULL
UNION ALL SELECT 'for:admins:' || (spec ->> 'namespace'), path FROM stored
    WHERE collection = 'tokens' AND spec ->> 'namespace' IS NOT NULL
UNION ALL SELECT 'for:callers:' || substr(substr(path, 8), instr(substr(path, 8), '/') + 1), path FROM stored
    WHERE collection = 'agents'
UNION ALL SELECT 'for:owner:' || (spec ->> 'agentId'), path FROM stored WHERE collection = 'agent-versions'
UNION ALL SELECT 'for:of:' || (spec ->> 'subject'), path FROM stored WHERE collection = 'relationships'
UNION ALL SELECT 'for:owner:' || substr(spec ->> 'resource', 7), path FROM stored
    WHERE collection = 'relationships' AND spec ->> 'resource' LIKE 'agent:%';

DROP VIEW stored;
