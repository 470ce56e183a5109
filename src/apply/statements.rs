//! The SQL by which an apply writes a table, so that privileges, policies, constraints and
//! triggers act as they do on any write.

use std::collections::HashMap;

use crate::pg::catalogs::acl::Privilege;
use crate::pg::catalogs::lookup::quote;
use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::query::spi::{Plan, Spi, TriggerQueue};
use crate::pg::runtime::memory::Arena;
use crate::pg::values::field::Field;
use crate::pg::{Oid, TIDOID};
use crate::table::{Layout, Located};

/// A payload can name any subset of columns, each with a plan of its own.
const MAX_PLANS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Verb {
    /// That many rows.
    Insert(usize),
    Update,
    Delete,
    /// Sets one column to itself.
    Touch,
}

pub(super) struct Statements<'c> {
    spi: &'c Spi,
    root: &'c Relation,
    layout: &'c Layout,
    /// Under RLS an index cannot serve a key whose equality is not leakproof, but a tuple id always
    /// finds the row. Naming it takes SELECT on the whole table.
    by_tid: bool,
    plans: HashMap<(Verb, Vec<usize>), Plan<'c>>,
    inserted: usize,
}

impl<'c> Statements<'c> {
    pub fn new(spi: &'c Spi, root: &'c Relation, layout: &'c Layout) -> Self {
        Self {
            spi,
            root,
            layout,
            by_tid: root.grants(Privilege::Select),
            plans: HashMap::new(),
            inserted: 0,
        }
    }

    /// The parameters are, for each row, the key and then `columns`; and last the tuple id, if used.
    fn prepare(&self, verb: Verb, columns: &[usize]) -> Plan<'c> {
        let key = &self.layout.key;
        let named: Vec<_> =
            key.iter().chain(columns.iter().map(|&index| &self.layout.columns[index])).collect();
        let mut types: Vec<Oid> = named.iter().map(|column| column.codec.base_type()).collect();
        let list = |items: &mut dyn Iterator<Item = String>, separator| {
            items.collect::<Vec<_>>().join(separator)
        };
        let table = self.root.qualified_name();
        if let Verb::Insert(rows) = verb {
            let names = list(&mut named.iter().map(|column| quote(&column.name)), ", ");
            let row = |n: usize| {
                list(&mut (1..=named.len()).map(|at| format!("${}", n * named.len() + at)), ", ")
            };
            let values = list(&mut (0..rows).map(row), "), (");
            return self.spi.prepare(
                &format!("INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE VALUES ({values})"),
                types.repeat(rows),
            );
        }
        let index = Relation::open(self.layout.key_index, Lock::Read);
        let mut equal = key.iter().enumerate().map(|(n, part)| {
            index.equality_sql(
                n,
                (&quote(&part.name), part.codec.declared_type()),
                (&format!("${}", n + 1), types[n]),
            )
        });
        let mut condition = list(&mut equal, " AND ");
        if self.by_tid {
            types.push(TIDOID);
            condition += &format!(" AND ctid OPERATOR(pg_catalog.=) ${}", types.len());
        }
        // Rows of inheritance children are not synced.
        let table = if self.root.is_partitioned() { table } else { format!("ONLY {table}") };
        let mut assignments = named
            .iter()
            .enumerate()
            .skip(key.len())
            .map(|(n, column)| format!("{} = ${}", quote(&column.name), n + 1));
        let sql = match verb {
            Verb::Update => {
                format!("UPDATE {table} SET {} WHERE {condition}", list(&mut assignments, ", "))
            }
            Verb::Delete => format!("DELETE FROM {table} WHERE {condition}"),
            _ => {
                let column = quote(&self.layout.columns.first().unwrap_or(&key[0]).name);
                format!("UPDATE {table} SET {column} = {column} WHERE {condition}")
            }
        };
        self.spi.prepare(&sql, types)
    }

    fn run(
        &mut self,
        verb: Verb,
        columns: &[usize],
        arguments: &[Field],
        queue: &TriggerQueue,
    ) -> usize {
        let name = (verb, columns.to_vec());
        if !self.plans.contains_key(&name) {
            if self.plans.len() == MAX_PLANS {
                self.plans.clear();
            }
            self.plans.insert(name.clone(), self.prepare(verb, columns));
        }
        self.plans[&name].execute(arguments, queue) as usize
    }

    /// Returns whether all rows were inserted.
    pub fn insert(
        &mut self,
        rows: usize,
        columns: &[usize],
        arguments: &[Field],
        queue: &TriggerQueue,
    ) -> bool {
        // A plan made while the table was tiny may scan it, which must not go on as it grows.
        if (self.inserted + rows).ilog2() > self.inserted.max(128).ilog2() {
            self.plans.retain(|(verb, _), _| matches!(verb, Verb::Insert(_)));
        }
        self.inserted += rows;
        self.run(Verb::Insert(rows), columns, arguments, queue) == rows
    }

    /// Returns whether the statement reached the row.
    pub fn on_row(
        &mut self,
        verb: Verb,
        row: Located,
        columns: &[usize],
        values: &[Field],
        queue: &TriggerQueue,
    ) -> bool {
        let arena = Arena::new();
        let tid = self.by_tid.then(|| Field::from_tid(row.row.tid(), &arena));
        let key = row
            .layout
            .key_parts(row.row)
            .zip(&self.layout.key)
            .map(|(part, column)| column.codec.as_base(part));
        self.run(
            verb,
            columns,
            &key.chain(values.iter().copied()).chain(tid).collect::<Vec<_>>(),
            queue,
        ) == 1
    }
}
