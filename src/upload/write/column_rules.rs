//! What a table's declaration means for the values that a device sends.

use cloudsync_crdt::Name;
use cloudsync_error::Result;
use cloudsync_pg::{MemoryContext, Privilege, Relation, types};
use cloudsync_wire::Value;

use super::affinity;
use super::decide::{ColumnWrite, Winner};
use crate::log::RowLog;
use crate::table::{Column, Layout, Located};

/// The statement that is about to write a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writing {
    Insert,
    Update,
    /// An UPDATE for a row that the device has inserted anew.
    NewLife,
}

/// The rules for one of the layout's columns.
struct Rules {
    /// Whether it has a default and cannot be NULL.
    needs_its_default: bool,
    may_insert: bool,
    may_update: bool,
    /// Whether an UPDATE can set it to nothing but its default.
    is_always_identity: bool,
    /// Whether it is a uuid in a foreign key.
    refers_by_uuid: bool,
}

/// Reads the catalogs only when a value calls for it.
pub struct ColumnRules<'c> {
    root: &'c Relation,
    layout: &'c Layout,
    rules: std::cell::OnceCell<Vec<Rules>>,
}

impl<'c> ColumnRules<'c> {
    pub fn new(root: &'c Relation, layout: &'c Layout) -> Self {
        Self { root, layout, rules: std::cell::OnceCell::new() }
    }

    fn of(&self, index: usize) -> &Rules {
        &self.rules.get_or_init(|| self.read())[index]
    }

    fn read(&self) -> Vec<Rules> {
        let attributes = self.root.attributes();
        let foreign_keys = self.root.foreign_keys();
        let rules_of = |column: &Column| {
            let attribute = attributes.iter().find(|it| it.number == column.number);
            let domain = types::domain_rules(column.codec.declared_type());
            let not_null = domain.not_null || attribute.is_some_and(|it| it.not_null);
            let has_default = domain.has_default || attribute.is_some_and(|it| it.has_default);
            let refers = foreign_keys.iter().any(|key| key.columns.contains(&column.number));
            Rules {
                needs_its_default: not_null && has_default,
                may_insert: self.root.grants(Privilege::Insert)
                    || self.root.grants_on(column.number, Privilege::Insert),
                may_update: self.root.grants_on(column.number, Privilege::Update),
                is_always_identity: attribute.is_some_and(|it| it.is_always_identity),
                refers_by_uuid: refers && column.codec.base_type() == types::UUIDOID,
            }
        };
        self.layout.columns.iter().map(rules_of).collect()
    }

    /// A device's INSERT sends every column, with NULL for those that it left out and has no default
    /// for. Where plain SQL could not have stored that NULL, it is taken to mean the default.
    pub fn take_defaults(&self, writes: &mut [ColumnWrite], row_log: &RowLog, writing: Writing) {
        for write in writes {
            if !matches!(write.winner, Winner::Sent(Value::Null)) {
                continue;
            }
            let name = Name::Column(self.layout.columns[write.index].id);
            let version = row_log.history.clock(&name).map(|clock| clock.version);
            let is_from_insert = version == Some(1);
            // A device's script gives this version to a column that the row was inserted without.
            let was_never_written = version == Some(0) && writing != Writing::Update;
            let rules = self.of(write.index);
            let is_left_out = writing == Writing::Insert && !rules.may_insert;
            if was_never_written || is_from_insert && (rules.needs_its_default || is_left_out) {
                write.winner = Winner::Default;
            }
        }
    }

    /// Leaves out of an UPDATE the columns that it could not name, and whose values stay as they are. A higher
    /// version takes the right to write, so for an ordinary edit this is only an identity.
    pub fn keep_unchanged(
        &self,
        writes: &mut [ColumnWrite],
        old: Located,
        writing: Writing,
        mut may_read: impl FnMut(usize) -> bool,
    ) -> Result<()> {
        let memory = MemoryContext::new();
        for write in writes {
            let (rules, Winner::Sent(value)) = (self.of(write.index), write.winner) else {
                continue;
            };
            let is_left_out = if rules.may_update {
                rules.is_always_identity
            } else {
                writing == Writing::NewLife
            };
            if is_left_out && may_read(write.index) {
                let Column { codec, number, .. } = &old.layout.columns[write.index];
                let sent = codec.encode(codec.decode(value, &memory)?, &memory);
                if affinity::is_same(&sent, &codec.encode(old.row.get(*number), &memory)) {
                    write.winner = Winner::Kept(value);
                }
            }
        }
        Ok(())
    }

    /// Whether an UPDATE by the caller can make that write.
    pub fn may_update(&self, write: &ColumnWrite) -> bool {
        let rules = self.of(write.index);
        matches!(write.winner, Winner::Kept(_))
            || rules.may_update && !(rules.is_always_identity && write.takes_a_value())
    }

    /// A key stays on a device as it was spelled there. So a uuid that refers to one keeps its
    /// capitals too, or the two would no longer join.
    pub fn may_keep_spelling(&self, index: usize, sent: &Value, stored: &Value) -> bool {
        let (Value::Text(sent), Value::Text(stored)) = (sent, stored) else { return false };
        sent.eq_ignore_ascii_case(stored) && self.of(index).refers_by_uuid
    }
}
