//! Remembers what sources have yielded. Many tables' policies have the same subquery, and one call may
//! need its values both for a path and for a list.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;

use pgrx::pg_sys::{self, Datum, Oid, Query};

use super::run::{self, Reading, Visit};
use super::{Dependencies, tree};
use crate::runtime::memory::MemoryContext;
use crate::storage::snapshot::Snapshot;
use crate::values::datum::TypedDatum;

/// Of all sources together.
const MAX_VALUES: usize = 100_000;

/// It holds for one snapshot, while the user and the settings stay as they are.
pub struct Memo<'s> {
    pub snapshot: &'s Snapshot,
    entries: RefCell<Vec<Rc<Entry>>>,
    memory: MemoryContext,
}

/// What tells one source from another.
#[derive(Clone)]
pub(super) struct Key {
    pub query: *mut Query,
    pub column: usize,
    pub element_type: Option<Oid>,
    /// The functions that it lies inside.
    pub functions: Vec<Oid>,
}

struct Entry {
    key: Key,
    values: Vec<(Datum, bool, Oid)>,
    dependencies: Dependencies,
}

impl<'s> Memo<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Self {
        Self { snapshot, entries: RefCell::default(), memory: MemoryContext::new() }
    }

    /// Passes a source's values to `visit`. It calls `read` unless that has run to its end before.
    ///
    /// # Safety
    /// The key's query is one, and its values are of a scalar type.
    pub(super) unsafe fn read(
        &self,
        key: Key,
        dependencies: &mut Dependencies,
        visit: Visit,
        read: impl FnOnce(&mut Dependencies, Visit) -> Reading,
    ) -> Reading {
        let is_same = |Entry { key: known, .. }: &Entry| {
            (known.column, known.element_type, &known.functions) == (key.column, key.element_type, &key.functions)
                // SAFETY: both are queries.
                && unsafe { pg_sys::equal(known.query.cast(), key.query.cast()) }
        };
        let known = self.entries.borrow().iter().find(|it| is_same(it)).cloned();
        if let Some(known) = known {
            dependencies.add(&known.dependencies);
            // SAFETY: each was taken apart below, and lies in this memo's memory.
            let join =
                |&(datum, is_null, type_id)| unsafe { TypedDatum::new(datum, is_null, type_id) };
            return run::reading_after(known.values.iter().map(join).try_for_each(visit));
        }

        let room = MAX_VALUES
            - self.entries.borrow().iter().map(|it| it.values.len()).sum::<usize>().min(MAX_VALUES);
        let (mut values, mut own) = (Vec::new(), Dependencies::default());
        let reading = read(&mut own, &mut |value| -> ControlFlow<()> {
            if values.len() < room {
                values.push((
                    value.copy_to(&self.memory).datum(),
                    value.is_null(),
                    value.type_id(),
                ));
            }
            visit(value)
        });
        dependencies.add(&own);
        if reading == Reading::Whole && values.len() < room {
            // SAFETY: the caller's promise.
            let query = self.memory.enter(|| unsafe { tree::copy(key.query) });
            let key = Key { query, ..key };
            self.entries.borrow_mut().push(Rc::new(Entry { key, values, dependencies: own }));
        }
        reading
    }
}
