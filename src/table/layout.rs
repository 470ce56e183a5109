//! Joins a table's stored definition to the attributes of one relation: the table or a partition.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use cloudsync_crdt::{ColumnId, Hint, NewEntry};
use cloudsync_error::{Error, Result, required};
use cloudsync_pg::{AttNum, Attribute, Lock, MemoryContext, Oid, Relation, Row, lookup};
use cloudsync_wire::Value;

use crate::access::image::ImageShape;
use crate::access::scope::ScopeColumn;
use crate::cache::{self, Cache};
use crate::catalog::{Catalog, ColumnDefinition, TableDefinition};
use crate::codec::Codec;

#[derive(Debug)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    pub number: AttNum,
    pub codec: Codec,
    /// What separates its blocks, or `None` unless it is a block column.
    pub delimiter: Option<String>,
    /// Whether a unique index other than the primary key may depend on it.
    pub is_constrained: bool,
    /// Whether a row that has NULL in it may have no clock for it.
    pub may_lack_clock: bool,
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
    /// In the order of their slots.
    pub scopes: Vec<ScopeColumn>,
    /// It is empty if the table is not tracked, or has never had a policy or a scope on a column.
    pub image: ImageShape,
    /// Whether a new row's history is one entry of plain columns.
    pub fits_one_entry: bool,
    /// The columns that the table's SELECT policies read.
    pub policy_columns: Vec<AttNum>,
    /// The last column that checking a row reads. Reading it first takes the row apart in one step.
    pub last_checked_column: AttNum,
    /// This relation's attribute numbers, indexed by the root's. A partition's can differ.
    numbers: Vec<AttNum>,
    /// Index into `columns`, by column id.
    by_id: Vec<Option<usize>>,
}

#[derive(Default)]
struct Layouts {
    /// By relation. `None` for one that is not synced.
    by_relation: BTreeMap<u32, Option<Rc<Layout>>>,
    /// The relation whose invalidation means that our catalog has changed, and all layouts with it.
    catalog_announced_on: Oid,
}

impl cache::Contents for Layouts {
    fn forget(&mut self, relation: Oid) {
        if relation == self.catalog_announced_on {
            self.by_relation.clear();
        }
        self.by_relation.retain(|&id, layout| match layout {
            // A partition's layout also depends on its root.
            Some(layout) => id != relation.to_u32() && layout.table.relation != Some(relation),
            // Any table that was not synced may just have become a partition of one that is.
            None => false,
        });
    }
}

thread_local! {
    static LAYOUTS: Cache<Layouts> = Cache::default();
}

/// The codec for the attribute's type, under the column's settings.
pub fn codec_of(column: &ColumnDefinition, attribute: &Attribute) -> Codec {
    let codec = Codec::new(attribute.type_id, attribute.type_modifier);
    match column {
        ColumnDefinition { is_sent_as_text: true, .. } => codec.sending_text(),
        ColumnDefinition { is_sent_as_json: true, .. } => codec.sending_json(),
        _ => codec,
    }
}

fn out_of_step(table: &TableDefinition, how: &str) -> Error {
    Error::wrong_state(
        format!("synced table \"{}\" {how}", table.name),
        "If a restore is running, wait for its end. Otherwise call cloudsync_commit_alter for the table.",
    )
}

fn find_attribute<'a>(
    table: &TableDefinition,
    attributes: &'a [Attribute],
    name: &str,
) -> Result<&'a Attribute> {
    let found = attributes.iter().find(|attribute| attribute.name == name);
    found.ok_or_else(|| out_of_step(table, &format!("has no column \"{name}\"")))
}

/// Matches attributes by name, and returns a relation's numbers indexed by those of its root.
fn map_numbers(
    table: &TableDefinition,
    of_root: &[Attribute],
    of_relation: &[Attribute],
) -> Result<Vec<AttNum>> {
    let highest = of_root.last().map_or(0, |last| last.number as usize);
    let mut numbers = vec![0; highest + 1];
    for attribute in of_root {
        numbers[attribute.number as usize] =
            find_attribute(table, of_relation, &attribute.name)?.number;
    }
    Ok(numbers)
}

fn bind_scopes(table: &TableDefinition, attributes: &[Attribute]) -> Result<Vec<ScopeColumn>> {
    let mut scopes = Vec::new();
    for scope in &table.scopes {
        let column = required(table.column(scope.column))?;
        let attribute = find_attribute(table, attributes, &column.name)?;
        let unsuitable = || out_of_step(table, "has a scope of a type that is not suitable");
        scopes.push(ScopeColumn::bind(scope, attribute).ok_or_else(unsuitable)?);
    }
    Ok(scopes)
}

/// The columns that the root's SELECT policies read, translated through `numbers`.
fn policy_columns(
    root: &Relation,
    root_attributes: &[Attribute],
    numbers: &[AttNum],
) -> Vec<AttNum> {
    let read = root.policy_columns();
    let reads_whole_row = read.contains(&0);
    let all = root_attributes.iter().map(|attribute| attribute.number);
    all.filter(|it| reads_whole_row || read.contains(it)).map(|it| numbers[it as usize]).collect()
}

/// The definition may not list all of these yet, as after the restore of an earlier release's dump.
fn image_shape(
    table: &TableDefinition,
    attributes: &[Attribute],
    scopes: &[ScopeColumn],
    policy_columns: &[AttNum],
) -> Result<ImageShape> {
    // Until the extension is updated, backends with the earlier library may still read the log.
    if table.is_untracked || table.tracking.is_none() && !Catalog::cached()?.has_library_format() {
        return Ok(ImageShape::default());
    }
    let is_held = |attribute: &&Attribute| {
        let mut listed = table.tracking.iter().flat_map(|tracking| tracking.columns.values());
        policy_columns.contains(&attribute.number)
            || scopes.iter().any(|scope| scope.number == attribute.number)
            || listed.any(|name| *name == attribute.name)
    };
    let held = attributes.iter().filter(is_held);
    Ok(ImageShape::new(held.map(|attribute| (table.id_in_images(&attribute.name), attribute))))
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

    /// The relation need not be part of the table any more, but must have its columns.
    pub fn build(table: Rc<TableDefinition>, relation: &Relation) -> Result<Self> {
        let attributes = relation.attributes();
        let mut constraints = relation.indexes();
        constraints.retain(|index| index.is_unique && !index.is_primary);
        let bind = |column: &ColumnDefinition| {
            let attribute = find_attribute(&table, &attributes, &column.name)?;
            let mut codec = codec_of(column, attribute);
            // A column that refers to a key must be spelled as that is, or the two would not join.
            let refers =
                || relation.foreign_keys().iter().any(|it| it.columns.contains(&attribute.number));
            if !table.spells_keys_for_sqlite && (table.key.contains(&column.id) || refers()) {
                codec = codec.spelling_as_postgres();
            }
            Ok(Column {
                id: column.id,
                name: column.name.clone(),
                number: attribute.number,
                codec,
                delimiter: column.delimiter().map(str::to_owned),
                may_lack_clock: column.is_sparse && !attribute.not_null,
                is_constrained: constraints
                    .iter()
                    .any(|index| !index.is_plain || index.columns.contains(&attribute.number)),
            })
        };
        let key = table.key_columns().map(bind).collect::<Result<Vec<_>>>()?;
        let columns = table.other_columns().map(bind).collect::<Result<Vec<_>>>()?;
        let scopes = bind_scopes(&table, &attributes)?;
        let index = relation
            .primary_key()
            .filter(|index| index.columns.iter().eq(key.iter().map(|part| &part.number)));
        let index = index.ok_or_else(|| out_of_step(&table, "has lost its primary key"))?;

        let root = Relation::open(table.relation.unwrap_or(relation.id()), Lock::AccessShare);
        let root_attributes = root.attributes();
        let numbers = map_numbers(&table, &root_attributes, &attributes)?;
        let policy_columns = policy_columns(&root, &root_attributes, &numbers);

        let image = image_shape(&table, &attributes, &scopes, &policy_columns)?;

        let key_numbers = key.iter().map(|part| part.number);
        let last_checked_column =
            key_numbers.chain(policy_columns.iter().copied()).fold(1, AttNum::max);
        let mut by_id = vec![None; table.last_column_id as usize + 1];
        for (index, column) in columns.iter().enumerate() {
            by_id[column.id as usize] = Some(index);
        }
        let is_plain =
            table.cl_floor == 0 && columns.iter().all(|column| column.delimiter.is_none());
        Ok(Self {
            table,
            relation: relation.id(),
            key_index: index.id,
            key_is_deferrable: !index.is_immediate,
            fits_one_entry: is_plain && NewEntry::can_hold(columns.len()),
            key,
            columns,
            scopes,
            image,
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

    /// It may be part of the key.
    pub fn column(&self, id: ColumnId) -> Option<&Column> {
        self.key.iter().chain(&self.columns).find(|column| column.id == id)
    }

    /// A synced column's value as images have it, whatever the column's settings.
    pub fn plain_value<'a>(
        &self,
        row: Row<'a>,
        id: ColumnId,
        memory: &'a MemoryContext,
    ) -> Option<Value<'a>> {
        let column = self.column(id)?;
        Some(
            self.image
                .value_of(row, column.number, memory)
                .unwrap_or_else(|| column.codec.encode(row.get(column.number), memory)),
        )
    }

    #[inline]
    pub fn number_of_root_column(&self, number: AttNum) -> AttNum {
        self.numbers[number as usize]
    }

    /// The number by which a hint names this relation: its oid if it is a partition, or else zero.
    #[inline]
    pub fn partition(&self) -> u32 {
        if self.table.relation == Some(self.relation) { 0 } else { self.relation.to_u32() }
    }

    #[inline]
    pub fn hint(&self, row: Row) -> Hint {
        Hint { partition: self.partition(), block: row.tid().block, offset: row.tid().offset }
    }
}
