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

SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.users', '');
SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.records', '');
SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.answers', '');
SELECT pg_catalog.pg_extension_config_dump('cloudsync_private.batches', '');

DO $$
DECLARE
    private pg_catalog.text;
    grantee pg_catalog.text;
BEGIN
    FOREACH private IN ARRAY ARRAY[
        'cloudsync_private.format', 'cloudsync_private.users', 'cloudsync_private.records', 'cloudsync_private.answers',
        'cloudsync_private.batches'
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

-- A function cannot gain columns, so this one is made anew, with the privileges that it had.
ALTER FUNCTION cloudsync_status RENAME TO cloudsync_status_0_3_0;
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
    tables_to_maintain text[]
)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_status IS
    'Versions, the transaction that holds downloads back, the budget and sizes. For the database''s owner and pg_monitor.';
DO $$
DECLARE
    command pg_catalog.text;
BEGIN
    FOR command IN
        SELECT 'REVOKE ALL ON FUNCTION cloudsync_status FROM PUBLIC' FROM pg_catalog.pg_proc
        WHERE oid = 'cloudsync_status_0_3_0'::pg_catalog.regproc AND proacl IS NOT NULL
        UNION ALL
        SELECT pg_catalog.format('GRANT EXECUTE ON FUNCTION cloudsync_status TO %s %s',
            COALESCE(pg_catalog.quote_ident(r.rolname), 'PUBLIC'), CASE WHEN a.is_grantable THEN 'WITH GRANT OPTION' END)
        FROM pg_catalog.pg_proc p, pg_catalog.aclexplode(p.proacl) a LEFT JOIN pg_catalog.pg_roles r ON r.oid = a.grantee
        WHERE p.oid = 'cloudsync_status_0_3_0'::pg_catalog.regproc
    LOOP
        EXECUTE command;
    END LOOP;
    DROP FUNCTION cloudsync_status_0_3_0;
EXCEPTION WHEN dependent_objects_still_exist THEN
    RAISE 'a view or a function of yours depends on cloudsync_status, which gains a column'
        USING ERRCODE = 'dependent_objects_still_exist', HINT = 'Drop it before the update, and create it again afterwards.';
END
$$;
-- Those would count as the extension's own privileges, which dumps leave out.
DELETE FROM pg_catalog.pg_init_privs
WHERE classoid = 'pg_catalog.pg_proc'::pg_catalog.regclass AND objoid = 'cloudsync_status'::pg_catalog.regproc;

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
