//! Joins a table's stored definition to the attributes of one relation: the table or a partition.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use cloudsync_crdt::{ColumnId, Hint, NewEntry};

use crate::cache::{self, Cache};
use crate::catalog::{Catalog, ColumnDefinition, TableDefinition};
use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::pg::Oid;
use crate::pg::catalogs::lookup;
use crate::pg::catalogs::relation::{AttNum, Attribute, Lock, Relation};
use crate::pg::storage::row::Row;

#[derive(Debug)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    /// With A to Z lowered.
    pub wire_name: Vec<u8>,
    pub number: AttNum,
    pub codec: Codec,
    /// `None` unless it is a block column.
    pub delimiter: Option<String>,
    /// Whether a value in it can collide with another row's.
    pub is_constrained: bool,
}

#[derive(Debug)]
pub struct Layout {
    pub table: Rc<TableDefinition>,
    pub relation: Oid,
    pub key_index: Oid,
    pub key_is_deferrable: bool,
    pub key: Vec<Column>,
    /// The synced columns outside the key, in declared order.
    pub columns: Vec<Column>,
    /// Whether a new row's history is one entry of plain columns.
    pub fits_one_entry: bool,
    /// The columns that the table's SELECT policies read.
    pub policy_columns: Vec<AttNum>,
    /// The last column that checking a row reads. Reading it first takes the row apart in one step.
    pub last_checked_column: AttNum,
    /// This relation's number for each of the synced root's.
    numbers: Vec<AttNum>,
    /// Index into `columns`, by column id.
    by_id: Vec<Option<usize>>,
}

#[derive(Default)]
struct Layouts {
    /// By relation. `None` for one that is not synced.
    by_relation: BTreeMap<u32, Option<Rc<Layout>>>,
    /// Where a change to the catalog that they were built from is announced.
    catalog_announced_on: Oid,
}

impl cache::Contents for Layouts {
    fn forget(&mut self, relation: Oid) {
        if relation == self.catalog_announced_on {
            self.by_relation.clear();
        }
        // A partition's layout depends on its root, and an unsynced table may just have got one.
        self.by_relation.retain(|&id, layout| {
            id != relation.to_u32()
                && layout.as_ref().is_some_and(|it| it.table.relation != Some(relation))
        });
    }
}

thread_local! {
    static LAYOUTS: Cache<Layouts> = Cache::default();
}

fn out_of_step(table: &TableDefinition, how: &str) -> Error {
    Error::wrong_state(
        format!("synced table \"{}\" {how}", table.name),
        "If a restore is running, wait for its end. Otherwise call cloudsync_commit_alter for the table.",
    )
}

impl Layout {
    /// `None` if the relation, which must be locked, is not a synced table or a partition of one.
    #[inline]
    pub fn of(relation: &Relation) -> Result<Option<Rc<Self>>> {
        let id = relation.id().to_u32();
        let announced_on = Cell::new(Oid::INVALID);
        let build = || {
            let catalog = Catalog::cached()?;
            announced_on.set(catalog.announced_on);
            match catalog.table_of(lookup::partition_root(relation.id())) {
                Some(table) => Ok(Some(Rc::new(Self::build(table.clone(), relation)?))),
                None => Ok(None),
            }
        };
        let remember = |layouts: &mut Layouts, layout| {
            layouts.catalog_announced_on = announced_on.get();
            layouts.by_relation.insert(id, layout);
        };
        LAYOUTS.with(|cache| {
            cache.get_or_build(|layouts| layouts.by_relation.get(&id).cloned(), build, remember)
        })
    }

    /// For a relation that was synced when it was locked.
    pub fn of_synced(relation: &Relation) -> Result<Rc<Self>> {
        Self::of(relation)?.ok_or_else(|| {
            Error::retry(format!("table \"{}\" has just ceased to be synced", relation.name()))
        })
    }

    fn build(table: Rc<TableDefinition>, relation: &Relation) -> Result<Self> {
        let attributes = relation.attributes();
        let attribute = |name: &str| -> Result<&Attribute> {
            let found = attributes.iter().find(|attribute| attribute.name == name);
            found.ok_or_else(|| out_of_step(&table, &format!("has no column \"{name}\"")))
        };
        let mut constraints = relation.indexes();
        constraints.retain(|index| index.is_unique && !index.is_primary);
        let bind = |column: &ColumnDefinition| {
            attribute(&column.name).map(|attribute| Column {
                id: column.id,
                name: column.name.clone(),
                wire_name: column.name.as_bytes().to_ascii_lowercase(),
                number: attribute.number,
                codec: Codec::new(attribute.type_id, attribute.type_modifier),
                delimiter: column.delimiter().map(str::to_owned),
                is_constrained: constraints
                    .iter()
                    .any(|index| !index.is_plain || index.columns.contains(&attribute.number)),
            })
        };
        let key = table.key_columns().map(bind).collect::<Result<Vec<_>>>()?;
        let columns = table.other_columns().map(bind).collect::<Result<Vec<_>>>()?;
        let index = relation
            .primary_key()
            .filter(|index| index.columns.iter().eq(key.iter().map(|part| &part.number)));
        let index = index.ok_or_else(|| out_of_step(&table, "has lost its primary key"))?;

        let root = Relation::open(table.relation.unwrap_or(relation.id()), Lock::Read);
        let root_attributes = root.attributes();
        let mut numbers =
            vec![0; root_attributes.last().map_or(0, |last| last.number as usize) + 1];
        for of_root in &root_attributes {
            numbers[of_root.number as usize] = attribute(&of_root.name)?.number;
        }
        let read = root.policy_columns();
        let is_read =
            |attribute: &&Attribute| read.contains(&0) || read.contains(&attribute.number);
        let policy_columns: Vec<_> = root_attributes
            .iter()
            .filter(is_read)
            .map(|read| numbers[read.number as usize])
            .collect();

        let last_checked_column = key
            .iter()
            .map(|part| part.number)
            .chain(policy_columns.iter().copied())
            .fold(1, AttNum::max);
        let mut by_id = vec![None; table.last_column_id as usize + 1];
        columns
            .iter()
            .enumerate()
            .for_each(|(index, column)| by_id[column.id as usize] = Some(index));
        let (relation, key_index, key_is_deferrable) =
            (relation.id(), index.id, !index.is_immediate);
        Ok(Self {
            table,
            relation,
            key_index,
            key_is_deferrable,
            fits_one_entry: NewEntry::can_hold(columns.len())
                && columns.iter().all(|column| column.delimiter.is_none()),
            key,
            columns,
            policy_columns,
            last_checked_column,
            numbers,
            by_id,
        })
    }

    #[inline]
    pub fn index_of(&self, column: ColumnId) -> Option<usize> {
        *self.by_id.get(column as usize)?
    }

    #[inline]
    pub fn number_of_root_column(&self, number: AttNum) -> AttNum {
        self.numbers[number as usize]
    }

    /// What a hint calls this relation.
    #[inline]
    pub fn partition(&self) -> u32 {
        if self.table.relation == Some(self.relation) { 0 } else { self.relation.to_u32() }
    }

    #[inline]
    pub fn hint(&self, row: Row) -> Hint {
        Hint { partition: self.partition(), block: row.tid().block, offset: row.tid().offset }
    }
}
