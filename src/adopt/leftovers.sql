-- The statements that remove what sqlite-sync's extension left behind, in an order that works.
WITH legacy AS ({legacy_tables})
SELECT statement AS text FROM (
    SELECT 1 AS step, format('DROP EVENT TRIGGER %I', e.evtname) AS statement
    FROM pg_event_trigger e JOIN pg_proc p ON p.oid = e.evtfoid
    WHERE e.evtname = 'app_schema_change' AND p.proname = 'bump_app_schema_version'
    UNION ALL
    SELECT 2, format('DROP FUNCTION %s', p.oid::regprocedure)
    FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
    WHERE l.lanname = 'plpgsql' AND p.pronargs = 0 AND (
        (p.prorettype = 'event_trigger'::regtype AND p.proname = 'bump_app_schema_version')
        OR (p.prorettype = 'trigger'::regtype
            AND p.proname ~ '^cloudsync_(after_(insert|update|delete)|before_(update|delete))_'
            AND (p.proname ~ '_fn$' OR octet_length(p.proname::text) >= 60)
            AND NOT EXISTS (SELECT FROM pg_trigger t WHERE t.tgfoid = p.oid)))
    UNION ALL
    SELECT 3, format('DROP TABLE %s', oid::regclass) FROM legacy
    UNION ALL
    SELECT 4, format('DROP TABLE %s', c.oid::regclass)
    FROM pg_class c
    WHERE c.relkind = 'r' AND c.relnamespace = 'public'::regnamespace AND c.relname IN (
        'cloudsync_settings', 'cloudsync_table_settings', 'cloudsync_site_id',
        'cloudsync_schema_versions', 'cloudsync_payload_fragments', 'app_schema_version')
) statements
ORDER BY step, statement
