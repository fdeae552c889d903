-- What the store holds, as events of the history. It is one statement, and so one snapshot.
WITH audited AS (
    SELECT document::jsonb ->> 'operationId' AS id, count(*) AS entries FROM audit GROUP BY 1
)
SELECT jsonb_build_object(
    'event', 'operation',
    'id', id,
    'resource', split_part(j #>> '{request,resource}', '/', 1) || '/' || split_part(j #>> '{request,resource}', '/', 3),
    'state', j -> 'state',
    'is_open', ended = 0,
    'undo_errors', jsonb_path_query_array(j, '$.steps[*].undoError.code'),
    'audit_entries', coalesce(entries, 0))
FROM operations LEFT JOIN audited USING (id), CAST(document AS jsonb) AS j
UNION ALL
SELECT jsonb_build_object(
    'event', 'record',
    'resource', split_part(path, '/', 1) || '/' || split_part(path, '/', 3),
    'revision', r -> 'revision',
    'phase', r -> 'phase',
    'verified', r -> 'verifiedState',
    'command', (r #>> '{labels,command}')::bigint,
    'is_revoked', r #>> '{state,ended}' IS NOT NULL)
FROM resources, CAST(document AS jsonb) AS r
WHERE split_part(path, '/', 1) IN ('keys', 'tiers', 'models')
UNION ALL
SELECT jsonb_build_object(
    'event', 'entry',
    'resource', (n ->> 'table') || 's/' || replace(n ->> 'id', 'default/', ''),
    'secrets', coalesce(jsonb_array_length(entry::jsonb #> '{key,secrets}'), 0))
FROM snapshot, CAST(name AS jsonb) AS n
WHERE entry IS NOT NULL AND n ->> 'table' IN ('key', 'tier', 'model')
UNION ALL
SELECT DISTINCT jsonb_build_object('event', 'dangling_index', 'path', path)
FROM terms WHERE NOT EXISTS (SELECT FROM resources WHERE resources.path = terms.path)
UNION ALL
SELECT jsonb_build_object('event', 'logged', 'change', sequence) FROM changes WHERE path LIKE 'keys/%'
