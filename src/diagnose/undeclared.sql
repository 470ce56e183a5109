-- The tables that the SELECT policies of table $1 read, less the memberships $3. $2 are those that
-- queries were seen to read. The catalogs add what the policies name, through views and through
-- functions with SQL-standard bodies.
WITH RECURSIVE used (class, object) AS (
    SELECT 'pg_policy'::regclass::oid, oid FROM pg_policy WHERE polrelid = $1 AND polcmd IN ('r', '*')
    UNION
    SELECT next.* FROM used, LATERAL (
        SELECT refclassid, refobjid FROM pg_depend
        LEFT JOIN pg_policy p ON classid = 'pg_policy'::regclass AND p.oid = objid
        WHERE classid = class AND objid = object AND class <> 'pg_class'::regclass
            AND refclassid IN ('pg_class'::regclass, 'pg_proc'::regclass)
            -- pg_depend has a policy's own table, and what only its WITH CHECK reads.
            AND (p.oid IS NULL OR polqual::text ~ format(':(relid|funcid) %s ', refobjid))
        UNION ALL
        SELECT 'pg_rewrite'::regclass, oid FROM pg_rewrite
        WHERE class = 'pg_class'::regclass AND ev_class = object AND ev_type = '1'
    ) next
), read (relation) AS (
    SELECT object FROM used WHERE class = 'pg_class'::regclass UNION SELECT unnest($2)::oid
)
SELECT DISTINCT root::text COLLATE "C" AS text
FROM read JOIN pg_class c ON c.oid = relation, coalesce(pg_partition_root(c.oid), c.oid::regclass) root
WHERE relkind IN ('r', 'p', 'm', 'f') AND root <> ALL ($3) AND relnamespace <> 'pg_catalog'::regnamespace
ORDER BY 1
