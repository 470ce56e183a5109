\echo Use "ALTER EXTENSION cloudsync UPDATE" to load this file. \quit

CREATE FUNCTION cloudsync_private.changes_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'cloudsync_changes_support';

ALTER FUNCTION cloudsync_changes_select SUPPORT cloudsync_private.changes_support;

COMMENT ON FUNCTION cloudsync_encode_value IS
    'A value in the form that col_value takes.';

CREATE FUNCTION cloudsync_status() RETURNS TABLE (
    settled_version bigint,
    newest_version bigint,
    holder_version bigint,
    holder_xid xid,
    holder_pid integer,
    holder_gid text,
    holder_age interval,
    versions_left bigint,
    versions_left_on_old_devices bigint,
    budget_enforced boolean,
    preloaded boolean,
    budget_rows bigint,
    budget_bytes bigint,
    staged_fragments bigint,
    staged_bytes bigint,
    log_entries bigint,
    log_bytes bigint
)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_status IS
    'Versions, the transaction that holds downloads back, the budget and sizes. For the database''s owner and pg_monitor.';

CREATE FUNCTION cloudsync_policy_report(
    table_name text DEFAULT NULL,
    job_seconds double precision DEFAULT 1800
) RETURNS TABLE (
    table_name text,
    sampled_rows bigint,
    visible_share double precision,
    setup_ms double precision,
    us_per_check double precision,
    us_per_change double precision,
    max_window_rows bigint,
    sequential_scans text[],
    index_advice text[],
    missing_to_download text[],
    missing_to_upload text[],
    error text
)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_policy_report IS
    'What downloading each table costs the current role, the indexes and privileges that it lacks, and a window that fits the job.';

CREATE FUNCTION cloudsync_private.list_tables() RETURNS TABLE (
    table_name text,
    relation regclass,
    algorithm text,
    init_flags integer,
    key_columns text[],
    other_columns text[],
    block_columns text[],
    filter text,
    partitions regclass[],
    enabled boolean
)
    LANGUAGE c STABLE ROWS 10 AS 'MODULE_PATHNAME', 'cloudsync_list_tables';

CREATE VIEW cloudsync_tables AS
    SELECT t.*, c.relrowsecurity AS row_security
    FROM cloudsync_private.list_tables() t
    LEFT JOIN pg_catalog.pg_class c ON c.oid OPERATOR(pg_catalog.=) t.relation::pg_catalog.oid;
COMMENT ON VIEW cloudsync_tables IS 'The synced tables, and how each is synced.';
GRANT SELECT ON cloudsync_tables TO PUBLIC;

ALTER TABLE cloudsync_private.site ENABLE ROW LEVEL SECURITY;
ALTER TABLE cloudsync_private.settings ENABLE ROW LEVEL SECURITY;
ALTER TABLE cloudsync_private.tables ENABLE ROW LEVEL SECURITY;
ALTER TABLE cloudsync_private.schemas ENABLE ROW LEVEL SECURITY;
ALTER TABLE cloudsync_private.versions ENABLE ROW LEVEL SECURITY;
ALTER TABLE cloudsync_private.log ENABLE ROW LEVEL SECURITY;
ALTER TABLE cloudsync_private.fragments ENABLE ROW LEVEL SECURITY;
