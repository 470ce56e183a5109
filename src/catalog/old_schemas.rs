//! What devices had under an earlier schema hash, worked out from the names that have been given up
//! since. `docs/migrations.md` describes it from outside.

use cloudsync_crdt::{ColumnId, TableId};
use cloudsync_error::{Error, Result};

use super::definition::FormerName;
use super::{Catalog, Generation, KnownHash, TableDefinition};

/// The tables and columns that some devices have.
#[derive(Debug, Clone, Copy)]
pub struct Schema {
    pub hash: u64,
    pub generation: Generation,
}

impl Schema {
    /// Stands for whichever generation is the newest.
    pub const PRESENT: Generation = Generation::MAX;
}

/// A column as an earlier schema had it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PastColumn<'a> {
    pub name: &'a str,
    pub class: &'a str,
}

impl TableDefinition {
    fn first_given_up_since(
        &self,
        column: Option<ColumnId>,
        generation: Generation,
    ) -> Option<&FormerName> {
        let later = self.former_names.iter().filter(|it| it.until >= generation);
        later.filter(|it| it.column == column).min_by_key(|it| it.until)
    }

    /// `None` if devices of that generation do not have it.
    pub fn name_in(&self, generation: Generation) -> Option<&str> {
        match self.first_given_up_since(None, generation) {
            Some(former) => (former.since <= generation).then_some(&former.name),
            None => (self.is_in_schema() && self.since <= generation).then_some(&self.name),
        }
    }

    /// The same for one of its columns.
    pub fn column_in(&self, id: ColumnId, generation: Generation) -> Option<PastColumn<'_>> {
        let (name, class, since) = match self.first_given_up_since(Some(id), generation) {
            Some(former) => (&former.name, &former.class, former.since),
            None => self.column(id).map(|now| (&now.name, &now.class, now.since))?,
        };
        (since <= generation).then_some(PastColumn { name, class })
    }

    /// Whether devices of that generation have none of the columns outside its key. Only a sentinel
    /// can then tell of a row.
    pub fn shares_only_its_key_with(&self, generation: Generation) -> bool {
        self.other_columns().all(|column| self.column_in(column.id, generation).is_none())
    }

    /// Whether the `later` generation has the table, or any column of it, under a name that the
    /// `earlier` did not give to the same.
    pub fn has_gained_between(&self, earlier: Generation, later: Generation) -> bool {
        let name_of = |id, generation| self.column_in(id, generation).map(|column| column.name);
        let is_new = |id| name_of(id, later).is_some_and(|name| Some(name) != name_of(id, earlier));
        self.name_in(later).is_some_and(|name| {
            Some(name) != self.name_in(earlier) || self.columns.iter().any(|it| is_new(it.id))
        })
    }

    /// Why devices of that generation could not make sense of its changes.
    fn obstacle_for(&self, generation: Generation) -> Option<String> {
        if self.former_names.is_empty() {
            return None;
        }
        let table = self.name_in(generation)?;
        if self.was_rekeyed {
            return Some(format!("the primary key of table \"{table}\" has been replaced"));
        }
        self.columns.iter().filter(|_| self.is_in_schema()).find_map(|now| {
            let PastColumn { name, class } = self.column_in(now.id, generation)?;
            (class != now.class).then(|| {
                format!(
                    "column \"{name}\" of table \"{table}\" has changed from {class} to {}",
                    now.class
                )
            })
        })
    }
}

impl Catalog {
    pub fn present_schema(&self) -> Schema {
        Schema { hash: self.schema_hash, generation: Schema::PRESENT }
    }

    /// Every hash that this database has had, the newest first.
    pub fn hashes(&self) -> Vec<u64> {
        let mut hashes: Vec<_> = self.known_hashes.keys().copied().collect();
        hashes.sort_by_key(|hash| {
            (-self.known_hashes[hash].generation, *hash != self.schema_hash, *hash)
        });
        hashes
    }

    /// The error says why its tables and columns are not known.
    pub fn describe(&self, hash: u64) -> Result<Schema, String> {
        match self.known_hashes.get(&hash) {
            _ if hash == self.schema_hash => Ok(self.present_schema()),
            Some(&KnownHash { generation, is_described: true, .. }) => {
                Ok(Schema { hash, generation })
            }
            Some(_) => {
                Err("it was given up before release 0.3.0, so its columns are not known".into())
            }
            None => Err("this database has never had it".into()),
        }
    }

    /// The error says why downloads cannot be made for it.
    pub fn servable(&self, hash: u64) -> Result<Schema, String> {
        let schema = self.describe(hash)?;
        if schema.generation == Schema::PRESENT {
            return Ok(schema);
        }
        self.all_tables().find_map(|it| it.obstacle_for(schema.generation)).map_or(Ok(schema), Err)
    }

    pub fn schema_to_serve(&self, hash: u64) -> Result<Schema> {
        self.servable(hash).map_err(|reason| {
            let hint = match self.describe(hash) {
                Ok(_) => "Update the app, and have it run the script of cloudsync_device_migration.",
                Err(_) => "If a restore has undone a migration, run that again. Otherwise see the hashes in cloudsync_schemas, and set the device up anew if it has none of them.",
            };
            let hash = hash.cast_signed();
            Error::wrong_state(format!("schema hash {hash} cannot be served: {reason}"), hint)
        })
    }

    /// Those that are no longer synced too.
    pub fn all_tables(&self) -> impl Iterator<Item = &TableDefinition> {
        self.tables.values().map(|table| &**table)
    }

    /// Of the synced tables, those that have gained a name between the two.
    pub fn gained_between(
        &self,
        earlier: Generation,
        later: Generation,
    ) -> impl Iterator<Item = TableId> {
        self.synced().filter(move |it| it.has_gained_between(earlier, later)).map(|it| it.id)
    }
}

#[cfg(test)]
mod tests;
