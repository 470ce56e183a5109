-- Each table that sqlite-sync's settings call tracked, with the relations that belong to it.
WITH legacy AS ({legacy_tables})
SELECT s.tbl_name AS name, s.value AS algorithm,
    found.base::regclass, found.entries::regclass, found.blocks::regclass
FROM public.cloudsync_table_settings s
LEFT JOIN LATERAL (
    SELECT base.oid AS base, e.oid AS entries, b.oid AS blocks
    FROM legacy e
    JOIN pg_class base ON base.relnamespace = e.relnamespace AND base.relkind IN ('r', 'p')
        AND base.relname IN (s.tbl_name::name, lower(s.tbl_name)::name)
    LEFT JOIN legacy b ON b.holds = 'blocks' AND b.relnamespace = e.relnamespace
        AND b.relname = (base.relname || '_cloudsync_blocks')::name
    WHERE e.holds = 'entries' AND e.relname = (base.relname || '_cloudsync')::name
    -- Initialising a name in a second schema left an empty table of entries there.
    ORDER BY pg_relation_size(e.oid) = 0, e.oid
    LIMIT 1
) found ON true
WHERE s.col_name = '*' AND s.key = 'algo'
ORDER BY s.tbl_name COLLATE "C"
