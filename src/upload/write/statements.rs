//! The SQL by which an upload writes a table, so that privileges, policies, constraints and
//! triggers act as they do on any write.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::CStr;

use cloudsync_pg::lookup::quote;
use cloudsync_pg::spi::{Plan, Spi, TriggerQueue};
use cloudsync_pg::types::INT8OID;
use cloudsync_pg::{Lock, MemoryContext, Oid, Privilege, Relation, TIDOID, TypedDatum, settings};

use crate::table::{Column, Layout, Located};

/// Bounds the cache of plans. A payload can name any subset of columns, and each needs its own plan.
const MAX_PLANS: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Verb {
    /// Inserts this many rows.
    Insert(usize),
    /// Sets these columns, as indexes into the layout's, to their defaults as well.
    Update {
        defaulted: Vec<usize>,
    },
    Delete,
    /// Sets one column to itself, to learn whether the caller may update the row.
    Touch,
}

/// What has become of a statement on one row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Written,
    /// A BEFORE trigger has returned NULL.
    Skipped,
    /// A policy hides the row, or keeps the statement from it.
    Denied,
}

/// PostgreSQL counts neither a row that a policy hides nor one that a trigger skips. But it evaluates a condition
/// that is not leakproof only for a row that the policies have passed. So such a condition sets this parameter.
const REACHED: &CStr = c"cloudsync_upload.reached";

thread_local! {
    /// Gives each statement another value to set.
    static PROBES: Cell<i64> = const { Cell::new(0) };
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct PlanKey {
    verb: Verb,
    tells_if_reached: bool,
    /// The written columns, as indexes into the layout's.
    columns: Vec<usize>,
}

/// The prepared statements of one table.
pub struct Statements<'c> {
    spi: &'c Spi,
    root: &'c Relation,
    layout: &'c Layout,
    /// Whether statements also name the row by `ctid`, which takes SELECT on the whole table. Under
    /// row-level security an index cannot serve a key whose equality is not leakproof, but a tuple
    /// id always finds the row without a scan.
    by_tid: bool,
    plans: HashMap<PlanKey, Plan<'c>>,
    /// How many rows have been inserted so far.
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

    /// The parameters are each row's key and then its `columns`. The tuple id and the value for [`REACHED`]
    /// come last, if used.
    fn prepare(&self, PlanKey { verb, tells_if_reached, columns }: &PlanKey) -> Plan<'c> {
        let key = &self.layout.key;
        let written = columns.iter().map(|&index| &self.layout.columns[index]);
        let named: Vec<&Column> = key.iter().chain(written).collect();
        let mut types: Vec<Oid> = named.iter().map(|column| column.codec.base_type()).collect();
        if let &Verb::Insert(rows) = verb {
            return self.spi.prepare(&self.insert_sql(&named, rows), types.repeat(rows));
        }

        let mut table = self.root.qualified_name();
        if !self.root.is_partitioned() {
            // Rows of inheritance children are not synced.
            table = format!("ONLY {table}");
        }
        let mut condition = self.key_condition();
        if self.by_tid {
            types.push(TIDOID);
            condition += &format!(" AND ctid OPERATOR(pg_catalog.=) ${}", types.len());
        }
        if *tells_if_reached {
            types.push(INT8OID);
            let value =
                format!("CASE WHEN {condition} THEN ${}::pg_catalog.text ELSE '' END", types.len());
            condition += &format!(
                " AND pg_catalog.set_config('{}', {value}, true) IS NOT NULL",
                REACHED.to_string_lossy()
            );
        }
        let sql = match verb {
            Verb::Update { defaulted } => {
                let mut assignments = Vec::new();
                for (at, column) in named.iter().enumerate().skip(key.len()) {
                    assignments.push(format!("{} = ${}", quote(&column.name), at + 1));
                }
                for &index in defaulted {
                    let column = quote(&self.layout.columns[index].name);
                    assignments.push(format!("{column} = DEFAULT"));
                }
                format!("UPDATE {table} SET {} WHERE {condition}", assignments.join(", "))
            }
            Verb::Delete => format!("DELETE FROM {table} WHERE {condition}"),
            _ => {
                let fallback = self.layout.columns.first().unwrap_or(&key[0]);
                let column =
                    quote(&touchable_column(self.root, self.layout).unwrap_or(fallback).name);
                format!("UPDATE {table} SET {column} = {column} WHERE {condition}")
            }
        };
        self.spi.prepare(&sql, types)
    }

    fn insert_sql(&self, columns: &[&Column], rows: usize) -> String {
        let table = self.root.qualified_name();
        let names: Vec<_> = columns.iter().map(|column| quote(&column.name)).collect();
        let mut tuples = Vec::new();
        for row in 0..rows {
            let first = row * columns.len() + 1;
            let parameters: Vec<_> =
                (first..first + columns.len()).map(|n| format!("${n}")).collect();
            tuples.push(format!("({})", parameters.join(", ")));
        }
        format!(
            "INSERT INTO {table} ({}) OVERRIDING SYSTEM VALUE VALUES {}",
            names.join(", "),
            tuples.join(", ")
        )
    }

    /// Compares the key with the first parameters, using the operators of the key's own index.
    fn key_condition(&self) -> String {
        let index = Relation::open(self.layout.key_index, Lock::AccessShare);
        let mut comparisons = Vec::new();
        for (at, part) in self.layout.key.iter().enumerate() {
            let column = quote(&part.name);
            let parameter = format!("${}", at + 1);
            comparisons.push(index.equality_sql(
                at,
                (&column, part.codec.declared_type()),
                (&parameter, part.codec.base_type()),
            ));
        }
        comparisons.join(" AND ")
    }

    /// Returns how many rows the statement affected.
    fn run(&mut self, name: PlanKey, arguments: &[TypedDatum], queue: &TriggerQueue) -> usize {
        if !self.plans.contains_key(&name) {
            if self.plans.len() == MAX_PLANS {
                self.plans.clear();
            }
            self.plans.insert(name.clone(), self.prepare(&name));
        }
        self.plans[&name].execute(arguments, queue) as usize
    }

    /// Returns false if a trigger has skipped any row. A policy would have raised an error.
    pub fn insert(
        &mut self,
        rows: usize,
        columns: &[usize],
        arguments: &[TypedDatum],
        queue: &TriggerQueue,
    ) -> bool {
        // An UPDATE or DELETE that was planned while the table was tiny may scan all of it. So
        // those plans are dropped whenever the number of inserted rows has doubled.
        if (self.inserted + rows).ilog2() > self.inserted.max(128).ilog2() {
            self.plans.retain(|key, _| matches!(key.verb, Verb::Insert(_)));
        }
        self.inserted += rows;
        let name = PlanKey {
            verb: Verb::Insert(rows),
            tells_if_reached: false,
            columns: columns.to_vec(),
        };
        self.run(name, arguments, queue) == rows
    }

    pub fn on_row(
        &mut self,
        verb: Verb,
        row: Located,
        columns: &[usize],
        values: &[TypedDatum],
        queue: &TriggerQueue,
    ) -> Reach {
        let memory = MemoryContext::new();
        let tid = self.by_tid.then(|| row.row.tid().to_datum(&memory));
        let key = row
            .layout
            .key_parts(row.row)
            .zip(&self.layout.key)
            .map(|(part, column)| column.codec.as_base(part));
        let may_skip = match verb {
            Verb::Delete => row.relation.has_before_delete_triggers(),
            _ => row.relation.has_before_row_triggers(),
        };
        let probe =
            (may_skip && self.root.applies_policies()).then(|| PROBES.replace(PROBES.get() + 1));
        let last = tid.into_iter().chain(probe.map(TypedDatum::from_i64));
        let arguments: Vec<_> = key.chain(values.iter().copied()).chain(last).collect();
        let name = PlanKey { verb, tells_if_reached: probe.is_some(), columns: columns.to_vec() };
        if self.run(name, &arguments, queue) == 1 {
            return Reach::Written;
        }
        let was_reached = probe.is_none_or(|it| settings::custom(REACHED) == Some(it.to_string()));
        if may_skip && was_reached { Reach::Skipped } else { Reach::Denied }
    }
}

/// A column that the caller has the privileges to set to itself.
pub fn touchable_column<'l>(root: &Relation, layout: &'l Layout) -> Option<&'l Column> {
    let needed = [Privilege::Select, Privilege::Update];
    layout.columns.iter().find(|column| needed.iter().all(|&it| root.grants_on(column.number, it)))
}
