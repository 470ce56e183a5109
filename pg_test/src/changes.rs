//! Changes that own their bytes, to build payloads from and compare.

use cloudsync_wire::payload::{CHANGES_VERSION, Compression, Payload, PayloadWriter};
use cloudsync_wire::{Change, Value, key, pack};

use crate::{Conn, OTHER_SITE};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owned {
    pub db_version: i64,
    pub seq: i64,
    pub table: String,
    pub key: Vec<u8>,
    pub column: String,
    /// Encoded.
    pub value: Vec<u8>,
    pub col_version: i64,
    pub site: [u8; 16],
    pub cl: i64,
}

impl Owned {
    /// Another site's write to a row with a text key, in its first life.
    pub fn write(table: &str, key: &str, column: &str, value: Value, col_version: i64) -> Self {
        let key = key::encode(&[Value::Text(key.as_bytes())]).unwrap();
        let (table, column, value) = (table.into(), column.into(), value.to_bytes());
        Self {
            db_version: 1,
            seq: 0,
            table,
            key,
            column,
            value,
            col_version,
            site: OTHER_SITE,
            cl: 1,
        }
    }

    pub fn text(table: &str, key: &str, column: &str, text: &str, col_version: i64) -> Self {
        Self::write(table, key, column, Value::Text(text.as_bytes()), col_version)
    }

    pub fn sentinel(table: &str, key: &str, cl: i64) -> Self {
        Self { cl, ..Self::write(table, key, cloudsync_wire::SENTINEL, Value::Null, cl) }
    }

    pub fn borrow(&self) -> Change<'_> {
        let &Self { db_version, seq, col_version, cl, .. } = self;
        let (table, column, value) =
            (self.table.as_bytes(), self.column.as_bytes(), Value::decode(&self.value).unwrap());
        Change {
            table,
            key: &self.key,
            column,
            value,
            col_version,
            db_version,
            site: &self.site,
            cl,
            seq,
        }
    }
}

impl From<Change<'_>> for Owned {
    fn from(change: Change) -> Self {
        let Change { db_version, seq, col_version, cl, .. } = change;
        let [table, column] =
            [change.table, change.column].map(|name| String::from_utf8(name.to_vec()).unwrap());
        let (key, value) = (change.key.to_vec(), change.value.to_bytes());
        Self { db_version, seq, table, key, column, value, col_version, site: *change.site, cl }
    }
}

/// With the changes that each pack stands for in its place.
pub fn changes_in(payload: &[u8]) -> Vec<Owned> {
    let mut changes = Vec::new();
    for change in Payload::parse(payload).unwrap().changes().map(Result::unwrap) {
        let parts = if change.table == b"cloudsync_notices" {
            key::decode(change.key).unwrap()
        } else {
            vec![]
        };
        match parts[..] {
            [
                _,
                Value::Text(b"pack"),
                Value::Text(table),
                Value::Blob(rows),
                ..,
                Value::Text(columns),
            ] => {
                let columns: Vec<String> = serde_json::from_slice(columns).unwrap();
                let like = Change { table: &table.to_ascii_lowercase(), ..change };
                changes.extend(
                    pack::changes(rows, &columns, like).unwrap().into_iter().map(Owned::from),
                );
            }
            _ => changes.push(change.into()),
        }
    }
    changes
}

pub fn payload_of(changes: &[Owned], schema_hash: u64) -> Vec<u8> {
    let mut writer = PayloadWriter::default();
    changes.iter().for_each(|change| writer.push(&change.borrow()).unwrap());
    writer.finish(CHANGES_VERSION, schema_hash, Compression::Lz4).unwrap().to_vec()
}

impl Conn {
    /// All of `cloudsync_changes`.
    #[track_caller]
    pub fn changes(&mut self) -> Vec<Owned> {
        let to_change = |row: postgres::Row| Owned {
            table: row.get(0),
            key: row.get(1),
            column: row.get(2),
            value: row.get(3),
            col_version: row.get(4),
            db_version: row.get(5),
            site: row.get::<_, &[u8]>(6).try_into().unwrap(),
            cl: row.get(7),
            seq: row.get(8),
        };
        self.client
            .query("SELECT * FROM cloudsync_changes", &[])
            .unwrap()
            .into_iter()
            .map(to_change)
            .collect()
    }

    /// A payload of these changes that this database accepts.
    pub fn payload(&mut self, changes: &[Owned]) -> Vec<u8> {
        payload_of(changes, self.schema_hash())
    }

    #[track_caller]
    pub fn merge(&mut self, changes: &[Owned]) -> i32 {
        let payload = self.payload(changes);
        self.apply(&payload)
    }

    #[track_caller]
    pub fn merge_fails(&mut self, changes: &[Owned], sqlstate: &str) -> postgres::error::DbError {
        let payload = self.payload(changes);
        self.apply_fails(&payload, sqlstate)
    }
}
