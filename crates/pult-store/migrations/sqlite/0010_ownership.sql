-- When the server next tries to delete a resource by itself, as at the end of its TTL.
ALTER TABLE resources ADD COLUMN delete_at INTEGER;
CREATE INDEX resources_by_delete_at ON resources (delete_at) WHERE delete_at IS NOT NULL;
