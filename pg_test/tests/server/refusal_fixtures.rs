//! An app with notices on, and its users' devices.

use cloudsync_pg_test::{Backup, Conn, Db, Device};

/// Everybody reads all notes, and writes only their own.
pub const APP: &str = "
    CREATE TABLE lists (id text PRIMARY KEY, name varchar(8) UNIQUE, owner text);
    CREATE TABLE notes (id text PRIMARY KEY, list text REFERENCES lists, owner text,
        body text CHECK (body <> 'bad'), later text REFERENCES lists DEFERRABLE INITIALLY DEFERRED);
    CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF NEW.body = 'rude' THEN RAISE 'mind your language'; END IF; RETURN NULL; END $$;
    CREATE TRIGGER guard AFTER INSERT OR UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION guard();
    GRANT SELECT, INSERT, UPDATE, DELETE ON lists, notes TO alice, bob;
    ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
    CREATE POLICY read ON notes FOR SELECT USING (true);
    CREATE POLICY write ON notes USING (owner = current_user);
    SELECT cloudsync_init('lists'), cloudsync_init('notes'), cloudsync_set('notices', 'on');
    INSERT INTO lists VALUES ('home', 'Home', 'bob');
    INSERT INTO notes VALUES ('his', 'home', 'bob', 'by bob'), ('hers', 'home', 'alice', 'by alice');";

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
        // Apps may run so, and the triggers must work all the same.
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
}

pub const TABLES: &[&str] = &["lists", "notes"];

/// The app's database, its owner's connection, and a phone of alice's.
pub fn app() -> (Db, Conn, Phone) {
    let (db, owner) = Db::with(APP);
    let phone = Phone::of(&db, "alice");
    (db, owner, phone)
}
