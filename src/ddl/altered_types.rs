//! Follows DDL on a type, which changes how its values read in tables that the command never
//! touches: a renamed label of an enum, or an attribute that a composite type gains or loses.

use cloudsync_crdt::ColumnId;
use cloudsync_error::{Error, Result, required};
use cloudsync_pg::ddl::Relabelling;
use cloudsync_pg::types::{Type, type_contains};
use cloudsync_pg::{Lock, Oid, Relation, lookup};

use super::recording;
use crate::access::control::images;
use crate::access::declare::tracking;
use crate::capture::Backfill;
use crate::capture::rewrite::{Affected, Rewrite};
use crate::catalog::{Catalog, CatalogChange, TableDefinition};

pub enum AlteredTypes<'a> {
    Enum(&'a Relabelling),
    Composites(&'a [Oid]),
}

impl AlteredTypes<'_> {
    /// Which values of a column of this type now read differently, if any do.
    fn affected_in(&self, column_type: Oid) -> Option<Affected> {
        match *self {
            Self::Composites(altered) => {
                type_contains(column_type, &|it| altered.contains(&it)).then_some(Affected::NotNull)
            }
            Self::Enum(labels) if !type_contains(column_type, &|it| it == labels.type_id) => None,
            Self::Enum(labels) if Type::new(column_type, -1).base() == labels.type_id => {
                Some(Affected::EqualTo(labels.new.clone()))
            }
            Self::Enum(labels) => {
                // Arrays, ranges and composites escape these two characters, and no other.
                let plain_runs = labels.new.split(['"', '\\']);
                let longest = plain_runs.max_by_key(|run| run.len()).unwrap_or_default();
                Some(Affected::Containing(longest.to_owned()))
            }
        }
    }

    /// Fails if the table's keys would change in place.
    fn rewrite_of(&self, table: &TableDefinition) -> Result<Rewrite> {
        let root = required(table.relation)?;
        let mut rewrite = Rewrite::default();
        for column in &table.columns {
            let Some(column_type) = lookup::column_type(root, &column.name) else { continue };
            let Some(affected) = self.affected_in(column_type) else { continue };
            if table.key.contains(&column.id) {
                return Err(self.is_in_key_of(table));
            }
            rewrite.columns.push((column.id, affected));
        }
        Ok(rewrite)
    }

    fn is_in_key_of(&self, table: &TableDefinition) -> Error {
        let (what, hint) = match self {
            Self::Enum(_) => {
                ("this enum's labels", "Add the new label, and UPDATE the rows to it.")
            }
            Self::Composites(_) => {
                ("this type's attributes", "Create a new type, and give the key column that type.")
            }
        };
        let message = format!("{what} are part of the key of the synced table \"{}\"", table.name);
        Error::unsupported(message, hint)
    }

    /// Records the values that have changed, in every synced table. Only those tables are locked.
    pub fn follow(&self) -> Result<()> {
        for table in Catalog::current()?.synced() {
            if self.rewrite_of(table)?.is_empty() && self.in_images_of(table)?.is_empty() {
                continue;
            }
            let relation = required(table.relation)?;
            let Some(root) = Relation::try_open(relation, Lock::ShareRowExclusive) else {
                continue;
            };
            drop(root);
            // The table may have changed before its lock was granted.
            let Some(table) = Catalog::current()?.table_of(relation).cloned() else { continue };
            let rewrite = self.rewrite_of(&table)?;
            self.revise_images(&table)?;
            recording::start_capture(&table.leaves(), Backfill::Rewritten(&rewrite))?;
        }
        Ok(())
    }

    /// The columns of a tracked table's images whose values now read differently.
    fn in_images_of(&self, table: &TableDefinition) -> Result<Vec<(ColumnId, Affected)>> {
        let root = required(table.relation)?;
        let columns = table.tracking.iter().flat_map(|tracking| &tracking.columns);
        let affected = |(&id, name): (_, &String)| {
            Some((id, self.affected_in(lookup::column_type(root, name)?)?))
        };
        Ok(columns.filter_map(affected).collect())
    }

    /// A label is renamed in the images too. Any other old value ceases to count.
    fn revise_images(&self, table: &TableDefinition) -> Result<()> {
        let root = Relation::open(required(table.relation)?, Lock::NoLock);
        let mut now = table.clone();
        tracking::follow_columns(&root, &mut now);
        let affected = self.in_images_of(&now)?;
        if affected.is_empty() {
            return Ok(());
        }
        let mut of_enum = Vec::new();
        for (id, affected) in affected {
            let images = required(now.tracking.as_mut())?;
            if matches!(affected, Affected::EqualTo(_)) {
                of_enum.push(id);
            } else {
                let name = images.columns[&id].clone();
                tracking::forget_columns(images, |it| it == name);
            }
        }
        tracking::follow_columns(&root, &mut now);
        if now != *table {
            CatalogChange::begin()?.put_table(now)?;
        }
        match *self {
            Self::Enum(labels) => images::revise(&root, Some((labels, &of_enum))),
            Self::Composites(_) => images::revise(&root, None),
        }
    }
}
