-- The public objects. src/api implements them.

-- Identity, versions and settings

CREATE FUNCTION cloudsync_version() RETURNS text
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_version IS
    'The library''s version.';

CREATE FUNCTION cloudsync_siteid() RETURNS bytea
    LANGUAGE c STABLE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_siteid IS
    'This database''s 16-byte site id; zeros before the first cloudsync_init.';

CREATE FUNCTION cloudsync_db_version() RETURNS bigint
    LANGUAGE c STABLE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_db_version IS
    'The settled version, at or below which nothing can still commit. Always safe as a checkpoint.';

CREATE FUNCTION cloudsync_db_version_next() RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_db_version_next() IS
    'The version that this transaction writes under. Readers stay below it until the transaction ends.';

CREATE FUNCTION cloudsync_db_version_next(merging_version bigint) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_db_version_next(bigint) IS
    'Raises the counter to at least the argument, after a restore or failover. For the database''s owner.';

CREATE FUNCTION cloudsync_set(key text, value text) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_set IS
    'Stores a setting of the database, or removes it if the value is NULL. For the database''s owner.';

CREATE FUNCTION cloudsync_get(key text) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_get IS
    'Reads a setting of the database. For the database''s owner.';

CREATE FUNCTION cloudsync_set_schema(schema text) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_set_schema IS
    'Selects the schema in which cloudsync_init looks for bare names. NULL goes back to the search path.';

CREATE FUNCTION cloudsync_schema() RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_schema IS
    'The schema selected by cloudsync_set_schema, or NULL.';

CREATE FUNCTION cloudsync_terminate() RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_terminate IS
    'Forgets this connection''s caches and its cloudsync_disable calls. Returns false.';

-- Uuids, keys and values

CREATE FUNCTION cloudsync_uuid() RETURNS uuid
    LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_uuid IS
    'A new version 7 uuid.';

CREATE FUNCTION cloudsync_uuid_text(uuid bytea, dash_format boolean DEFAULT true) RETURNS text
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_uuid_text IS
    'A 16-byte uuid, such as a site id, as text.';

CREATE FUNCTION cloudsync_uuid_blob(uuid text) RETURNS bytea
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_uuid_blob IS
    'The 16 bytes of a uuid given with or without dashes.';

CREATE FUNCTION cloudsync_pk_encode(VARIADIC pk_values "any") RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_pk_encode IS
    'A primary key as a device encodes it.';

CREATE FUNCTION cloudsync_pk_decode(encoded_pk bytea, index integer) RETURNS text
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_pk_decode IS
    'One part of an encoded key, counted from 1.';

CREATE FUNCTION cloudsync_encode_value(anyelement) RETURNS bytea
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_encode_value IS
    'A value in the form that col_value takes.';

-- Tables

CREATE FUNCTION cloudsync_init(table_name text) RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_init(text) IS
    'Starts syncing a table and records its rows. Returns the site id. For the table''s owner.';

CREATE FUNCTION cloudsync_init(table_name text, algo text) RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_init(text, text) IS
    'The same, with the algorithm cls or gos.';

CREATE FUNCTION cloudsync_init(table_name text, algo text, init_flags integer) RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_init(text, text, integer) IS
    'The same, accepting an integer key (1), NOT NULL without a default (2) or a reordered key (8).';

CREATE FUNCTION cloudsync_cleanup(table_name text) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_cleanup IS
    'Stops syncing a table and discards its history. Its rows stay.';

CREATE FUNCTION cloudsync_disable(table_name text) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_disable IS
    'Stops recording this connection''s writes to a table. They are not made up later.';

CREATE FUNCTION cloudsync_enable(table_name text) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_enable IS
    'Undoes cloudsync_disable.';

CREATE FUNCTION cloudsync_is_enabled(table_name text) RETURNS boolean
    LANGUAGE c STABLE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_is_enabled IS
    'Whether this connection records its writes to the table.';

CREATE FUNCTION cloudsync_table_schema(table_name text) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_table_schema IS
    'The schema of a synced table, or NULL.';

CREATE FUNCTION cloudsync_begin_alter(table_name text) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_begin_alter IS
    'Checks that the table is synced. Plain DDL needs no such call.';

CREATE FUNCTION cloudsync_commit_alter(table_name text) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_commit_alter IS
    'Brings the table''s sync state in line with its columns. Plain DDL needs no such call.';

CREATE FUNCTION cloudsync_set_filter(table_name text, filter_expr text) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_set_filter IS
    'Records local writes only to rows that meet a condition.';

CREATE FUNCTION cloudsync_clear_filter(table_name text) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_clear_filter IS
    'Removes the filter, and sends the rows that it kept out.';

CREATE FUNCTION cloudsync_set_table(table_name text, key text, value text) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_set_table IS
    'Stores a setting of a synced table.';

CREATE FUNCTION cloudsync_set_column(table_name text, column_name text, key text, value text) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_set_column IS
    'Stores a setting of a column: algo = block with its delimiter, class = text, or sync = off.';

CREATE FUNCTION cloudsync_set_scope(table_name text, column_name text, scope text DEFAULT NULL) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_set_scope IS
    'Files a table''s changes under the values of a column. The scope is named after the column by default.';

CREATE FUNCTION cloudsync_clear_scope(table_name text, column_name text) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_clear_scope IS
    'Undoes cloudsync_set_scope.';

CREATE FUNCTION cloudsync_track_access(table_name text, enabled boolean DEFAULT true) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_track_access IS
    'With false, devices keep the rows of a table that their users cease to see, and get all its deletes.';

CREATE FUNCTION cloudsync_set_membership(
    table_name text,
    column_name text,
    scope text,
    member text,
    columns text[] DEFAULT NULL
) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_set_membership IS
    'Says that a function of a scope''s column is true only for the values that a table lists for the user. A NULL condition undoes it.';

CREATE FUNCTION cloudsync_recheck(table_name text DEFAULT NULL, subject text DEFAULT NULL) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_recheck IS
    'Sends a table again, or all, to everybody or to one subject or role, and withdraws the other rows.';

CREATE PROCEDURE cloudsync_maintain()
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON PROCEDURE cloudsync_maintain IS
    'Files old changes under the scopes that policies have come to need, in batches and while the app writes.';

CREATE FUNCTION cloudsync_text_materialize(
    table_name text,
    col_name text,
    VARIADIC pk_values "any"
) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_text_materialize IS
    'Rebuilds one row''s block column from its blocks. An apply does this itself.';

CREATE FUNCTION cloudsync_resend(table_name text, VARIADIC key "any") RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_resend IS
    'Sends a whole row again. Returns whether it exists.';

CREATE FUNCTION cloudsync_device_schema() RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_device_schema IS
    'SQLite DDL for the synced tables, which gives a device this database''s schema hash.';

CREATE FUNCTION cloudsync_device_setup() RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_device_setup IS
    'One SQLite script that sets up a new device: tables, defaults, indexes and the calls that sync them.';

CREATE FUNCTION cloudsync_device_migration(from_hash bigint) RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_device_migration IS
    'One SQLite script that takes a device from an earlier schema to the present one, with its rows and unsent edits.';

CREATE FUNCTION cloudsync_private.list_schemas() RETURNS TABLE (
    hash bigint,
    is_current boolean,
    can_be_served boolean,
    reason text,
    devices bigint,
    last_upload bigint,
    setup_hash bigint
)
    LANGUAGE c STABLE ROWS 10 AS 'MODULE_PATHNAME', 'cloudsync_list_schemas';

CREATE VIEW cloudsync_schemas AS
    SELECT hash, is_current, can_be_served, reason, devices, pg_catalog.to_timestamp(last_upload) AS last_upload, setup_hash
    FROM cloudsync_private.list_schemas();
COMMENT ON VIEW cloudsync_schemas IS
    'Each schema hash, whether it can be served, and how many devices are on it. For the database''s owner and pg_monitor.';
GRANT SELECT ON cloudsync_schemas TO PUBLIC;

-- Download

CREATE FUNCTION cloudsync_private.changes_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'cloudsync_changes_support';

CREATE FUNCTION cloudsync_changes_select(
    min_db_version bigint DEFAULT 0,
    filter_site_id bytea DEFAULT NULL,
    until_db_version bigint DEFAULT NULL,
    max_scan_rows bigint DEFAULT NULL
) RETURNS TABLE (
    tbl text,
    pk bytea,
    col_name text,
    col_value bytea,
    col_version bigint,
    db_version bigint,
    site_id bytea,
    cl bigint,
    seq bigint
)
    LANGUAGE c STABLE SUPPORT cloudsync_private.changes_support AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_changes_select IS
    'The visible changes above a version, in order. Refuses a range of more than max_scan_rows changes.';

CREATE FUNCTION cloudsync_payload_chunks(
    since_db_version bigint DEFAULT NULL,
    filter_site_id bytea DEFAULT NULL,
    until_db_version bigint DEFAULT NULL,
    exclude_filter_site_id boolean DEFAULT false,
    resume_db_version bigint DEFAULT NULL,
    resume_seq bigint DEFAULT NULL,
    resume_frag_offset bigint DEFAULT NULL,
    max_window_bytes bigint DEFAULT NULL,
    resume_window_bytes bigint DEFAULT NULL,
    max_window_rows bigint DEFAULT NULL,
    resume_window_rows bigint DEFAULT NULL,
    max_window_ms bigint DEFAULT NULL,
    max_chunks bigint DEFAULT NULL,
    compression text DEFAULT 'lz4',
    schema_hash bigint DEFAULT NULL,
    previous_as_of bigint DEFAULT NULL
) RETURNS TABLE (
    payload bytea,
    chunk_index bigint,
    payload_size bigint,
    rows bigint,
    db_version_min bigint,
    db_version_max bigint,
    watermark_db_version bigint,
    next_db_version bigint,
    next_seq bigint,
    next_frag_offset bigint,
    is_final boolean,
    window_capped boolean,
    window_bytes bigint,
    window_rows bigint,
    stop_reason text,
    as_of_db_version bigint,
    remaining_rows bigint
)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_payload_chunks IS
    'A window of visible changes as payload chunks, scanning at most max_window_rows changes.';

CREATE FUNCTION cloudsync_window_end(since_db_version bigint, max_rows bigint) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_window_end IS
    'The version at which a window with that scan budget would end. Reads no user table.';

CREATE FUNCTION cloudsync_wait(since_db_version bigint, timeout_ms bigint) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_wait IS
    'The settled version, as soon as it is above the given one, or else at the time-out.';

CREATE FUNCTION cloudsync_payload_blob_checked(
    since_db_version bigint,
    since_seq bigint,
    filter_site_id bytea,
    exclude_filter_site_id boolean,
    max_estimated_payload_size bigint,
    schema_hash bigint DEFAULT NULL
) RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_payload_blob_checked IS
    'One payload of the visible changes after a position, or NULL. Refuses one that would be too large.';

CREATE FUNCTION cloudsync_payload_encode_transfn(
    internal, text, bytea, text, bytea, bigint, bigint, bytea, bigint, bigint
) RETURNS internal
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_payload_encode_transfn IS 'Serves cloudsync_payload_encode.';

CREATE FUNCTION cloudsync_payload_encode_finalfn(internal) RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_payload_encode_finalfn IS
    'Serves cloudsync_payload_encode.';

CREATE AGGREGATE cloudsync_payload_encode(
    text, bytea, text, bytea, bigint, bigint, bytea, bigint, bigint
) (
    SFUNC = cloudsync_payload_encode_transfn,
    STYPE = internal,
    FINALFUNC = cloudsync_payload_encode_finalfn
);
COMMENT ON AGGREGATE cloudsync_payload_encode(
    text, bytea, text, bytea, bigint, bigint, bytea, bigint, bigint
) IS 'Packs rows of cloudsync_changes into one payload; NULL for none.';

CREATE VIEW cloudsync_changes AS SELECT * FROM cloudsync_changes_select();
COMMENT ON VIEW cloudsync_changes IS
    'Every change that the current role may see. INSERT merges one change.';
GRANT SELECT, INSERT ON cloudsync_changes TO PUBLIC;

-- Upload

CREATE FUNCTION cloudsync_payload_apply(payload bytea) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_payload_apply IS
    'Merges a payload with the caller''s rights, all or nothing. Returns its number of changes.';

CREATE FUNCTION cloudsync_payload_decode(payload bytea) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'cloudsync_payload_apply';
COMMENT ON FUNCTION cloudsync_payload_decode IS
    'Another name for cloudsync_payload_apply.';

CREATE FUNCTION cloudsync_changes_insert() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_changes_insert IS
    'Serves INSERT on cloudsync_changes.';

CREATE TRIGGER cloudsync_changes_insert INSTEAD OF INSERT ON cloudsync_changes
    FOR EACH ROW EXECUTE FUNCTION cloudsync_changes_insert();

CREATE FUNCTION cloudsync_private.list_refusals() RETURNS TABLE (
    made bigint,
    site_id bytea,
    role_name text,
    subject text,
    tbl text,
    pk bytea,
    sqlstate text,
    message text,
    payload bytea
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cloudsync_list_refusals';

CREATE VIEW cloudsync_refusals AS
    SELECT pg_catalog.to_timestamp(made) AS refused_at,
        site_id, role_name, subject, tbl, pk, sqlstate, message, payload
    FROM cloudsync_private.list_refusals();
COMMENT ON VIEW cloudsync_refusals IS
    'The changes that were refused, by device and key. For the database''s owner.';
GRANT SELECT ON cloudsync_refusals TO PUBLIC;

-- Diagnostics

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
    log_bytes bigint,
    replicated_by text[],
    devices bigint,
    refusals bigint,
    waiting_rows bigint,
    refused_bytes bigint,
    tables_to_maintain text[],
    went_back_at timestamptz
)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_status IS
    'Versions, the transaction that holds downloads back, the budget and sizes. For the database''s owner and pg_monitor.';

CREATE FUNCTION cloudsync_private.list_devices() RETURNS TABLE (
    site_id bytea,
    role_name text,
    subject text,
    schema_hash bigint,
    script integer,
    release text,
    last_contact timestamptz,
    refusals bigint,
    is_replaying boolean,
    is_healing boolean
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cloudsync_list_devices';

CREATE VIEW cloudsync_devices AS SELECT * FROM cloudsync_private.list_devices();
COMMENT ON VIEW cloudsync_devices IS
    'Each device with its user, its software and what is under way for it. For the database''s owner and pg_monitor.';
GRANT SELECT ON cloudsync_devices TO PUBLIC;

CREATE FUNCTION cloudsync_prune(older_than interval, max_rows bigint DEFAULT 100000) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_prune IS
    'Removes old tombstones, images, refusals and silent devices, and returns how many. For the database''s owner.';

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
    error text,
    confined boolean,
    scope_values bigint,
    scope_advice text,
    undeclared_tables text[]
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
    enabled boolean,
    scopes_as_json text,
    tracked boolean
)
    LANGUAGE c STABLE ROWS 10 AS 'MODULE_PATHNAME', 'cloudsync_list_tables';

CREATE FUNCTION cloudsync_private.list_memberships() RETURNS TABLE (
    relation regclass,
    column_name text,
    scope text,
    columns text[],
    policy text
)
    LANGUAGE c STABLE ROWS 10 AS 'MODULE_PATHNAME', 'cloudsync_list_memberships';

CREATE VIEW cloudsync_memberships AS SELECT * FROM cloudsync_private.list_memberships();
COMMENT ON VIEW cloudsync_memberships IS 'The declared memberships, each with the policy that holds its condition.';
GRANT SELECT ON cloudsync_memberships TO PUBLIC;

CREATE VIEW cloudsync_tables AS
    SELECT t.table_name, t.relation, t.algorithm, t.init_flags, t.key_columns, t.other_columns, t.block_columns, t.filter,
        t.partitions, t.enabled, c.relrowsecurity AS row_security, t.scopes_as_json::pg_catalog.jsonb AS scopes, t.tracked
    FROM cloudsync_private.list_tables() t
    LEFT JOIN pg_catalog.pg_class c ON c.oid OPERATOR(pg_catalog.=) t.relation::pg_catalog.oid;
COMMENT ON VIEW cloudsync_tables IS 'The synced tables, and how each is synced.';
GRANT SELECT ON cloudsync_tables TO PUBLIC;

-- Taking over from sqlite-sync's extension

CREATE FUNCTION cloudsync_adopt() RETURNS TABLE (
    table_name text,
    adopted boolean,
    changes bigint,
    renumbered bigint,
    skipped bigint,
    keys_merged bigint,
    rows_missing bigint,
    rows_recorded bigint
)
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_adopt IS
    'Imports the history that sqlite-sync''s extension left, and reports on each table.';

CREATE FUNCTION cloudsync_adopt_finish() RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_adopt_finish IS
    'Drops the tables, functions and event trigger that sqlite-sync''s extension left.';

-- Capture

CREATE FUNCTION cloudsync_capture() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_capture IS
    'Records writes to a synced table. cloudsync_init attaches it.';

CREATE FUNCTION cloudsync_private.before_drop() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'cloudsync_before_drop';
CREATE EVENT TRIGGER cloudsync_before_drop ON ddl_command_start WHEN TAG IN ('DROP TABLE')
    EXECUTE FUNCTION cloudsync_private.before_drop();
COMMENT ON EVENT TRIGGER cloudsync_before_drop IS 'Notes what a synced table holds, for a copy that may take its place.';
ALTER EVENT TRIGGER cloudsync_before_drop ENABLE ALWAYS;

CREATE FUNCTION cloudsync_private.after_drop() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'cloudsync_after_drop';
CREATE FUNCTION cloudsync_private.after_ddl() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'cloudsync_after_ddl';

CREATE EVENT TRIGGER cloudsync_after_drop ON sql_drop
    EXECUTE FUNCTION cloudsync_private.after_drop();
COMMENT ON EVENT TRIGGER cloudsync_after_drop IS 'Follows drops of synced tables and columns.';
ALTER EVENT TRIGGER cloudsync_after_drop ENABLE ALWAYS;

CREATE EVENT TRIGGER cloudsync_after_ddl ON ddl_command_end
    EXECUTE FUNCTION cloudsync_private.after_ddl();
COMMENT ON EVENT TRIGGER cloudsync_after_ddl IS 'Follows changes to synced tables.';
ALTER EVENT TRIGGER cloudsync_after_ddl ENABLE ALWAYS;
