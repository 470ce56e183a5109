-- What the current role lacks to sync table $1, and whether it is downloads that need it. Each reads
-- as the middle of a GRANT. $2 are its synced columns, $3 is whether rows can be deleted, and $4 are
-- the columns that an upload updates.
WITH by_column AS (
    SELECT privilege,
        CASE count(*) WHEN cardinality(names) THEN ''
            ELSE ' (' || string_agg(quote_ident(name), ', ' ORDER BY place) || ')' END AS columns
    FROM (VALUES ('SELECT', $2), ('INSERT', $2), ('UPDATE', $4)) needed (privilege, names),
        unnest(names) WITH ORDINALITY c (name, place)
    WHERE NOT has_column_privilege($1, name, privilege)
    GROUP BY privilege, names
), used_by_policies AS (
    -- pg_depend does not tell USING from WITH CHECK, or a table that is read from one that is named.
    SELECT polcmd IN ('r', '*') AND coalesce(polqual::text ~ use, false) AS by_download,
        refclassid, refobjid, refobjsubid::smallint
    FROM pg_policy p
    JOIN pg_depend ON classid = 'pg_policy'::regclass AND objid = p.oid,
        format(':(relid|funcid) %s ', refobjid) use
    WHERE polrelid = $1 AND row_security_active($1) AND concat(polqual, polwithcheck) ~ use
        AND EXISTS (
            SELECT FROM unnest(polroles) role
            WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END
        )
), missing (by_download, privilege) AS (
    SELECT true, 'USAGE ON SCHEMA ' || relnamespace::regnamespace
    FROM pg_class WHERE oid = $1 AND NOT has_schema_privilege(relnamespace, 'USAGE')
    UNION ALL
    SELECT privilege = 'SELECT', privilege || columns || ' ON ' || $1 FROM by_column
    UNION ALL
    SELECT false, 'DELETE ON ' || $1 WHERE $3 AND NOT has_table_privilege($1, 'DELETE')
    UNION ALL
    SELECT by_download, 'EXECUTE ON FUNCTION ' || refobjid::regprocedure
    FROM used_by_policies
    WHERE refclassid = 'pg_proc'::regclass AND NOT has_function_privilege(refobjid, 'EXECUTE')
    UNION ALL
    SELECT by_download,
        'SELECT' || coalesce(' (' || quote_ident(attname) || ')', '') || ' ON ' || refobjid::regclass
    FROM used_by_policies
    LEFT JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
    WHERE refclassid = 'pg_class'::regclass AND refobjid <> $1
        AND NOT CASE refobjsubid
            WHEN 0 THEN has_any_column_privilege(refobjid, 'SELECT')
            ELSE has_column_privilege(refobjid, refobjsubid, 'SELECT')
        END
)
SELECT coalesce(bool_or(by_download), false) AS is_for_download, privilege
FROM missing GROUP BY privilege ORDER BY privilege COLLATE "C"
