//! Finds a private table's indexes, and refuses any that the extension could not keep right.
//!
//! Until the extension is updated, a table may lack its last columns. They then count as NULL.

use std::rc::Rc;

use cloudsync_error::Result;
use cloudsync_pg::index::{Covers, Index};
use cloudsync_pg::index_list::{IndexList, MAX_INDEXES};
use cloudsync_pg::{AttNum, Lock, Oid, Relation};

use super::Private;
use super::rows::{Description, IndexDescription};

pub(super) struct Indexes {
    /// In the order of the description. There are more during `REINDEX CONCURRENTLY`.
    pub to_write: Rc<IndexList>,
    /// One for each index in the description. `None` for one that could hold no row.
    pub to_read: Vec<Option<Oid>>,
}

/// What an index must be like on the table as it is.
#[derive(PartialEq, Eq)]
struct Shape {
    columns: Vec<AttNum>,
    covers: Covers,
}

/// `None` if the index is for rows with a value in a column that the table lacks.
fn shape_of(index: &IndexDescription, table: &Description, width: usize) -> Option<Shape> {
    let number_of = |name: &str| {
        let place = table.columns.iter().take(width).position(|column| column.name == name)?;
        Some(place as AttNum + 1)
    };
    let covers = match index.covers {
        Covers::All => Covers::All,
        Covers::WhereNull(name) => number_of(name).map_or(Covers::All, Covers::WhereNull),
        Covers::WhereNotNull(name) => Covers::WhereNotNull(number_of(name)?),
    };
    let columns = index.columns.iter().map(|name| number_of(name)).collect::<Option<_>>()?;
    Some(Shape { columns, covers })
}

fn actual_shape(index: &Index, open: &Relation) -> Option<Shape> {
    if !index.is_unique || !open.is_bare_btree() {
        return None;
    }
    Some(Shape { columns: index.columns.clone(), covers: open.covers()? })
}

impl Indexes {
    pub fn find(which: Private, table: &Relation) -> Result<Self> {
        let description = which.description();
        let width = table.attributes().len();
        let wanted: Vec<_> =
            description.indexes.iter().map(|index| shape_of(index, &description, width)).collect();

        let mut found = Vec::new();
        for index in table.indexes().into_iter().filter(|index| index.is_ready) {
            let open = Relation::open(index.id, Lock::AccessShare);
            let shape = actual_shape(&index, &open).filter(|_| found.len() < MAX_INDEXES);
            let place = wanted.iter().position(|wanted| *wanted == shape);
            let (Some(shape), Some(place)) = (shape, place) else {
                let name = open.name();
                return Err(which.damaged(&format!(
                    "has the index \"{name}\", which the extension cannot maintain"
                )));
            };
            found.push((place, index, shape.covers));
        }
        found.sort_by_key(|(place, index, _)| (!index.is_valid, *place, index.id.to_u32()));

        let mut to_read = Vec::new();
        for (number, shape) in wanted.iter().enumerate() {
            let valid = found.iter().find(|(place, index, _)| *place == number && index.is_valid);
            if shape.is_some() && valid.is_none() {
                return Err(which.damaged("has lost an index"));
            }
            to_read.push(valid.map(|(_, index, _)| index.id));
        }
        let to_write = found.iter().map(|(_, index, covers)| (index.id, *covers)).collect();
        Ok(Self { to_write: Rc::new(IndexList::new(table, to_write)), to_read })
    }
}
