-- The extension's tables to which the command that is ending has added a trigger, be it that of a
-- foreign key.
SELECT c.oid::regclass::text AS text
FROM pg_event_trigger_ddl_commands() command, pg_class c
JOIN pg_trigger t ON t.tgrelid = c.oid
JOIN pg_proc p ON p.oid = t.tgfoid
WHERE c.relnamespace = 'cloudsync_private'::regnamespace
    AND p.pronamespace <> c.relnamespace
    AND command.objid IN (t.oid, t.tgconstrrelid)
