\echo Use "ALTER EXTENSION cloudsync UPDATE" to load this file. \quit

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

-- A function's result cannot gain columns. If a user's view depends on the old one, it stays under
-- another name, as an object of the database's own so that dumps have it.
DO $$
DECLARE
    name pg_catalog.text;
BEGIN
    FOREACH name IN ARRAY ARRAY['cloudsync_status'] LOOP
        BEGIN
            EXECUTE pg_catalog.format('DROP FUNCTION %I', name);
        EXCEPTION WHEN dependent_objects_still_exist THEN
            EXECUTE pg_catalog.format('ALTER EXTENSION cloudsync DROP FUNCTION %I', name);
            EXECUTE pg_catalog.format('ALTER FUNCTION %1$I RENAME TO %1$s_0_2_0', name);
        END;
    END LOOP;
END
$$;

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
    replicated_by text[]
)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION cloudsync_status IS
    'Versions, the transaction that holds downloads back, the budget and sizes. For the database''s owner and pg_monitor.';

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

COMMENT ON FUNCTION cloudsync_set_column IS
    'Stores a setting of a column: algo = block with its delimiter, class = text, or sync = off.';
