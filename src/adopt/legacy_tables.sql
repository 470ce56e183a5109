-- sqlite-sync's tables of entries and of block texts. A name alone proves nothing: a user's table
-- may end in _cloudsync, and a long name loses that ending.
SELECT c.oid, c.relnamespace, c.relname, shape.holds
FROM pg_class c
JOIN (VALUES
    ('entries', '{col_name text,col_version bigint,db_version bigint,pk bytea,seq integer,site_id bigint}'),
    ('blocks', '{col_name text,col_value text,pk bytea}')
) shape (holds, columns)
    ON shape.columns::text[] = ARRAY(
        SELECT a.attname || ' ' || format_type(a.atttypid, NULL) FROM pg_attribute a
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        ORDER BY a.attname
    )
WHERE c.relkind = 'r' AND c.relpersistence = 'p'
    AND (c.relname ~ '_cloudsync(_blocks)?$' OR octet_length(c.relname::text) >= 60)
