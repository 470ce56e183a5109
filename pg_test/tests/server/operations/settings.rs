//! Settings, schemas and the counter.

use cloudsync_pg_test::Db;
use cloudsync_pg_test::fixtures::{add_notes, notes};

#[test]
fn settings_are_stored_checked_and_removed() {
    let (_, mut owner) = notes();
    assert_eq!(
        owner
            .run("SELECT cloudsync_set('anything', 'é'), cloudsync_set(NULL, 'x')")
            .rows("SELECT cloudsync_get('anything')"),
        ["é"]
    );
    assert_eq!(
        owner
            .run("SELECT cloudsync_set('anything', NULL)")
            .rows("SELECT cloudsync_get('anything')"),
        ["NULL"]
    );
    owner.fails("SELECT cloudsync_set('window_rows_ceiling', '10k')", "22023");
    owner.fails("SET cloudsync.default_widow_rows = 1", "42602");
    let hash = owner.schema_hash();
    owner.run("SELECT cloudsync_set_table('notes', 'k', 'v'), cloudsync_set_table('notes', 'algo', 'CLS'), cloudsync_set_table('notes', NULL, NULL), cloudsync_set_column('notes', 'body', 'k', 'v')");
    owner.fails("SELECT cloudsync_set_table('notes', 'algo', 'gos')", "55000");
    assert_eq!(owner.schema_hash(), hash);
    let enabled = "SELECT cloudsync_disable('notes'), cloudsync_terminate(); SELECT cloudsync_is_enabled('notes'), cloudsync_is_enabled('absent')";
    assert_eq!(owner.rows(enabled), ["t|f", "t|f"]);
}

#[test]
fn tables_of_several_schemas_sync_side_by_side() {
    let (db, mut owner) = Db::with(
        "CREATE SCHEMA app; CREATE SCHEMA \"Other\"; CREATE TABLE app.a (id text PRIMARY KEY); CREATE TABLE \"Other\".b (id text PRIMARY KEY);
         CREATE TABLE \"odd.name\" (id text PRIMARY KEY)",
    );
    owner.fails("SELECT cloudsync_init('a')", "42P01");
    owner.run("SELECT cloudsync_init('odd.name'), cloudsync_set_schema('APP'), cloudsync_init('a'), cloudsync_init('\"Other\".b')");
    let mut other = db.owner();
    other.run("INSERT INTO app.a VALUES ('1'); INSERT INTO \"Other\".b VALUES ('2'); INSERT INTO \"odd.name\" VALUES ('3')");
    assert_eq!(
        other.rows(
            "SELECT tbl, cloudsync_table_schema(tbl), cloudsync_schema() FROM cloudsync_changes"
        ),
        ["a|app|app", "b|Other|app", "odd.name|public|app"]
    );
    assert_eq!(other.rows("SELECT cloudsync_set_schema(NULL), cloudsync_schema(), cloudsync_table_schema('absent')"), ["t|NULL|NULL"]);
}

#[test]
fn the_counter_is_raised_only_before_writing_and_below_two_to_the_31() {
    let (_, mut owner) = notes();
    assert_eq!((owner.int("cloudsync_db_version_next(500)"), owner.db_version()), (500, 500));
    add_notes(&mut owner, "x", 1);
    assert_eq!(owner.int("cloudsync_db_version_next(7)"), 502);
    owner.fails("SELECT cloudsync_db_version_next(2147483648)", "22023");
    owner.fails("INSERT INTO notes VALUES ('a'); SELECT cloudsync_db_version_next(1000)", "55000");
}
