//! Finds a private table's indexes, and refuses any that the extension could not keep right.

use super::Private;
use crate::error::Result;
use crate::pg::Oid;
use crate::pg::catalogs::index::Index;
use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::storage::heap::IndexList;

pub(super) struct Indexes {
    /// In the order of the description. There is an extra one during `REINDEX CONCURRENTLY`.
    pub to_write: IndexList,
    /// One for each index in the description.
    pub to_read: Vec<Oid>,
}

impl Indexes {
    pub fn find(which: Private, table: &Relation) -> Result<Self> {
        let mut found = Vec::new();
        for index in table.indexes().into_iter().filter(|index| index.is_ready) {
            let open = Relation::open(index.id, Lock::Read);
            let is_plain = index.is_plain && index.is_unique && open.is_bare_btree();
            let Some(place) = place_in_description(which, &index).filter(|_| is_plain) else {
                let name = open.name();
                return Err(which.damaged(&format!(
                    "has the index \"{name}\", which the extension cannot maintain"
                )));
            };
            found.push((place, index));
        }
        found.sort_by_key(|(place, index)| (!index.is_valid, *place, index.id.to_u32()));

        let mut to_read = Vec::new();
        for wanted in 0..which.description().indexes.len() {
            let valid = found.iter().find(|(place, index)| *place == wanted && index.is_valid);
            to_read.push(valid.ok_or_else(|| which.damaged("has lost an index"))?.1.id);
        }
        let to_write = found.iter().map(|(_, index)| index.id).collect();
        Ok(Self { to_write: IndexList::new(to_write), to_read })
    }
}

fn place_in_description(which: Private, index: &Index) -> Option<usize> {
    let description = which.description();
    let name_of =
        |&number: &i16| Some(description.columns.get(usize::try_from(number - 1).ok()?)?.name);
    let names = index.columns.iter().map(name_of).collect::<Option<Vec<_>>>()?;
    description.indexes.iter().position(|described| *described == names)
}
