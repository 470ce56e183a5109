-- The extension's own tables. No role needs access to them: the library reads and writes them
-- through the heap access method. src/store/rows.rs describes each to it.

CREATE SCHEMA cloudsync_private;
COMMENT ON SCHEMA cloudsync_private IS 'Sync metadata. Only the cloudsync extension may change it.';

SET LOCAL default_table_access_method = heap;

-- The number of the format that these tables have. It describes the installed tables, so dumps leave it out.
CREATE TABLE cloudsync_private.format (
    number integer PRIMARY KEY
);
INSERT INTO cloudsync_private.format VALUES (4);

CREATE TABLE cloudsync_private.site (
    id bytea PRIMARY KEY
);

CREATE TABLE cloudsync_private.settings (
    key text COLLATE "C" PRIMARY KEY,
    value text NOT NULL
);

-- One row holds all that is known of a table, so a parallel restore never shows half of it.
-- The definition is JSON. Its columns have ids of ours, since attribute numbers do not survive a dump.
CREATE TABLE cloudsync_private.tables (
    id integer PRIMARY KEY,
    relation regclass, -- NULL once the table is no longer synced
    partitions regclass[] NOT NULL,
    definition text NOT NULL
);

-- Every schema hash, with the last generation that had it. src/catalog/old_schemas.rs tells what that had.
CREATE TABLE cloudsync_private.schemas (
    hash bigint PRIMARY KEY,
    generation bigint NOT NULL,
    is_described boolean, -- whether the definitions can tell its tables and columns
    own_hash bigint, -- for a hash of the set-up script's, the database's own hash of the same schema
    adds_notices boolean
);

-- Recent versions, each with the lower ones that were then in flight.
CREATE TABLE cloudsync_private.versions (
    version bigint PRIMARY KEY,
    pruned_below bigint NOT NULL,
    in_flight bytea NOT NULL
);

-- One entry for each write, row and author, of all tables. Writers find entries by key, and downloads by position.
CREATE TABLE cloudsync_private.log (
    last_position bigint NOT NULL, -- db_version << 30 | seq of the last change that it has held
    slot integer NOT NULL, -- its number among the row's entries
    key bytea NOT NULL, -- the table's id, then the canonical key, or a zero byte and its SHA-256 if it is over 256 bytes
    clocks bytea NOT NULL, -- as crates/crdt/src/entry.rs describes
    -- Each block's text, apart so that a scan need not detoast it. A tombstone can have digests of its row
    -- here, by which its own transaction recognises the row if it comes back.
    texts bytea,
    -- The row's buckets: for each scope, the table's id above 36 bits of the value's hash. All of a row's entries
    -- have the same. They are NULL in a table without scopes and in a tombstone without a full image. Such an
    -- entry goes to every reader, which is always safe.
    scope_1 bigint,
    scope_2 bigint,
    scope_3 bigint,
    scope_4 bigint,
    UNIQUE (key, slot)
);
ALTER TABLE cloudsync_private.log REPLICA IDENTITY USING INDEX log_key_slot_key;

-- An entry is in one of these two, so that a table without scopes pays for no more than one, and a reader
-- finds the entries that are for everybody without passing other people's.
CREATE UNIQUE INDEX log_unfiled ON cloudsync_private.log (last_position) WHERE scope_1 IS NULL;
CREATE UNIQUE INDEX log_filed ON cloudsync_private.log (last_position) WHERE scope_1 IS NOT NULL;

CREATE UNIQUE INDEX log_scope_1 ON cloudsync_private.log (scope_1, last_position) WHERE scope_1 IS NOT NULL;
CREATE UNIQUE INDEX log_scope_2 ON cloudsync_private.log (scope_2, last_position) WHERE scope_2 IS NOT NULL;
CREATE UNIQUE INDEX log_scope_3 ON cloudsync_private.log (scope_3, last_position) WHERE scope_3 IS NOT NULL;
CREATE UNIQUE INDEX log_scope_4 ON cloudsync_private.log (scope_4, last_position) WHERE scope_4 IS NOT NULL;

-- The pieces of large values that have yet to come whole.
CREATE TABLE cloudsync_private.fragments (
    value_id bytea NOT NULL,
    uploader text COLLATE "C" NOT NULL,
    part integer NOT NULL,
    parts integer NOT NULL,
    size bigint NOT NULL,
    received bigint NOT NULL,
    piece bytea NOT NULL,
    PRIMARY KEY (value_id, uploader, part)
);

-- A device is a site id together with a role and the subject of its JWT.
CREATE TABLE cloudsync_private.devices (
    id bytea PRIMARY KEY,
    role_name text NOT NULL,
    subject text,
    mark bigint NOT NULL, -- its acknowledged position: the highest of its own that it has uploaded
    refused_deletes bigint,
    last_upload bigint NOT NULL,
    schema_hash bigint NOT NULL,
    profile text, -- what it can do, as JSON
    oldest_waiting bigint DEFAULT 0 -- none of its rows has waited for longer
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
    is_overwritten boolean NOT NULL DEFAULT false,
    UNIQUE (made, id)
);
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

-- The differences that one replay makes up for. A device that is over 256 of them behind has its tables rechecked.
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

-- A table that lists a scope's values for each user. Its policy cloudsync_membership_<id> has the rest.
CREATE TABLE cloudsync_private.memberships (
    id integer PRIMARY KEY,
    relation regclass NOT NULL,
    scope text NOT NULL,
    watches_all_columns boolean NOT NULL,
    bounds_sweeps boolean -- NULL for one that release 0.3.0 has declared, with another meaning
);

CREATE FUNCTION cloudsync_private.announce() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'cloudsync_announce';

DO $$
DECLARE
    private pg_catalog.regclass;
    grantee pg_catalog.text;
BEGIN
    FOR private IN
        SELECT c.oid FROM pg_catalog.pg_class c
        WHERE c.relnamespace OPERATOR(pg_catalog.=) 'cloudsync_private'::pg_catalog.regnamespace::pg_catalog.oid
            AND c.relkind OPERATOR(pg_catalog.=) 'r'
    LOOP
        IF private::pg_catalog.oid OPERATOR(pg_catalog.<>) 'cloudsync_private.format'::pg_catalog.regclass::pg_catalog.oid THEN
            PERFORM pg_catalog.pg_extension_config_dump(private, '');
        END IF;
        -- With no policy, this keeps out pg_read_all_data and pg_write_all_data.
        EXECUTE pg_catalog.format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', private);
    END LOOP;

    -- Take back whatever ALTER DEFAULT PRIVILEGES has just granted.
    FOR grantee IN
        SELECT DISTINCT COALESCE(pg_catalog.quote_ident(r.rolname), 'PUBLIC')
        FROM pg_catalog.pg_default_acl d, pg_catalog.aclexplode(d.defaclacl) a
        LEFT JOIN pg_catalog.pg_roles r ON r.oid OPERATOR(pg_catalog.=) a.grantee
        WHERE r.rolname IS NULL OR r.rolname OPERATOR(pg_catalog.<>) CURRENT_USER
    LOOP
        EXECUTE pg_catalog.format('REVOKE ALL ON ALL TABLES IN SCHEMA cloudsync_private FROM %s', grantee);
        EXECUTE pg_catalog.format('REVOKE ALL ON SCHEMA cloudsync_private FROM %s', grantee);
    END LOOP;
END
$$;

-- A restore or an update fills these tables with SQL, which open connections must hear of.
CREATE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON cloudsync_private.format
    EXECUTE FUNCTION cloudsync_private.announce();
CREATE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON cloudsync_private.site
    EXECUTE FUNCTION cloudsync_private.announce();
CREATE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON cloudsync_private.settings
    EXECUTE FUNCTION cloudsync_private.announce();
CREATE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON cloudsync_private.tables
    EXECUTE FUNCTION cloudsync_private.announce();
CREATE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON cloudsync_private.schemas
    EXECUTE FUNCTION cloudsync_private.announce();
CREATE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON cloudsync_private.memberships
    EXECUTE FUNCTION cloudsync_private.announce();

-- A subscription to another database's private tables must not mix that history into this one's.
CREATE FUNCTION cloudsync_private.discard_replicated() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'cloudsync_discard_replicated';

DO $$
DECLARE
    private pg_catalog.regclass;
BEGIN
    FOR private IN
        SELECT c.oid FROM pg_catalog.pg_class c
        WHERE c.relnamespace OPERATOR(pg_catalog.=) 'cloudsync_private'::pg_catalog.regnamespace::pg_catalog.oid
            AND c.relkind OPERATOR(pg_catalog.=) 'r'
    LOOP
        EXECUTE pg_catalog.format(
            'CREATE OR REPLACE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON %s '
            'FOR EACH ROW EXECUTE FUNCTION cloudsync_private.discard_replicated()', private);
        EXECUTE pg_catalog.format('ALTER TABLE %s ENABLE REPLICA TRIGGER discard_replicated', private);
    END LOOP;
END
$$;

-- The event trigger warns of publications that come later.
DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_catalog.pg_publication WHERE puballtables) THEN
        RAISE WARNING 'a publication FOR ALL TABLES takes in the tables of schema cloudsync_private'
            USING HINT = 'Publish your own tables or schemas by name.';
    END IF;
END
$$;
