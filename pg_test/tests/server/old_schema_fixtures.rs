//! An app that migrates, and devices that follow it when they like.

use cloudsync_pg_test::{Conn, Db, Device};

use crate::refusal_fixtures::Phone;

pub const SERVE_OLD: &str = "SELECT cloudsync_set('serve_old_schemas', 'on');";
pub const NOTICES_ON: &str = "SELECT cloudsync_set('notices', 'on');";

/// The column `secret` stays on the server.
pub const APP: &str = "
    ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO alice, bob;
    CREATE TABLE lists (id text PRIMARY KEY, name text);
    CREATE TABLE notes (id text PRIMARY KEY, secret text DEFAULT 'kept', body text, extra text);
    SELECT cloudsync_init('lists'), cloudsync_init('notes'), cloudsync_set_column('notes', 'secret', 'sync', 'off');
    INSERT INTO lists VALUES ('home', 'Home');
    INSERT INTO notes (id, body, extra) SELECT 'n' || n, 'body ' || n, 'extra ' || n FROM generate_series(1, 4) n;";

/// The app with old schemas served, and a phone of alice's.
pub fn app(more: &str) -> (Db, Conn, Phone) {
    let (db, owner) = Db::with(&format!("{APP} {SERVE_OLD} {more}"));
    let phone = Phone::known_to(&db, "alice");
    (db, owner, phone)
}

pub fn present_hash(owner: &mut Conn) -> i64 {
    owner.int("SELECT hash FROM cloudsync_schemas WHERE is_current")
}

impl Phone {
    /// One that has been set up, and has synced without writing anything.
    pub fn known_to(db: &Db, role: &str) -> Self {
        let mut server = db.connect(role);
        let device = Device::new(&server.one::<String>("SELECT cloudsync_device_setup()"));
        let mut phone = Self { server, device };
        phone.write("PRAGMA trusted_schema = off").sync();
        phone
    }

    pub fn hash(&mut self) -> i64 {
        let latest = "SELECT hash FROM cloudsync_schema_versions ORDER BY seq DESC LIMIT 1";
        self.device.rows(latest)[0].parse().unwrap()
    }

    pub fn migration(&mut self) -> String {
        let hash = self.hash();
        self.server.one(&format!("SELECT cloudsync_device_migration({hash})"))
    }

    #[track_caller]
    pub fn migrate(&mut self) -> &mut Self {
        let script = self.migration();
        self.write(&script)
    }

    /// Checks that it has every synced column as its role can select it.
    #[track_caller]
    pub fn assert_has_every_column(&mut self, case: &str) -> &mut Self {
        let queries = "SELECT format('SELECT %s FROM %I ORDER BY 1', string_agg(quote_ident(name), ', '), table_name)
                       FROM cloudsync_tables, unnest(key_columns || other_columns) name GROUP BY table_name";
        for query in self.server.rows(queries) {
            assert_eq!(self.device.rows(&query), self.server.rows(&query), "{case}: {query}");
        }
        self
    }

    /// The same, and that it has nothing more to upload.
    #[track_caller]
    pub fn assert_is_up_to_date(&mut self, case: &str) -> &mut Self {
        assert_eq!(self.assert_has_every_column(case).device.take_upload(), None, "{case}");
        self
    }
}
