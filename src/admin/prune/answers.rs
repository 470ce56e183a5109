//! Takes the answers out of the records whose arguments no row has any more, and no image in the log.
//! A sweep never finds those false, so they would keep a deleted user's id for ever.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::ControlFlow;

use cloudsync_crdt::{ColumnId, Image, LogKey, Position, TableId};
use cloudsync_error::Result;
use cloudsync_pg::{Lock, MemoryContext, Relation, ScanSnapshot, Snapshot, TableScan};

use super::Quota;
use super::devices::Locks;
use crate::access::image::ImageShape;
use crate::access::question::table_of;
use crate::catalog::{Catalog, TableDefinition};
use crate::device::record::{Record, StoredAnswer};
use crate::log::pruned::Pruned;
use crate::log::{Log, Part, watermark};

/// One table's arguments, by the columns that they are in.
type Arguments = BTreeMap<Vec<ColumnId>, HashSet<Vec<u8>>>;

fn columns_of(arguments: &[u8]) -> Result<Vec<ColumnId>> {
    Ok(Image(arguments).values()?.into_iter().map(|(id, _)| id).collect())
}

fn for_each_answer(
    record: &Record,
    snapshot: &Snapshot,
    mut visit: impl FnMut(StoredAnswer) -> Result<()>,
) -> Result<()> {
    record.answers.visit(&[], &[], snapshot, |stored| visit(stored).map(ControlFlow::Continue))
}

/// The recorded arguments that no row had under a snapshot.
pub(super) struct Unused<'s> {
    by_table: BTreeMap<TableId, Arguments>,
    snapshot: &'s Snapshot,
}

impl<'s> Unused<'s> {
    /// It may wait for a table's lock, and so must come before anything is removed.
    pub fn find(catalog: &Catalog, snapshot: &'s Snapshot) -> Result<Self> {
        let mut by_table = BTreeMap::<TableId, Arguments>::new();
        Record::for_each(snapshot, |record| {
            for_each_answer(&record, snapshot, |StoredAnswer { key, arguments, .. }| {
                if !arguments.is_empty() {
                    let of_table = by_table.entry(table_of(key.question)).or_default();
                    of_table.entry(columns_of(&arguments)?).or_default().insert(arguments);
                }
                Ok(())
            })
        })?;
        for (&id, arguments) in &mut by_table {
            if let Some(table) = catalog.table(id) {
                strike_those_of_rows(arguments, table, snapshot)?;
            }
        }
        Ok(Self { by_table, snapshot })
    }
}

/// An answer that no row has ever passed goes only if its table is among those `just_pruned`. Most of those
/// are listed by the policy, and would come back with the next download.
pub(super) fn prune(
    Unused { by_table: mut unused, snapshot }: Unused,
    pruned: Pruned,
    just_pruned: &BTreeSet<TableId>,
    locks: &mut Locks,
    quota: &mut Quota,
) -> Result<()> {
    if quota.left() == 0 || pruned.version == 0 {
        return Ok(());
    }
    strike_those_of_images(&mut unused, pruned)?;
    let is_candidate = |stored: &StoredAnswer| {
        stored.answer.has_passed || just_pruned.contains(&table_of(stored.key.question))
    };
    let (settled, now) = (watermark::settled(snapshot)?, Snapshot::latest());
    Record::for_each(&now, |listed| {
        let mut gone = Vec::new();
        for_each_answer(&listed, &now, |stored| {
            let mut of_table = unused.get(&table_of(stored.key.question)).into_iter().flatten();
            if is_candidate(&stored) && of_table.any(|(_, all)| all.contains(&stored.arguments)) {
                gone.push(stored);
            }
            Ok(())
        })?;
        gone.truncate(quota.left() as usize);
        if gone.is_empty() || !locks.take(listed.device)? {
            return Ok(());
        }
        let mut record = listed.reload()?;
        let (_, tables) = record.state.thinned.get_or_insert((settled, BTreeSet::new()));
        for StoredAnswer { key, arguments, .. } in gone {
            tables.insert(table_of(key.question));
            record.answers.set(key, &arguments, None);
            quota.removed += 1;
        }
        // Its place can be one of those arguments.
        record.state.sweep = None;
        record.save_upkeep()
    })
}

fn strike_those_of_rows(
    arguments: &mut Arguments,
    table: &TableDefinition,
    snapshot: &Snapshot,
) -> Result<()> {
    let Some(root) = table.relation.and_then(|id| Relation::try_open(id, Lock::AccessShare)) else {
        return Ok(());
    };
    let (mut packed, mut memory) = (Vec::new(), MemoryContext::new());
    for leaf in root.leaves(Lock::AccessShare) {
        if snapshot.predates_rewrite_of(&leaf) {
            arguments.clear();
        }
        let attributes = leaf.attributes();
        let shape_of = |ids: &Vec<ColumnId>| {
            let all = attributes.iter().map(|it| (table.id_in_images(&it.name), it));
            ImageShape::new(all.filter(|(id, _)| ids.contains(id)))
        };
        let mut left = Vec::from_iter(arguments.iter_mut().map(|(ids, all)| (shape_of(ids), all)));
        // A value's output function may be a user's.
        root.as_owner(|| -> Result<()> {
            let mut rows = TableScan::new(&leaf, ScanSnapshot::Of(snapshot));
            while let Some(row) = rows.next_row().filter(|_| !left.is_empty()) {
                memory.reset();
                left.retain_mut(|(shape, all)| {
                    shape.pack_into(&mut packed, |number| row.get(number), &memory);
                    all.remove(&packed);
                    !all.is_empty()
                });
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// A device that has yet to hear of such a delete still holds a row under that answer.
fn strike_those_of_images(unused: &mut BTreeMap<TableId, Arguments>, pruned: Pruned) -> Result<()> {
    let log = Log::open()?;
    for part in [Part::Unbucketed, Part::Bucketed] {
        let rest = Position::start_of(pruned.scanned + 1)..=Position(i64::MAX);
        log.visit_to_remove(part, rest, |stored, _| {
            let image = stored.control()?.and_then(|mut control| control.image_mut().copied());
            let of_table = unused.get_mut(&LogKey::split(stored.log_key)?.0);
            if let Some((image, arguments)) = image.zip(of_table) {
                let values = image.values()?;
                for (ids, all) in arguments {
                    all.remove(&Image::pack(
                        values.iter().copied().filter(|it| ids.contains(&it.0)),
                    ));
                }
            }
            Ok(true)
        })?;
    }
    Ok(())
}
