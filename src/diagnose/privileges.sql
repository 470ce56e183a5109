-- What the current role lacks to sync table $1, whose synced columns are $2, and whether it is
-- downloads that need it. $3 is whether rows can be deleted. Each reads as the middle of a GRANT.
WITH by_column AS (
    SELECT privilege, count(*) AS count, string_agg(quote_ident(name), ', ' ORDER BY place) AS names
    FROM unnest('{SELECT, INSERT, UPDATE}'::text[]) privilege, unnest($2) WITH ORDINALITY c (name, place)
    WHERE NOT has_column_privilege($1, name, privilege)
    GROUP BY privilege
), used_by_policies AS (
    SELECT polcmd IN ('r', '*') AS by_download, refclassid, refobjid, refobjsubid
    FROM pg_policy p
    JOIN pg_depend ON classid = 'pg_policy'::regclass AND objid = p.oid
    WHERE polrelid = $1 AND row_security_active($1)
        AND EXISTS (
            SELECT FROM unnest(polroles) role
            WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END
        )
), missing (by_download, privilege) AS (
    SELECT true, 'USAGE ON SCHEMA ' || relnamespace::regnamespace
    FROM pg_class WHERE oid = $1 AND NOT has_schema_privilege(relnamespace, 'USAGE')
    UNION ALL
    SELECT privilege = 'SELECT',
        privilege || CASE count WHEN cardinality($2) THEN '' ELSE ' (' || names || ')' END || ' ON ' || $1
    FROM by_column
    UNION ALL
    SELECT false, 'DELETE ON ' || $1 WHERE $3 AND NOT has_table_privilege($1, 'DELETE')
    UNION ALL
    SELECT by_download, 'EXECUTE ON FUNCTION ' || refobjid::regprocedure
    FROM used_by_policies
    WHERE refclassid = 'pg_proc'::regclass AND NOT has_function_privilege(refobjid, 'EXECUTE')
    UNION ALL
    SELECT by_download, 'SELECT ON ' || refobjid::regclass
    FROM used_by_policies
    WHERE refclassid = 'pg_class'::regclass AND refobjid <> $1
        AND NOT CASE refobjsubid
            WHEN 0 THEN has_any_column_privilege(refobjid, 'SELECT')
            ELSE has_column_privilege(refobjid, refobjsubid::smallint, 'SELECT')
        END
)
SELECT bool_or(by_download), privilege FROM missing GROUP BY privilege ORDER BY privilege COLLATE "C"
