\echo Use "ALTER EXTENSION cloudsync UPDATE" to load this file. \quit

CREATE FUNCTION cloudsync_private.changes_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'cloudsync_changes_support';

ALTER FUNCTION cloudsync_changes_select SUPPORT cloudsync_private.changes_support;
