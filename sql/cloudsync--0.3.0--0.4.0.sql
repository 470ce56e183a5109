\echo Use "ALTER EXTENSION cloudsync UPDATE" to load this file. \quit

SET LOCAL default_table_access_method = heap;

-- The number of the format that these tables have. It describes the installed tables, so dumps leave it out.
CREATE TABLE cloudsync_private.format (
    number integer PRIMARY KEY
);
CREATE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON cloudsync_private.format
    EXECUTE FUNCTION cloudsync_private.announce();

ALTER TABLE cloudsync_private.schemas ADD own_hash bigint, ADD adds_notices boolean;

ALTER TABLE cloudsync_private.devices ADD profile text, ADD oldest_waiting bigint DEFAULT 0;

ALTER TABLE cloudsync_private.refusals ADD is_overwritten boolean NOT NULL DEFAULT false;
CREATE UNIQUE INDEX refusals_awaiting ON cloudsync_private.refusals (awaits, id) WHERE awaits IS NOT NULL;

-- What all devices of one role and subject have made the server store.
CREATE TABLE cloudsync_private.users (
    id bytea PRIMARY KEY,
    refusals bigint NOT NULL,
    refused_bytes bigint NOT NULL,
    unknown_delete_bytes bigint NOT NULL,
    unknown_deletes_day bigint NOT NULL
);

-- What the policies have answered for each device. Its id stands for a site id with a subject or a role.
CREATE TABLE cloudsync_private.records (
    id bytea PRIMARY KEY,
    device bytea NOT NULL,
    last_contact bigint NOT NULL,
    state text NOT NULL -- JSON
);

-- One row for each record, question and arguments for which the question was true.
CREATE TABLE cloudsync_private.answers (
    id bytea PRIMARY KEY,
    batch bigint NOT NULL, -- whose replay brings its rows, or zero
    has_passed boolean NOT NULL, -- whether a row with these arguments has passed the whole branch
    long_arguments bytea -- if they do not fit the id
);

-- The differences that one replay makes up for.
CREATE TABLE cloudsync_private.batches (
    id bytea PRIMARY KEY,
    version bigint, -- of the replay's last entry so far
    differences text NOT NULL -- JSON
);

-- Each start of the server begins an epoch. Every writer that finds no committed row of it adds its own.
CREATE TABLE cloudsync_private.epochs (
    number bigint NOT NULL, -- at least the newest version when it began
    writer bigint NOT NULL, -- its transaction's id, negated if went_back
    run bigint NOT NULL, -- tells this start of this database from any other
    intact bigint NOT NULL, -- no version up to this one was lost by that start
    began bigint NOT NULL,
    went_back boolean NOT NULL, -- whether a device has shown that something was lost
    PRIMARY KEY (number, writer)
);

-- The version of the last upload that has brought back a lost write. Concurrent ones each leave a row.
CREATE TABLE cloudsync_private.healed (
    version bigint PRIMARY KEY
);

-- When versions were taken: to the second for recent ones, and ever more coarsely for older ones.
CREATE TABLE cloudsync_private.times (
    version bigint PRIMARY KEY,
    earlier_before bigint NOT NULL, -- the lower versions were taken before this time
    second bigint NOT NULL -- this version was taken in it, and so were the later ones if no row follows
);

-- What cloudsync_prune has removed. The row with id 0 is about the whole log, and each other about one table.
CREATE TABLE cloudsync_private.pruned (
    id integer PRIMARY KEY,
    cl_floor bigint NOT NULL, -- the highest causal length of a removed tombstone
    version bigint NOT NULL, -- the highest of a removed entry
    scanned bigint NOT NULL, -- nothing is left to remove up to this version
    before bigint NOT NULL -- what was removed is older than this time
);

SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.users', '');
SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.records', '');
SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.answers', '');
SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.batches', '');
SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.epochs', '');
SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.healed', '');
SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.times', '');
SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.pruned', '');

DO $$
DECLARE
    private pg_catalog.text;
    grantee pg_catalog.text;
BEGIN
    FOREACH private IN ARRAY ARRAY[
        'cloudsync_private.format', 'cloudsync_private.users', 'cloudsync_private.records', 'cloudsync_private.answers',
        'cloudsync_private.batches', 'cloudsync_private.epochs', 'cloudsync_private.healed',
        'cloudsync_private.times', 'cloudsync_private.pruned'
    ] LOOP
        EXECUTE pg_catalog.format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', private);
        EXECUTE pg_catalog.format(
            'CREATE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON %s '
            'FOR EACH ROW EXECUTE FUNCTION cloudsync_private.discard_replicated()', private);
        EXECUTE pg_catalog.format('ALTER TABLE %s ENABLE REPLICA TRIGGER discard_replicated', private);
        -- Take back whatever ALTER DEFAULT PRIVILEGES has just granted.
        FOR grantee IN
            SELECT DISTINCT COALESCE(pg_catalog.quote_ident(r.rolname), 'PUBLIC')
            FROM pg_catalog.pg_default_acl d, pg_catalog.aclexplode(d.defaclacl) a
            LEFT JOIN pg_catalog.pg_roles r ON r.oid OPERATOR(pg_catalog.=) a.grantee
            WHERE r.rolname IS NULL OR r.rolname OPERATOR(pg_catalog.<>) CURRENT_USER
        LOOP
            EXECUTE pg_catalog.format('REVOKE ALL ON %s FROM %s', private, grantee);
        END LOOP;
    END LOOP;
END
$$;

-- The update to 0.3.0 has kept these for any view that depended on one.
DROP FUNCTION IF EXISTS cloudsync_status_0_2_0, cloudsync_policy_report_0_2_0, cloudsync_payload_chunks_0_2_0,
    cloudsync_payload_blob_checked_0_2_0;

-- The view is replaced in place, since users' views may depend on it.
ALTER FUNCTION cloudsync_private.list_tables RENAME TO list_tables_before_update;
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
CREATE OR REPLACE VIEW cloudsync_tables AS
    SELECT t.table_name, t.relation, t.algorithm, t.init_flags, t.key_columns, t.other_columns, t.block_columns, t.filter,
        t.partitions, t.enabled, c.relrowsecurity AS row_security, t.scopes_as_json::pg_catalog.jsonb AS scopes, t.tracked
    FROM cloudsync_private.list_tables() t
    LEFT JOIN pg_catalog.pg_class c ON c.oid OPERATOR(pg_catalog.=) t.relation::pg_catalog.oid;
DROP FUNCTION IF EXISTS cloudsync_private.list_tables_before_update, cloudsync_private.list_scopes;

ALTER FUNCTION cloudsync_private.list_schemas RENAME TO list_schemas_before_update;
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
CREATE OR REPLACE VIEW cloudsync_schemas AS
    SELECT hash, is_current, can_be_served, reason, devices, pg_catalog.to_timestamp(last_upload) AS last_upload, setup_hash
    FROM cloudsync_private.list_schemas();
DROP FUNCTION cloudsync_private.list_schemas_before_update;

CREATE FUNCTION cloudsync_private.before_drop() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'cloudsync_before_drop';
CREATE EVENT TRIGGER cloudsync_before_drop ON ddl_command_start WHEN TAG IN ('DROP TABLE')
    EXECUTE FUNCTION cloudsync_private.before_drop();
COMMENT ON EVENT TRIGGER cloudsync_before_drop IS 'Notes what a synced table holds, for a copy that may take its place.';
ALTER EVENT TRIGGER cloudsync_before_drop ENABLE ALWAYS;

ALTER TABLE cloudsync_private.memberships ADD bounds_sweeps boolean;

-- Writes to memberships are no longer recorded.
DO $$
DECLARE
    command pg_catalog.text;
BEGIN
    FOR command IN
        SELECT pg_catalog.format('DROP TRIGGER %I ON %s', tgname, tgrelid::pg_catalog.regclass) FROM pg_catalog.pg_trigger
        WHERE tgname IN ('cloudsync_membership', 'cloudsync_membership_truncate') AND tgfoid = 'cloudsync_capture'::pg_catalog.regproc
    LOOP
        EXECUTE command;
    END LOOP;
END
$$;

CREATE PROCEDURE cloudsync_maintain()
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON PROCEDURE cloudsync_maintain IS
    'Files old changes under the scopes that policies have come to need, in batches and while the app writes.';

COMMENT ON FUNCTION cloudsync_track_access IS
    'With false, devices keep the rows of a table that their users cease to see, and get all its deletes.';
COMMENT ON FUNCTION cloudsync_set_membership IS
    'Says that a function of a scope''s column is true only for the values that a table lists for the user. A NULL condition undoes it.';
COMMENT ON FUNCTION cloudsync_recheck IS
    'Sends a table again, or all, to everybody or to one subject or role, and withdraws the other rows.';
COMMENT ON FUNCTION cloudsync_resend IS
    'Sends a whole row again. Returns whether it exists.';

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

-- A function cannot gain columns, so these are made anew, with the privileges that they had.
ALTER FUNCTION cloudsync_status RENAME TO cloudsync_status_0_3_0;
ALTER FUNCTION cloudsync_payload_chunks RENAME TO cloudsync_payload_chunks_0_3_0;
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
DO $$
DECLARE
    name pg_catalog.text;
    old pg_catalog.regproc;
    command pg_catalog.text;
BEGIN
    FOREACH name IN ARRAY ARRAY['cloudsync_status', 'cloudsync_payload_chunks'] LOOP
        old = name || '_0_3_0';
        FOR command IN
            SELECT pg_catalog.format('REVOKE ALL ON FUNCTION %I FROM PUBLIC', name) FROM pg_catalog.pg_proc
            WHERE oid = old AND proacl IS NOT NULL
            UNION ALL
            SELECT pg_catalog.format('GRANT EXECUTE ON FUNCTION %I TO %s %s', name,
                COALESCE(pg_catalog.quote_ident(r.rolname), 'PUBLIC'), CASE WHEN a.is_grantable THEN 'WITH GRANT OPTION' END)
            FROM pg_catalog.pg_proc p, pg_catalog.aclexplode(p.proacl) a LEFT JOIN pg_catalog.pg_roles r ON r.oid = a.grantee
            WHERE p.oid = old
        LOOP
            EXECUTE command;
        END LOOP;
        EXECUTE pg_catalog.format('DROP FUNCTION %s', old);
        -- Those would count as the extension's own privileges, which dumps leave out.
        DELETE FROM pg_catalog.pg_init_privs
        WHERE classoid = 'pg_catalog.pg_proc'::pg_catalog.regclass AND objoid = name::pg_catalog.regproc;
    END LOOP;
EXCEPTION WHEN dependent_objects_still_exist THEN
    RAISE 'a view or a function of yours depends on %, which gains a column', name
        USING ERRCODE = 'dependent_objects_still_exist', HINT = 'Drop it before the update, and create it again afterwards.';
END
$$;

-- New devices keep all digits of a numeric that can have more than 15.
UPDATE cloudsync_private.tables t SET definition = pg_catalog.jsonb_set(t.definition::pg_catalog.jsonb, '{columns}', (
    SELECT pg_catalog.jsonb_agg(CASE WHEN EXISTS (
        SELECT FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type y ON y.oid = a.atttypid
        WHERE a.attrelid = t.relation AND a.attname = c.it ->> 'name' AND c.it ->> 'class' = 'numeric'
            AND (GREATEST(a.atttypmod, y.typtypmod) - 4) >> 16 NOT BETWEEN 1 AND 15
    ) THEN c.it || '{"wide_since": 0}' ELSE c.it END ORDER BY c.n)
    FROM pg_catalog.jsonb_array_elements(t.definition::pg_catalog.jsonb -> 'columns') WITH ORDINALITY c (it, n)
))::pg_catalog.text WHERE t.relation IS NOT NULL;

INSERT INTO cloudsync_private.format VALUES (4);
