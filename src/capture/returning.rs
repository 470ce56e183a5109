//! Recognises a row that one transaction deletes and then inserts again, as maintenance does to move it.
//!
//! To devices nothing has happened to such a row, so it gets its earlier history back. A new life would beat
//! their unsent edits and deletes. The old values are gone by the time of the insert, and after a TRUNCATE or
//! a DROP for good. So each tombstone keeps a digest of them, under a secret that ends with the connection.

use std::hash::{BuildHasher, Hasher, RandomState};

use cloudsync_crdt::transition::Effect;
use cloudsync_crdt::{ColumnId, History, Name, is_alive};
use cloudsync_pg::{MemoryContext, Row};
use cloudsync_wire::Value;

use crate::log::{RowLog, own_versions};
use crate::table::{Column, Layout};

/// How much a tombstone can tell of the row that comes back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Whether it is unchanged. If not, it is a new row.
    WholeRow,
    /// Which of its columns are, for a copy of the table that may have other columns.
    EachColumn,
}

thread_local! {
    static SECRET: RandomState = RandomState::new();
}

const DIGEST_LEN: usize = size_of::<u64>();
const ID_LEN: usize = size_of::<ColumnId>();

/// It is of the names and values that devices see, so a column may have got another type meanwhile.
fn digest_of(columns: &[Column], row: Row, memory: &MemoryContext) -> [u8; DIGEST_LEN] {
    let mut hasher = SECRET.with(RandomState::build_hasher);
    for column in columns {
        let mut add = |kind: u8, bytes: &[u8]| {
            hasher.write_u64((bytes.len() as u64) << 8 | u64::from(kind));
            hasher.write(bytes);
        };
        add(0, column.name.as_bytes());
        match column.codec.encode(row.get(column.number), memory) {
            Value::Null => add(1, &[]),
            Value::Integer(n) => add(2, &n.to_le_bytes()),
            Value::Float(x) => add(3, &x.to_le_bytes()),
            Value::Text(text) => add(4, text),
            Value::Blob(bytes) => add(5, bytes),
        }
    }
    hasher.finish().to_le_bytes()
}

fn has_own_change(history: &History) -> bool {
    history.positions().any(|position| own_versions::holds(position.version()))
}

/// What the tombstone of this row is to keep. Only the history from before the transaction can be brought
/// back, so that is nothing if the transaction has changed the row.
pub fn digests(layout: &Layout, history: &History, row: Row, detail: Detail) -> Vec<u8> {
    if !is_alive(history.cl()) || has_own_change(history) {
        return Vec::new();
    }
    let memory = MemoryContext::new();
    if detail == Detail::WholeRow || layout.columns.is_empty() {
        return digest_of(&layout.columns, row, &memory).to_vec();
    }
    let with_id =
        |it: &[Column]| [&it[0].id.to_le_bytes()[..], &digest_of(it, row, &memory)].concat();
    layout.columns.chunks(1).flat_map(with_id).collect()
}

/// What has become of each of the layout's columns, if the row is one that this transaction has deleted.
#[inline]
pub fn effects_on_return(layout: &Layout, history: &History, row: Row) -> Option<Vec<Effect>> {
    if is_alive(history.cl()) {
        return None;
    }
    let kept = &history.clock(&Name::Sentinel)?.text;
    if kept.is_empty() || !has_own_change(history) {
        return None;
    }
    let memory = MemoryContext::new();
    if kept.len() == DIGEST_LEN {
        return (*kept == digest_of(&layout.columns, row, &memory))
            .then(|| vec![Effect::None; layout.columns.len()]);
    }
    let effect_on = |column: &[Column]| {
        let id = column[0].id.to_le_bytes();
        match kept.chunks(ID_LEN + DIGEST_LEN).find_map(|it| it.strip_prefix(&id)) {
            Some(digest) if digest == digest_of(column, row, &memory) => Effect::None,
            _ => Effect::Changed,
        }
    };
    Some(layout.columns.chunks(1).map(effect_on).collect())
}

/// Whether the history has been given back to this very row, when the event of its delete found it there.
pub fn has_returned(layout: &Layout, row_log: &RowLog, row: Row) -> bool {
    row_log.has_own_entry
        && row_log.history.hint() == Some(layout.hint(row))
        && !has_own_change(&row_log.history)
}
