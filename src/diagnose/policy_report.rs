//! What a download of one table costs the current role, and what would make it cheaper.

use std::time::Duration;

use super::sample;
use crate::catalog::{Algorithm, TableDefinition};
use crate::error::Result;
use crate::pg::executor::scans::{self, SeqScan};
use crate::pg::field::Field;
use crate::pg::memory::Arena;
use crate::pg::relation::{Lock, Relation};
use crate::pg::snapshot::Snapshot;
use crate::pg::{report, settings, spi};
use crate::read::{Probe, Source};
use crate::table::names::no_such_table;
use crate::table::{Layout, Visibility};

/// The sample is in the cache, and a job also waits for disks and for the network.
const SHARE_OF_JOB: f64 = 0.25;

/// For each of the three passes over the sample.
const TIME_PER_PASS: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Report {
    pub probe: Probe,
    /// The tables that the policies read from end to end.
    pub scanned_tables: Vec<String>,
    pub index_advice: Vec<String>,
    pub missing_to_download: Vec<String>,
    pub missing_to_upload: Vec<String>,
    /// What a download of this table would fail with.
    pub error: Option<String>,
}

impl Report {
    pub fn of(table: &TableDefinition) -> Self {
        let mut report = Self::default();
        // One table's broken policy must not hide the rest.
        let outcome = report::subtransaction(|| {
            let root = table.relation.and_then(|id| Relation::try_open(id, Lock::Read));
            let root = root.ok_or_else(|| no_such_table(&table.name))?;
            let layout = Layout::of_synced(&root)?;
            report.find_missing_privileges(&root, &layout)?;
            report.measure(&root, &layout)
        });
        report.error = outcome.err().map(|error| error.to_string());
        report
    }

    fn find_missing_privileges(&mut self, root: &Relation, layout: &Layout) -> Result<()> {
        let (table, arena) = (&layout.table, Arena::new());
        let updated = if layout.columns.is_empty() { &layout.key } else { &layout.columns };
        let arguments = [
            Field::from_regclass(root.id()),
            Field::from_texts(table.columns.iter().map(|column| &column.name), &arena),
            Field::from_bool(table.algorithm != Algorithm::Gos),
            Field::from_texts(updated.iter().map(|column| &column.name), &arena),
        ];
        spi::for_each_row(include_str!("privileges.sql"), &arguments, |row, arena| {
            let list = match row[0].bool() {
                Some(true) => &mut self.missing_to_download,
                _ => &mut self.missing_to_upload,
            };
            list.extend(row[1].text(arena).map(str::to_owned));
            Ok(())
        })
    }

    fn measure(&mut self, root: &Relation, layout: &Layout) -> Result<()> {
        let (snapshot, mut seen) = (Snapshot::of_statement(), Vec::new());
        let plan = |rows| Visibility::of(root, layout, &snapshot, || rows).is_some();
        let many = Visibility::rows_in_large_window(&root.leaves(Lock::Read));
        if !scans::observe(&mut seen, || plan(many)) {
            return Ok(());
        }
        // A poll would look its few rows up if it could, which a hashed subquery does not show.
        scans::observe(&mut seen, || settings::with_least_memory(|| plan(1.0)));
        let (keys, mut source) = (sample::keys(root, &snapshot)?, Source::of_statement()?);
        // This shows the queries inside functions, which then have their plans cached.
        scans::observe(&mut seen, || source.exercise(layout.table.id, &keys, TIME_PER_PASS))?;
        self.advise(seen);
        self.probe = source.probe(layout.table.id, &keys, TIME_PER_PASS)?;
        Ok(())
    }

    /// One index serves two scans if it starts with the columns of the one that needs fewer.
    fn advise(&mut self, mut scans: Vec<SeqScan>) {
        scans.sort_by(|a, b| (&a.table, a.index.len()).cmp(&(&b.table, b.index.len())));
        self.scanned_tables = scans.iter().map(|scan| scan.table.clone()).collect();
        self.scanned_tables.dedup();
        let mut wanted: Vec<SeqScan> = Vec::new();
        for mut scan in scans.into_iter().filter(|scan| !scan.index.is_empty()) {
            let is_start = |shorter: &&mut SeqScan| {
                shorter.table == scan.table
                    && shorter.index.iter().all(|key| scan.index.contains(key))
            };
            match wanted.iter_mut().find(is_start) {
                Some(shorter) => {
                    scan.index.retain(|key| !shorter.index.contains(key));
                    shorter.index.append(&mut scan.index);
                }
                None => wanted.push(scan),
            }
        }
        let statement =
            |scan: &SeqScan| format!("CREATE INDEX ON {} ({})", scan.table, scan.index.join(", "));
        self.index_advice = wanted.iter().map(statement).collect();
    }

    /// `None`, like the figures below, if no row was checked.
    pub fn visible_share(&self) -> Option<f64> {
        (self.probe.rows > 0).then(|| self.probe.visible_rows as f64 / self.probe.rows as f64)
    }

    pub fn seconds_per_call(&self) -> Option<f64> {
        (self.probe.rows > 0).then_some(self.probe.setup.as_secs_f64())
    }

    pub fn seconds_per_check(&self) -> Option<f64> {
        mean(self.probe.checking, self.probe.checks)
    }

    pub fn seconds_per_change(&self) -> Option<f64> {
        mean(self.probe.checking + self.probe.encoding, self.probe.changes)
    }

    /// For the worst window, whose changes are all visible and each from a write of its own. It has
    /// two digits, and is at least 1, since 0 would mean no limit.
    pub fn max_window_rows(&self, job_seconds: f64) -> Option<i64> {
        let time = job_seconds * SHARE_OF_JOB - self.seconds_per_call()?;
        let encoding = mean(self.probe.encoding, self.probe.visible_changes).unwrap_or(0.0);
        let rows = ((time / (self.seconds_per_check()? + encoding)) as i64).max(1);
        Some(rows - rows % 10i64.pow(rows.ilog10().saturating_sub(1)))
    }
}

fn mean(time: Duration, count: u64) -> Option<f64> {
    (count > 0).then(|| time.as_secs_f64() / count as f64)
}
