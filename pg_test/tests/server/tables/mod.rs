//! Synced tables: their writes, their options and their DDL.

mod blocks;
mod capture;
mod column_settings;
mod concurrent_ddl;
mod ddl;
mod filters;
mod init_advice;
mod large;
mod partitions;
mod rewrites;
