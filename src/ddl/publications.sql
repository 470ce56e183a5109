-- The publications that take in any of the extension's tables.
SELECT DISTINCT 'publication ' || quote_ident(pubname) AS text FROM pg_publication_tables
WHERE schemaname = 'cloudsync_private'
ORDER BY 1
