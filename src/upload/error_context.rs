//! What an upload is working on. It is kept outside the upload's subtransactions, so that an error can
//! name its row, and can be put down to that row or to something else.

use std::rc::Rc;

use cloudsync_error::{Cause, Error, Result, SqlState};
use cloudsync_pg::{Lock, MemoryContext, Privilege, Relation, ScanSnapshot};
use cloudsync_wire::key;

use crate::table::{Layout, RowFinder};

/// Which SQL of the upload's is running.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Running {
    /// An error may be about any of its rows.
    Insert,
    Update,
    Delete,
    /// An error may be about any row that has been written so far.
    AfterTriggers,
}

/// How the key of a row that stands in an INSERT's way compares with the inserted one. Under a type such
/// as citext, equal keys can differ in their bytes.
#[derive(PartialEq, Eq)]
pub enum TakenKey {
    Same,
    OtherSpelling,
}

#[derive(Clone, Default)]
pub struct ErrorContext {
    pub running: Option<Running>,
    table: Option<Rc<Layout>>,
    key: Vec<u8>,
    /// Indexes into the layout's columns.
    columns: Vec<usize>,
}

impl ErrorContext {
    pub fn on_row(&mut self, table: &Rc<Layout>, key: &[u8]) {
        if !self.table.as_ref().is_some_and(|known| Rc::ptr_eq(known, table)) {
            self.table = Some(table.clone());
        }
        self.key.clear();
        cloudsync_host::append(&mut self.key, key);
        self.columns.clear();
    }

    pub fn on_nothing(&mut self) {
        self.table = None;
    }

    pub fn on_columns(&mut self, columns: impl IntoIterator<Item = usize>) {
        self.columns.clear();
        self.columns.extend(columns);
    }

    /// Whether the row might be accepted once others have been written. What goes wrong before any
    /// statement runs is the fault of the row's own values, unless a policy hides the row.
    pub fn may_pass_later(&self, error: &Error) -> bool {
        match self.running {
            None => error.is(SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE),
            Some(_) => may_be_about_a_row(error),
        }
    }

    /// Whether the row is to blame for the error, so that it can be refused by itself. A missing
    /// grant on anything that a trigger or policy uses is a slip of the server's.
    pub fn is_rows_own_fault(&self, error: &Error) -> bool {
        match error.cause() {
            Cause::MissingGrant => self.lacks_privilege_for_statement(),
            cause => cause.depends_on_the_row(),
        }
    }

    fn lacks_privilege_for_statement(&self) -> bool {
        let Some(layout) = &self.table else { return false };
        let root = Relation::open(layout.relation, Lock::AccessShare);
        let on_key = |privilege| layout.key.iter().all(|it| root.grants_on(it.number, privilege));
        let on_written = |privilege| {
            self.columns.iter().all(|&it| root.grants_on(layout.columns[it].number, privilege))
        };
        !match self.running {
            Some(Running::Insert) => on_key(Privilege::Insert) && on_written(Privilege::Insert),
            Some(Running::Update) => on_key(Privilege::Select) && on_written(Privilege::Update),
            Some(Running::Delete) => on_key(Privilege::Select) && root.grants(Privilege::Delete),
            _ => true,
        }
    }

    pub fn is_duplicate_insert(&self, error: &Error) -> bool {
        self.running == Some(Running::Insert) && error.is(SqlState::ERRCODE_UNIQUE_VIOLATION)
    }

    /// `None` unless an INSERT has failed on its primary key, which someone else may just have inserted.
    pub fn taken_key(&self, error: &Error) -> Result<Option<TakenKey>> {
        let is_duplicate = self.is_duplicate_insert(error);
        let Some(layout) = self.table.as_ref().filter(|_| is_duplicate) else { return Ok(None) };
        let root = Relation::open(layout.relation, Lock::RowExclusive);
        let memory = MemoryContext::new();
        let Ok(parts) = layout.decode_key(&self.key, &memory) else { return Ok(None) };
        let mut finder = RowFinder::new(&root, Lock::RowExclusive, ScanSnapshot::LatestOrPending)?;
        let stored = finder.by_key(&parts).map(|found| found.layout.key_of(found.row, &memory));
        Ok(stored.map(|it| {
            if it.canonical == self.key { TakenKey::Same } else { TakenKey::OtherSpelling }
        }))
    }

    /// Puts the table, key and columns that were being worked on in front of the error's message.
    pub fn explain(&self, error: Error) -> Error {
        let Some(layout) = &self.table else { return error.during("cannot apply the changes") };
        let name_of = |&index: &usize| format!("\"{}\"", layout.columns[index].name);
        let names: Vec<_> = self.columns.iter().map(name_of).collect();
        let columns = match names.len() {
            0 => String::new(),
            1 => format!(", column {}", names[0]),
            _ => format!(", columns {}", names.join(", ")),
        };
        error.during(&format!(
            "cannot apply a change to table \"{}\", key {}{columns}",
            layout.table.name,
            key::describe(&self.key)
        ))
    }
}

/// Serialization failures, a lack of resources, time-outs and system errors are not the fault of a
/// row, so no other order of the rows would help or explain them.
pub fn may_be_about_a_row(error: &Error) -> bool {
    !error.cause().is_transient() && error.cause() != Cause::OverBudget
}
