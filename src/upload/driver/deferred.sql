-- The deferrable constraints of the tables in $1, by the names that SET CONSTRAINTS takes. A name stands for
-- all of a schema's constraints that have it. $2 are the tables on which the caller has checks pending.
SELECT format('%s.%I', connamespace::regnamespace, conname) AS name,
    bool_and(condeferred AND NOT EXISTS (
        SELECT FROM pg_trigger WHERE tgconstraint = c.oid AND tgrelid = ANY ($2::oid[])
    )) AS is_uploads_alone
FROM pg_constraint c
WHERE has_schema_privilege(connamespace, 'USAGE') AND (connamespace, conname) IN (
    SELECT connamespace, conname FROM pg_trigger JOIN pg_constraint c ON c.oid = tgconstraint
    WHERE tgdeferrable AND tgrelid = ANY ($1::oid[])
)
GROUP BY connamespace, conname
