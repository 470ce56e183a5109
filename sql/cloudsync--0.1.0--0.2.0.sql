\echo Use "ALTER EXTENSION cloudsync UPDATE" to load this file. \quit

CREATE FUNCTION cloudsync_private.changes_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'cloudsync_changes_support';

ALTER FUNCTION cloudsync_changes_select SUPPORT cloudsync_private.changes_support;

COMMENT ON FUNCTION cloudsync_encode_value IS
    'A value in the form that col_value takes.';
