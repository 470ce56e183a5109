//! Random migrations, with devices that write and that update at once, late or never. All converge on
//! the columns that they have. Names are few, so they are reused and hashes come back.

use std::collections::HashMap;

use cloudsync_pg_test::fixtures::number_in;
use cloudsync_pg_test::fixtures::old_schemas::{NOTICES_ON, SERVE_OLD, present_hash};
use cloudsync_pg_test::{Conn, Db, Phone};
use fastrand::Rng;

/// Each table and column has a number that no other has had.
#[derive(Clone)]
struct Column {
    number: u32,
    name: String,
    is_synced: bool,
}

#[derive(Clone)]
struct Table {
    number: u32,
    name: String,
    columns: Vec<Column>,
}

impl Table {
    fn synced(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.is_synced)
    }
}

struct History {
    rng: Rng,
    owner: Conn,
    tables: Vec<Table>,
    /// What each hash stands for by now.
    schemas: HashMap<i64, Vec<Table>>,
    numbers: u32,
    /// Only notices can take a dropped table's rows from a device whose hash comes back.
    has_always_had_notices: bool,
    comebacks: usize,
}

impl History {
    fn number(&mut self) -> u32 {
        self.numbers += 1;
        self.numbers
    }

    fn run(&mut self, sql: &str) {
        if std::env::var_os("TRACE").is_some() {
            println!("{sql}");
        }
        self.owner.run(sql);
    }

    fn migrate(&mut self) {
        let Some(sql) = self.choose_migration() else { return };
        let before = present_hash(&mut self.owner);
        self.run(&sql);
        let hash = present_hash(&mut self.owner);
        let is_known = self.schemas.insert(hash, self.tables.clone()).is_some();
        self.comebacks += usize::from(is_known && hash != before);
    }

    fn choose_migration(&mut self) -> Option<String> {
        let number = self.number();
        let table_name = match self.has_always_had_notices {
            true => format!("t{}", self.rng.u8(..3)),
            false => format!("t{number}"),
        };
        let table_name = Some(table_name).filter(|it| self.tables.iter().all(|t| t.name != *it));
        let (count, at) = (self.tables.len(), self.rng.usize(..self.tables.len()));
        let Table { name: table, columns, .. } = &mut self.tables[at];
        let column_name = Some(self.rng.choice(["a", "b", "c"])?.to_owned());
        let column_name = column_name.filter(|it| columns.iter().all(|column| column.name != *it));
        let place = self.rng.choice(0..columns.len());
        let alter = format!("ALTER TABLE {table}");
        Some(match self.rng.u8(..14) {
            0..3 => {
                let name = column_name?;
                columns.push(Column { number, name: name.clone(), is_synced: true });
                format!("{alter} ADD {name} text DEFAULT 'default {}'", self.rng.u8(..))
            }
            3..5 => format!("{alter} DROP {}", columns.remove(place?).name),
            5..8 => {
                let name = &mut columns[place?].name;
                format!("{alter} RENAME {} TO {name}", std::mem::replace(name, column_name?))
            }
            8..10 => {
                let Column { name, is_synced, .. } = &mut columns[place?];
                *is_synced ^= true;
                let value = if *is_synced { "on" } else { "off" };
                format!("SELECT cloudsync_set_column('{table}', '{name}', 'sync', '{value}')")
            }
            10 => {
                *table = table_name?;
                format!("{alter} RENAME TO {table}")
            }
            11 if count > 1 => format!("DROP TABLE {}", self.tables.remove(at).name),
            12 if count < 3 => self.create_table(table_name?),
            _ => NOTICES_ON.to_owned(),
        })
    }

    fn create_table(&mut self, name: String) -> String {
        let column = Column { number: self.number(), name: "a".into(), is_synced: true };
        let table = Table { number: self.number(), name: name.clone(), columns: vec![column] };
        self.tables.push(table);
        format!(
            "CREATE TABLE {name} (id text PRIMARY KEY, a text); SELECT cloudsync_init('{name}')"
        )
    }

    /// A statement that reads the same in both databases.
    fn write_to(&mut self, tables: &[Table]) -> String {
        let (number, rng) = (self.number(), &mut self.rng);
        let table = rng.choice(tables).unwrap();
        let name = &table.name;
        let some_row =
            format!("id = (SELECT id FROM {name} ORDER BY id LIMIT 1 OFFSET {})", rng.u8(..3));
        match (rng.u8(..6), rng.choice(table.synced().collect::<Vec<_>>())) {
            (0, _) => format!("DELETE FROM {name} WHERE {some_row}"),
            (1..4, Some(column)) => {
                format!(
                    "UPDATE {name} SET {} = 'value {}' WHERE {some_row}",
                    column.name,
                    rng.u8(..)
                )
            }
            _ => format!("INSERT INTO {name} (id) VALUES ('{number:05}')"),
        }
    }

    /// Returns how many rows it has compared.
    fn compare(&mut self, phone: &mut Phone, case: &str) -> usize {
        let mut compared = 0;
        for held in &self.schemas[&phone.hash()] {
            let Some(now) = self.tables.iter().find(|it| it.number == held.number) else {
                continue;
            };
            let (mut on_device, mut on_server) = (String::new(), String::new());
            for column in held.synced() {
                if let Some(same) = now.synced().find(|it| it.number == column.number) {
                    on_device += &format!(", {}", column.name);
                    on_server += &format!(", {}", same.name);
                }
            }
            let query = |columns, table| format!("SELECT id{columns} FROM {table} ORDER BY 1");
            let (asked, expected) = (query(on_device, &held.name), query(on_server, &now.name));
            let expected = self.owner.rows(&expected);
            assert_eq!(phone.device.rows(&asked), expected, "{case}: {asked}");
            compared += expected.len();
        }
        compared
    }
}

/// Returns how many rows it has compared, and how often a hash has come back.
fn converge(seed: u64) -> (usize, usize) {
    let has_always_had_notices = seed.is_multiple_of(2);
    let notices = if has_always_had_notices { NOTICES_ON } else { "" };
    let (db, owner) = Db::with(&format!("{SERVE_OLD} {notices}"));
    let mut history = History {
        rng: Rng::with_seed(seed),
        owner,
        tables: Vec::new(),
        schemas: HashMap::new(),
        numbers: 0,
        has_always_had_notices,
        comebacks: 0,
    };
    let first_table = history.create_table("t0".into());
    history.run(&first_table);
    history.schemas.insert(present_hash(&mut history.owner), history.tables.clone());

    // The first never updates, and each further one does so more eagerly.
    let mut phones = [(); 3].map(|()| Phone::of_example(db.owner()));
    phones[1].device.download.limits = "max_window_rows => 3".into();
    let mut compared = 0;
    for round in 0..8 {
        for _ in 0..30 {
            let number = history.rng.usize(..phones.len());
            let phone = &mut phones[number];
            let step = match history.rng.usize(..12) {
                0..3 => {
                    history.migrate();
                    continue;
                }
                3..5 => {
                    let sql = history.write_to(&history.tables.clone());
                    history.run(&sql);
                    continue;
                }
                5..8 => history.write_to(&history.schemas[&phone.hash()].clone()),
                choice if choice < 8 + number => "migrate".into(),
                _ => "sync".into(),
            };
            history.run(&format!("-- device {number}: {step}"));
            match &step[..] {
                "migrate" => phone.migrate(),
                "sync" => phone.run_loop(),
                sql => phone.write(sql),
            };
        }
        history.run("-- all sync");
        phones.iter_mut().for_each(|phone| _ = phone.run_loop());
        for (number, phone) in phones.iter_mut().enumerate() {
            let case = format!("seed {seed}, round {round}, device {number}");
            compared += history.compare(phone.run_loop(), &case);
        }
    }
    for phone in &mut phones {
        assert_eq!(phone.migrate().run_loop().device.unsent(), []);
        phone.assert_has_every_column(&format!("seed {seed}"));
    }
    (compared, history.comebacks)
}

#[test]
fn devices_converge_on_the_columns_that_they_have() {
    let first = number_in("FIRST_SEED", 0);
    let (rows, comebacks): (Vec<_>, Vec<_>) =
        (first..first + number_in("SEEDS", 6)).map(converge).unzip();
    assert!(
        rows.iter().sum::<usize>() > 100 && comebacks.iter().sum::<usize>() > 5,
        "{rows:?} {comebacks:?}"
    );
}
