//! What the running DDL command has done to a relation's attributes.
//!
//! An event trigger runs after the command. But the catalog rows that the command has replaced are
//! still there, and a snapshot with the command's own number sees them.

use pgrx::pg_sys::{self, Oid};

use crate::catalogs::relation::{AttNum, Lock, Relation};
use crate::storage::scan::{Compare, IndexScan};
use crate::storage::snapshot::{ScanSnapshot, Snapshot};
use crate::values::datum::TypedDatum;
use crate::values::types::Type;

const PG_ATTRIBUTE: u32 = 1249;
/// Its index on `attrelid` and `attnum`.
const BY_RELATION_AND_NUMBER: u32 = 2659;

struct StoredAttribute {
    number: AttNum,
    /// Invalid if the attribute is dropped.
    type_id: Oid,
    type_modifier: i32,
}

/// The type that a column had before the command, which must have locked the table.
pub fn type_before_command(relation: Oid, column: AttNum) -> Option<Type> {
    let attributes = stored_attributes(relation, &before_command());
    let attribute = attributes.into_iter().find(|attribute| attribute.number == column)?;
    let is_dropped = attribute.type_id == Oid::INVALID;
    (!is_dropped).then(|| Type::new(attribute.type_id, attribute.type_modifier))
}

/// Whether the command has added an attribute to a table, view or composite type.
pub fn has_gained_attributes(relation: Oid) -> bool {
    // A dropped attribute keeps its row, so the count never falls.
    let before = stored_attributes(relation, &before_command()).len();
    stored_attributes(relation, &Snapshot::latest()).len() > before
}

/// The type of a relation's rows, unless the relation is gone.
pub fn row_type(relation: Oid) -> Option<Oid> {
    // SAFETY: a catalog lookup, which gives zero for a missing relation.
    let type_id = unsafe { pg_sys::get_rel_type_id(relation) };
    (type_id != Oid::INVALID).then_some(type_id)
}

/// Sees all that others have committed, and what this transaction wrote before the command. The
/// statement's own snapshot will not do, as it is older than the command's locks.
fn before_command() -> Snapshot {
    let statement = Snapshot::of_statement();
    let snapshot = Snapshot::latest();
    // SAFETY: both are registered. The second is a private copy, so its command id can be changed.
    unsafe {
        (*ScanSnapshot::Of(&snapshot).pointer()).curcid =
            (*ScanSnapshot::Of(&statement).pointer()).curcid
    };
    snapshot
}

fn stored_attributes(relation: Oid, snapshot: &Snapshot) -> Vec<StoredAttribute> {
    let catalog = Relation::open(PG_ATTRIBUTE.into(), Lock::AccessShare);
    let index = BY_RELATION_AND_NUMBER.into();
    let mut scan =
        IndexScan::new(&catalog, index, ScanSnapshot::Of(snapshot), &[(0, Compare::Equal)]);
    scan.seek(&[TypedDatum::from_oid(relation)]);
    let mut attributes = Vec::new();
    while let Some(row) = scan.next_row() {
        let number = row.get(pg_sys::Anum_pg_attribute_attnum as AttNum).i16();
        let type_id = row.get(pg_sys::Anum_pg_attribute_atttypid as AttNum).oid();
        let type_modifier = row.get(pg_sys::Anum_pg_attribute_atttypmod as AttNum).i32();
        if let (Some(number), Some(type_id), Some(type_modifier)) = (number, type_id, type_modifier)
        {
            attributes.push(StoredAttribute { number, type_id, type_modifier });
        }
    }
    attributes
}
