//! Records the schema hashes that a transaction has passed through, when it commits.
//!
//! A hash covers all synced tables, so it is not known until it is known which other transactions
//! commit first. Each transaction therefore remembers its steps. Just before it commits it takes one
//! lock, and plays them again on the catalog as it is by then. That lock is held only through the
//! commit, by a transaction that waits for nothing else, so it cannot be part of a deadlock.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use cloudsync_crdt::TableId;
use cloudsync_error::Result;
use cloudsync_pg::{MemoryContext, Oid, Snapshot, TransactionId, TypedDatum, lookup, xact};

use super::stored::stored_hashes;
use super::write::{announce, lock_part, put, store_table};
use super::{Catalog, Format, Generation, KnownHash, TableDefinition};
use crate::store::{Private, SchemaRow};

#[derive(Clone)]
pub(super) enum CatalogStep {
    Table {
        before: Option<Rc<TableDefinition>>,
        after: Rc<TableDefinition>,
    },
    /// Another system's hash for the tables as they are.
    OtherHash,
}

#[derive(Clone)]
struct PendingStep {
    step: CatalogStep,
    /// What the step gave as far as this transaction could know. They serve it until it commits.
    hash: u64,
    generation: Generation,
    /// The top transaction and the subtransaction. Rolling either back undoes the step.
    taken_by: (u64, TransactionId),
    /// The table `schemas`. Dropping the extension undoes the step too.
    destination: Oid,
}

type OnNewMeaning = fn(BTreeSet<TableId>) -> Result<()>;

thread_local! {
    static PENDING: RefCell<Vec<PendingStep>> = const { RefCell::new(Vec::new()) };
    static ON_NEW_MEANING: Cell<OnNewMeaning> = const { Cell::new(|_| Ok(())) };
}

/// Has `work` done at a commit by which an earlier hash comes back, with the tables in which its names
/// now stand for something else. That work needs the log, which is a layer above.
pub fn on_new_meaning(work: OnNewMeaning) {
    ON_NEW_MEANING.set(work);
}

/// This transaction's steps that still stand, in order.
fn pending() -> Vec<PendingStep> {
    let is_own = |pending: &PendingStep| {
        let (top, subtransaction) = pending.taken_by;
        top == xact::top_xid() && xact::is_own(subtransaction)
    };
    let mut steps = PENDING.with_borrow_mut(|steps| {
        steps.retain(is_own);
        steps.clone()
    });
    steps.retain(|pending| lookup::exists(pending.destination));
    steps
}

pub(super) fn pending_hashes() -> impl Iterator<Item = (u64, KnownHash)> {
    pending().into_iter().map(|PendingStep { step, hash, generation, .. }| {
        let is_described = matches!(step, CatalogStep::Table { .. });
        (hash, KnownHash { generation, is_described, setup: None })
    })
}

pub(super) fn record_at_commit(step: CatalogStep, hash: u64, generation: Generation) -> Result<()> {
    let subtransaction = xact::assign_id();
    let taken_by = (xact::top_xid(), subtransaction);
    let destination = Private::Schemas.write()?.table.id();
    PENDING.with_borrow_mut(|steps| {
        steps.push(PendingStep { step, hash, generation, taken_by, destination })
    });
    xact::before_next_commit(record_pending);
    Ok(())
}

fn record_pending() -> Result<()> {
    let steps = pending();
    PENDING.take();
    if steps.is_empty() {
        return Ok(());
    }
    lock_part(Private::Schemas, 0)?;
    // Storing a large definition needs a snapshot, and the transaction's statements have ended.
    Snapshot::latest().activate(|| {
        let with_new_meaning = replay(&steps)?;
        announce()?;
        ON_NEW_MEANING.get()(with_new_meaning)
    })
}

/// Returns the tables in which the names of a hash that has come back stand for something else.
fn replay(steps: &[PendingStep]) -> Result<BTreeSet<TableId>> {
    let stored = Catalog::load()?;
    let mut catalog = Catalog::clone(&stored);
    let mut changed = BTreeSet::new();
    for pending in steps.iter().rev() {
        if let CatalogStep::Table { before, after } = &pending.step {
            changed.insert(after.id);
            match before {
                Some(before) => catalog.tables.insert(after.id, before.clone()),
                None => catalog.tables.remove(&after.id),
            };
        }
    }

    let mut hashes = BTreeMap::new();
    // Loading the catalog completes the present hashes. They are stored so as they are left behind.
    if catalog.in_schema().next().is_some() {
        hashes.extend(catalog.present_hashes());
    }
    // The catalog would also list the hash that these steps have led to.
    let earlier_hashes = stored_hashes(&Snapshot::latest())?;
    let mut with_new_meaning = BTreeSet::new();
    let mut has_added = false;
    for pending in steps {
        let hash = match &pending.step {
            CatalogStep::OtherHash => pending.hash,
            CatalogStep::Table { after, .. } => {
                // The names that the step gave up are noted again, with their true generation.
                let earlier = catalog.table(after.id);
                has_added |= after.joins_schema(earlier.map(|earlier| &**earlier));
                let former_names =
                    earlier.map_or(Vec::new(), |earlier| earlier.former_names.clone());
                catalog.advance(TableDefinition { former_names, ..TableDefinition::clone(after) });
                catalog.schema_hash
            }
        };
        let generation = catalog.generation;
        let is_described = hash == catalog.schema_hash;
        let earlier = hashes.insert(hash, KnownHash { generation, is_described, setup: None });
        if let Some(earlier) = earlier.or(earlier_hashes.get(&hash).copied())
            && earlier.is_described
            && is_described
        {
            with_new_meaning.extend(catalog.gained_between(earlier.generation, generation));
        }
    }
    // Other transactions may have added tables meanwhile.
    if has_added {
        catalog.refuse_too_many_tables()?;
    }
    if catalog.in_schema().next().is_some() {
        hashes.extend(catalog.present_hashes());
    }
    // No script is given out until the tables have the library's format.
    hashes.retain(|_, known| known.setup.is_none() || stored.format >= Format::OF_LIBRARY);

    for (hash, KnownHash { generation, is_described, setup }) in hashes {
        let hash = hash.cast_signed();
        let row = SchemaRow {
            hash,
            generation,
            is_described: (stored.format >= Format::OF_0_3_0).then_some(is_described),
            own_hash: setup.map(|it| it.own_hash.cast_signed()),
            adds_notices: setup.map(|it| it.adds_notices),
        };
        put(TypedDatum::from_i64(hash), Some(row), &MemoryContext::new())?;
    }
    for table in changed.into_iter().filter_map(|id| catalog.table(id)) {
        catalog.refuse_namesake_of(table)?;
        if stored.table(table.id) != Some(table) {
            store_table(table)?;
        }
    }
    Ok(with_new_meaning)
}
