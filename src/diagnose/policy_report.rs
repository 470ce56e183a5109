//! What a download of one table costs the current role, and what would make it cheaper.

use std::rc::Rc;
use std::time::Duration;

use cloudsync_error::Result;
use cloudsync_pg::policy::{Memo, Rule};
use cloudsync_pg::{Lock, MemoryContext, Relation, Snapshot, TypedDatum, report, settings};

use super::index_advice::{Advice, Observed, observe};
use super::{sample, sweeps};
use crate::access::scope::{self, Confinement, Reason};
use crate::access::visibility::Visibility;
use crate::catalog::{Algorithm, TableDefinition};
use crate::download::{Probe, ReadContext};
use crate::table::Layout;
use crate::table::names::no_such_table;
use crate::typed::{query, records};

/// How much of a job's time the measured work may fill. It is far from all of it, because the
/// sample is in the cache, while a real job also waits for disks and for the network.
const SHARE_OF_JOB: f64 = 0.25;

/// The time limit of each of the three passes over the sample.
const TIME_PER_PASS: Duration = Duration::from_millis(300);

/// Policies with more scope values than this are reported as not confined.
const MAX_SCOPE_VALUES: usize = 100_000;

records! {
    read struct Missing {
        is_for_download: bool,
        privilege: String,
    }
}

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
    /// Whether the role's policies are confined. `None` if it may not read the table.
    pub confined: Option<bool>,
    pub scope_values: Option<u64>,
    pub scope_advice: Option<String>,
}

impl Report {
    pub fn of(table: &TableDefinition) -> Self {
        let mut report = Self::default();
        // One table's broken policy must not hide the other tables' reports.
        let outcome = report::subtransaction(|| report.examine(table));
        if let Err(error) = outcome {
            report.error = Some(error.to_string());
        }
        report
    }

    fn examine(&mut self, table: &TableDefinition) -> Result<()> {
        let Some(root) = table.relation.and_then(|id| Relation::try_open(id, Lock::AccessShare))
        else {
            return Err(no_such_table(&table.name));
        };
        let layout = Layout::of_synced(&root)?;
        self.find_missing_privileges(&root, &layout)?;
        self.measure(&root, &layout, &mut Observed::default())
    }

    fn check_scopes(
        &mut self,
        root: &Relation,
        layout: &Rc<Layout>,
        snapshot: &Snapshot,
        observed: &mut Observed,
    ) -> Result<()> {
        if layout.table.is_unfiled {
            self.confined = Some(false);
            self.scope_advice = Some("CALL cloudsync_maintain();".to_owned());
            return Ok(());
        }
        let (scopes, memo) = (&layout.scopes, &Memo::new(snapshot));
        let confine =
            || scope::confine(root, Rule::Policies, scopes, memo, (MAX_SCOPE_VALUES, u64::MAX));
        let confinement = observe(observed, confine)?;
        self.confined = Some(matches!(confinement, Confinement::Values(..)));
        match confinement {
            Confinement::Values(values, _) => self.scope_values = Some(values.len() as u64),
            // Other scopes would not keep this from happening.
            Confinement::Unconfined(reason @ Reason::Failed(_)) => {
                self.scope_advice = Some(reason.to_string());
            }
            Confinement::Unconfined(_) => {
                let advice =
                    scope::advice::advise(root, &layout.table, scopes, memo, MAX_SCOPE_VALUES)?;
                let lines = [vec![advice], sweeps::advise(root, layout, memo)?].concat();
                self.scope_advice = Some(lines.join("\n"));
            }
        }
        Ok(())
    }

    fn find_missing_privileges(&mut self, root: &Relation, layout: &Layout) -> Result<()> {
        let table = &layout.table;
        let memory = MemoryContext::new();
        let updated = if layout.columns.is_empty() { &layout.key } else { &layout.columns };
        let arguments = [
            TypedDatum::from_regclass(root.id()),
            TypedDatum::from_texts(table.columns.iter().map(|column| &column.name), &memory),
            TypedDatum::from_bool(table.algorithm != Algorithm::Gos),
            TypedDatum::from_texts(updated.iter().map(|column| &column.name), &memory),
        ];
        for missing in query::all::<Missing>(include_str!("privileges.sql"), &arguments)? {
            if missing.is_for_download {
                self.missing_to_download.push(missing.privilege);
            } else {
                self.missing_to_upload.push(missing.privilege);
            }
        }
        Ok(())
    }

    /// Runs the table's policies on a sample of its rows, to see their scans and to time them.
    fn measure(
        &mut self,
        root: &Relation,
        layout: &Rc<Layout>,
        observed: &mut Observed,
    ) -> Result<()> {
        let snapshot = Snapshot::of_statement();
        // This plans the policies for that many rows, and says whether any binds the current role.
        let plan_for = |rows| Visibility::of(root, layout, &snapshot, || rows).is_some();

        let many_rows = Visibility::rows_in_large_window(&root.leaves(Lock::AccessShare));
        let has_policies = observe(observed, || plan_for(many_rows));
        if !has_policies {
            return Ok(());
        }
        // A poll checks few rows, and would look each one up if it had an index. The plan of a
        // hashed subquery does not show which, so this plan is made with too little memory to hash
        // one.
        observe(observed, || settings::with_least_memory(|| plan_for(1.0)));

        let keys = sample::keys(root, &snapshot)?;
        let mut context = ReadContext::of_statement()?;
        // The queries inside a policy's functions start only when it runs. This pass shows them,
        // and leaves their plans cached for the passes that are timed.
        observe(observed, || context.exercise(layout.table.id, &keys, TIME_PER_PASS))?;
        self.check_scopes(root, layout, &snapshot, observed)?;
        let advice = Advice::for_scans(std::mem::take(&mut observed.scans));
        self.scanned_tables = advice.scanned_tables;
        self.index_advice = advice.statements;

        self.probe = context.probe(layout.table.id, &keys, TIME_PER_PASS)?;
        Ok(())
    }

    /// The share of the sample that the role may see. Like the figures below, it is `None` if no
    /// row was checked.
    pub fn visible_share(&self) -> Option<f64> {
        if self.probe.rows == 0 {
            return None;
        }
        Some(self.probe.visible_rows as f64 / self.probe.rows as f64)
    }

    pub fn seconds_per_call(&self) -> Option<f64> {
        if self.probe.rows == 0 {
            return None;
        }
        Some(self.probe.setup.as_secs_f64())
    }

    pub fn seconds_per_check(&self) -> Option<f64> {
        mean(self.probe.checking, self.probe.checks)
    }

    pub fn seconds_per_change(&self) -> Option<f64> {
        mean(self.probe.checking + self.probe.encoding, self.probe.changes)
    }

    /// How many changes a window may scan and still end in time. This assumes the worst window,
    /// whose changes are all visible and each come from a write of their own.
    pub fn max_window_rows(&self, job_seconds: f64) -> Option<i64> {
        let available = job_seconds * SHARE_OF_JOB - self.seconds_per_call()?;
        let encoding = mean(self.probe.encoding, self.probe.visible_changes).unwrap_or(0.0);
        let per_change = self.seconds_per_check()? + encoding;
        // A limit of 0 would mean no limit at all.
        let rows = ((available / per_change) as i64).max(1);
        Some(round_down_to_two_digits(rows))
    }
}

/// `number` must be positive.
fn round_down_to_two_digits(number: i64) -> i64 {
    let unit = 10i64.pow(number.ilog10().saturating_sub(1));
    number - number % unit
}

/// The mean in seconds, or `None` if nothing was counted.
fn mean(time: Duration, count: u64) -> Option<f64> {
    if count == 0 {
        return None;
    }
    Some(time.as_secs_f64() / count as f64)
}
