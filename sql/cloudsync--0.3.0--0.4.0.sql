\echo Use "ALTER EXTENSION cloudsync UPDATE" to load this file. \quit
