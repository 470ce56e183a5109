\echo Use "ALTER EXTENSION cloudsync UPDATE" to load this file. \quit

-- This reads the log and builds its indexes by position anew, but does not rewrite it.
ALTER TABLE cloudsync_private.log
    ADD scope_1 bigint,
    ADD scope_2 bigint,
    ADD scope_3 bigint,
    ADD scope_4 bigint,
    DROP CONSTRAINT log_pkey;
ALTER TABLE cloudsync_private.log REPLICA IDENTITY USING INDEX log_key_slot_key;

-- An entry is in one of these two, so that a table without scopes pays for no more than one.
CREATE UNIQUE INDEX log_unfiled ON cloudsync_private.log (last_position) WHERE scope_1 IS NULL;
CREATE UNIQUE INDEX log_filed ON cloudsync_private.log (last_position) WHERE scope_1 IS NOT NULL;

CREATE UNIQUE INDEX log_scope_1 ON cloudsync_private.log (scope_1, last_position) WHERE scope_1 IS NOT NULL;
CREATE UNIQUE INDEX log_scope_2 ON cloudsync_private.log (scope_2, last_position) WHERE scope_2 IS NOT NULL;
CREATE UNIQUE INDEX log_scope_3 ON cloudsync_private.log (scope_3, last_position) WHERE scope_3 IS NOT NULL;
CREATE UNIQUE INDEX log_scope_4 ON cloudsync_private.log (scope_4, last_position) WHERE scope_4 IS NOT NULL;

ALTER TABLE cloudsync_private.schemas ADD is_described boolean;

SET LOCAL default_table_access_method = heap;

-- A device is a site id together with a role and the subject of its JWT.
CREATE TABLE cloudsync_private.devices (
    id bytea PRIMARY KEY,
    role_name text NOT NULL,
    subject text,
    mark bigint NOT NULL,
    refused_deletes bigint,
    last_upload bigint NOT NULL,
    schema_hash bigint NOT NULL
);

-- One row for each device and key whose changes were refused, or wait for the rest of their row.
CREATE TABLE cloudsync_private.refusals (
    id bytea PRIMARY KEY,
    made bigint NOT NULL,
    size bigint NOT NULL,
    awaits bytea,
    sqlstate text,
    message text,
    through bigint NOT NULL,
    log_key bytea NOT NULL,
    sent_key bytea NOT NULL,
    changes bytea,
    UNIQUE (made, id)
);

-- A table whose rows open a scope's values to users. Its policy cloudsync_membership_<id> has the rest.
CREATE TABLE cloudsync_private.memberships (
    id integer PRIMARY KEY,
    relation regclass NOT NULL,
    scope text NOT NULL,
    watches_all_columns boolean NOT NULL
);

CREATE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON cloudsync_private.memberships
    EXECUTE FUNCTION cloudsync_private.announce();

SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.devices', '');
SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.refusals', '');
SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.memberships', '');
ALTER TABLE cloudsync_private.devices ENABLE ROW LEVEL SECURITY;
ALTER TABLE cloudsync_private.refusals ENABLE ROW LEVEL SECURITY;
ALTER TABLE cloudsync_private.memberships ENABLE ROW LEVEL SECURITY;

DO $$
DECLARE
    grantee pg_catalog.text;
BEGIN
    -- Take back whatever ALTER DEFAULT PRIVILEGES has just granted.
    FOR grantee IN
        SELECT DISTINCT COALESCE(pg_catalog.quote_ident(r.rolname), 'PUBLIC')
        FROM pg_catalog.pg_default_acl d, pg_catalog.aclexplode(d.defaclacl) a
        LEFT JOIN pg_catalog.pg_roles r ON r.oid OPERATOR(pg_catalog.=) a.grantee
        WHERE r.rolname IS NULL OR r.rolname OPERATOR(pg_catalog.<>) CURRENT_USER
    LOOP
        EXECUTE pg_catalog.format(
            'REVOKE ALL ON cloudsync_private.devices, cloudsync_private.refusals, cloudsync_private.memberships FROM %s',
            grantee);
    END LOOP;
END
$$;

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

-- A subscription to another database's private tables must not mix that history into this one's.
CREATE FUNCTION cloudsync_private.discard_replicated() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'cloudsync_discard_replicated';

DO $$
DECLARE
    private pg_catalog.regclass;
BEGIN
    FOR private IN
        SELECT pg_catalog.unnest(extconfig) FROM pg_catalog.pg_extension
        WHERE extname OPERATOR(pg_catalog.=) 'cloudsync'
    LOOP
        EXECUTE pg_catalog.format(
            'CREATE OR REPLACE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON %s '
            'FOR EACH ROW EXECUTE FUNCTION cloudsync_private.discard_replicated()', private);
        EXECUTE pg_catalog.format('ALTER TABLE %s ENABLE REPLICA TRIGGER discard_replicated', private);
    END LOOP;
END
$$;

-- A function cannot gain arguments or columns, so these are made anew. Until then, a setting of this
-- transaction holds the statements that give them their privileges back.
SELECT pg_catalog.set_config('cloudsync_update.privileges', COALESCE(pg_catalog.string_agg(
    pg_catalog.format('REVOKE ALL ON FUNCTION %I FROM PUBLIC; %s', p.proname, (
        SELECT pg_catalog.string_agg(pg_catalog.format('GRANT EXECUTE ON FUNCTION %I TO %s %s;', p.proname,
            COALESCE(pg_catalog.quote_ident(r.rolname), 'PUBLIC'), CASE WHEN a.is_grantable THEN 'WITH GRANT OPTION' END), ' ')
        FROM pg_catalog.aclexplode(p.proacl) a
        LEFT JOIN pg_catalog.pg_roles r ON r.oid OPERATOR(pg_catalog.=) a.grantee
    )), ' '), ''), true)
FROM pg_catalog.pg_proc p
WHERE p.proacl IS NOT NULL AND p.oid OPERATOR(pg_catalog.=) ANY (
    '{cloudsync_status, cloudsync_policy_report, cloudsync_payload_chunks, cloudsync_payload_blob_checked}'::pg_catalog.regproc[]::pg_catalog.oid[]);
DROP FUNCTION cloudsync_status, cloudsync_policy_report, cloudsync_payload_chunks, cloudsync_payload_blob_checked;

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
    schema_hash bigint DEFAULT NULL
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
    stop_reason text
)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_payload_chunks IS
    'A window of visible changes as payload chunks, scanning at most max_window_rows changes.';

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
    refused_bytes bigint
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
    error text,
    confined boolean,
    scope_values bigint,
    scope_advice text,
    undeclared_tables text[]
)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_policy_report IS
    'What downloading each table costs the current role, the indexes and privileges that it lacks, and a window that fits the job.';

DO $$ BEGIN EXECUTE pg_catalog.current_setting('cloudsync_update.privileges'); END $$;
-- Those would count as the extension's own privileges, which dumps leave out.
DELETE FROM pg_catalog.pg_init_privs
WHERE classoid OPERATOR(pg_catalog.=) 'pg_catalog.pg_proc'::pg_catalog.regclass::pg_catalog.oid AND objoid OPERATOR(pg_catalog.=) ANY (
    '{cloudsync_status, cloudsync_policy_report, cloudsync_payload_chunks, cloudsync_payload_blob_checked}'::pg_catalog.regproc[]::pg_catalog.oid[]);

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
    'Has devices hold exactly the rows of a table that their users may SELECT, and keeps its deletes private.';

CREATE FUNCTION cloudsync_set_membership(
    table_name text,
    column_name text,
    scope text,
    member text,
    columns text[] DEFAULT NULL
) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_set_membership IS
    'Declares that a row opens the scope value in that column to whoever satisfies the condition. A NULL condition undoes it.';

CREATE FUNCTION cloudsync_recheck(table_name text DEFAULT NULL, subject text DEFAULT NULL) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_recheck IS
    'Withdraws and replays a tracked table, or all, for everybody or for one subject or role.';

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

-- The event trigger warns of publications that come later.
DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_catalog.pg_publication WHERE puballtables) THEN
        RAISE WARNING 'a publication FOR ALL TABLES takes in the tables of schema cloudsync_private'
            USING HINT = 'Publish your own tables or schemas by name.';
    END IF;
END
$$;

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
    last_upload bigint
)
    LANGUAGE c STABLE ROWS 10 AS 'MODULE_PATHNAME', 'cloudsync_list_schemas';

CREATE VIEW cloudsync_schemas AS
    SELECT hash, is_current, can_be_served, reason, devices, pg_catalog.to_timestamp(last_upload) AS last_upload
    FROM cloudsync_private.list_schemas();
COMMENT ON VIEW cloudsync_schemas IS
    'Each schema hash, whether it can be served, and how many devices are on it. For the database''s owner and pg_monitor.';
GRANT SELECT ON cloudsync_schemas TO PUBLIC;

CREATE FUNCTION cloudsync_wait(since_db_version bigint, timeout_ms bigint) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_wait IS
    'The settled version, as soon as it is above the given one, or else at the time-out.';

COMMENT ON FUNCTION cloudsync_set_column IS
    'Stores a setting of a column: algo = block with its delimiter, class = text, or sync = off.';
