-- What table $1 has that could make a query on it run somebody's code.
SELECT 'an expression or partial index' AS text FROM pg_index
WHERE indrelid = $1 AND (indexprs IS NOT NULL OR indpred IS NOT NULL)
UNION ALL
SELECT 'a statistics object' FROM pg_statistic_ext WHERE stxrelid = $1
UNION ALL
SELECT 'a CHECK constraint' FROM pg_constraint WHERE conrelid = $1 AND contype = 'c'
UNION ALL
SELECT 'an inheritance child' FROM pg_inherits WHERE inhparent = $1
UNION ALL
SELECT 'a generated column, or one of a user''s type' FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
WHERE attrelid = $1 AND (attgenerated <> '' OR typnamespace <> 'pg_catalog'::regnamespace)
