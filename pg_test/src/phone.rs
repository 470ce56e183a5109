//! A user's device together with that user's connection.

use crate::{Backup, Conn, Db, Device};

/// Apps may run so, and the triggers must work all the same.
const APPS_SETTINGS: &str = "PRAGMA trusted_schema = off; PRAGMA foreign_keys = on";

/// A role's connection, and one of its devices.
pub struct Phone {
    pub server: Conn,
    pub device: Device,
}

impl Phone {
    pub fn of(db: &Db, role: &str) -> Self {
        Self::on(db.connect(role))
    }

    pub fn on(mut server: Conn) -> Self {
        let device = Device::set_up(&mut server);
        let mut phone = Self { server, device };
        phone.write("PRAGMA trusted_schema = off").download();
        phone
    }

    /// One that runs `examples/sync.js`, and has synced once.
    pub fn of_example(mut server: Conn) -> Self {
        let device = Device::of_example(&mut server);
        let mut phone = Self { server, device };
        phone.write(APPS_SETTINGS).run_loop();
        phone
    }

    #[track_caller]
    pub fn run_loop(&mut self) -> &mut Self {
        self.device.sync(&mut self.server);
        self
    }

    pub fn restore(&mut self, backup: &Backup) -> &mut Self {
        self.device.restore(backup);
        self.write(APPS_SETTINGS)
    }

    /// The keys of the rows that it has yet to remove.
    pub fn pending(&mut self) -> Vec<String> {
        self.device.rows("SELECT cloudsync_pk_decode(pk, 1) FROM cloudsync_pending ORDER BY 1")
    }

    /// Checks that the device has what its role can select.
    #[track_caller]
    pub fn assert_holds(&mut self, tables: &[&str]) -> &mut Self {
        for table in tables {
            let query = format!("SELECT * FROM {table} ORDER BY 1");
            assert_eq!(self.device.rows(&query), self.server.rows(&query), "{table}");
        }
        self
    }

    #[track_caller]
    pub fn write(&mut self, sql: &str) -> &mut Self {
        self.device.rows(sql);
        self
    }

    #[track_caller]
    pub fn upload(&mut self) -> &mut Self {
        self.device.push(&mut self.server);
        self
    }

    #[track_caller]
    pub fn download(&mut self) -> &mut Self {
        self.device.pull(&mut self.server);
        self
    }

    #[track_caller]
    pub fn sync(&mut self) -> &mut Self {
        self.upload().download()
    }

    /// Each report on the device, as `key|sqlstate`.
    #[track_caller]
    pub fn refused(&mut self) -> Vec<String> {
        self.device.rows(
            "SELECT cloudsync_pk_decode(pk, 1), sqlstate FROM cloudsync_refused
             WHERE col IS NULL OR col = 'id' ORDER BY 1, rowid",
        )
    }

    /// Checks that the device has what its role can select, and nothing more to upload.
    #[track_caller]
    pub fn assert_in_step(&mut self, tables: &[&str]) -> &mut Self {
        self.assert_holds(tables);
        assert_eq!(self.device.take_upload(), None);
        self
    }

    /// One that has been set up, and has synced without writing anything.
    pub fn known_to(db: &Db, role: &str) -> Self {
        Self::known_on(db.connect(role))
    }

    pub fn known_on(mut server: Conn) -> Self {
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
