//! Locks a table for a reader and plans its policies, which then also judge the old values of its rows.

use std::rc::Rc;

use cloudsync_crdt::{Control, Entry, Image, TableId};
use cloudsync_error::{Error, Result};
use cloudsync_pg::{Lock, Relation, ScanSnapshot, Snapshot, report};

use super::findings::Findings;
use super::freshness::Halt;
use super::names::Names;
use super::reader::{ChangesAhead, Reader};
use crate::access::question::Questions;
use crate::access::visibility::Visibility;
use crate::capture::dropped;
use crate::catalog::{Catalog, Kind};
use crate::table::{Layout, MAX_PINNING_TABLES, RowFinder};

pub(super) struct OpenTable<'s> {
    pub visibility: Visibility,
    pub finder: RowFinder<'s>,
    pub layout: Rc<Layout>,
    pub names: Names,
    /// `None` unless the reader is a device that does not read all of this tracked table.
    pub questions: Option<Rc<Questions>>,
}

/// What the image of a delete or a move-out means to the reader.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    Hidden,
    Shown,
    /// It is hidden now, by a loss that the device has yet to hear of.
    Lost,
    /// It lacks a column that the policies read, and no recheck makes up for that.
    Unknown,
}

impl OpenTable<'_> {
    pub fn judge_image(
        &mut self,
        image: Image,
        version: i64,
        findings: Option<&mut Findings>,
        snapshot: &Snapshot,
    ) -> Result<Departure, Halt> {
        // Images go when tracking ends, so a snapshot that has one is older than the catalog.
        if !self.layout.table.is_tracked() {
            return Err(Halt::StaleSnapshot);
        }
        let compared = self.questions.as_deref().filter(|it| it.branches.is_some()).zip(findings);
        if compared.as_ref().is_some_and(|(_, findings)| findings.is_before_its_time(version)) {
            return Ok(Departure::Hidden);
        }
        Ok(match (self.visibility.shows_image(&self.layout, image, snapshot)?, compared) {
            (Some(true), _) => Departure::Shown,
            (Some(false), None) => Departure::Hidden,
            (Some(false), Some((questions, findings))) => {
                let is_lost = findings.compare_hidden_image(questions, image, version, snapshot)?;
                if is_lost { Departure::Lost } else { Departure::Hidden }
            }
            (None, Some((questions, findings)))
                if findings.has_notices && questions.can_judge_images() =>
            {
                Departure::Hidden
            }
            (None, _) => Departure::Unknown,
        })
    }

    pub fn shows_tombstone(
        &mut self,
        entry: &Entry,
        findings: Option<&mut Findings>,
        snapshot: &Snapshot,
    ) -> Result<bool, Halt> {
        let image = match entry.control.map(Control::parse).transpose()? {
            Some(Control::Deleted(image)) => image,
            Some(_) => return Ok(false),
            None if self.layout.table.is_tracked() => Image::EMPTY,
            None => return Ok(true),
        };
        // A device with notices withdraws the rows that it has lost.
        let keeps_lost_rows = findings.as_ref().is_some_and(|findings| !findings.has_notices);
        Ok(match self.judge_image(image, entry.position.version(), findings, snapshot)? {
            Departure::Shown | Departure::Unknown => true,
            Departure::Lost => keeps_lost_rows,
            Departure::Hidden => false,
        })
    }
}

impl<'s> Reader<'s> {
    pub(super) fn turn_to_table(&mut self, id: TableId, ahead: ChangesAhead) -> Result<(), Halt> {
        if self.tables.len() > MAX_PINNING_TABLES
            && let Some(Some(last)) = self.tables.get_mut(&self.last_table)
        {
            last.finder.release_pins();
        }
        if !self.tables.contains_key(&id) {
            let table = self.unless_it_waits(|reader| reader.open_table(id, ahead))?;
            self.tables.insert(id, table);
        }
        self.last_table = id;
        Ok(())
    }

    /// Runs `open`, which takes locks. A wait for one may have let a migration commit, after which
    /// policies would judge older rows than they were written for. So then nothing that `open` has
    /// found may be used, and the read starts over under a new snapshot.
    pub fn unless_it_waits<T>(
        &mut self,
        open: impl FnOnce(&mut Self) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        self.freshness.check_waits_in_functions()?;
        let opened = open(self);
        if self.freshness.has_waited() { Err(Halt::StaleSnapshot) } else { opened }
    }

    /// Locks a table and plans its policies. `None` if the user may read nothing of it.
    #[cold]
    fn open_table(
        &mut self,
        id: TableId,
        ahead: ChangesAhead,
    ) -> Result<Option<OpenTable<'s>>, Halt> {
        let Some(root) = self.lock_root(id)? else { return Ok(None) };
        let Some(name) = self.name_of(id) else { return Ok(None) };
        let leaves = root.leaves(Lock::AccessShare);
        // A detached partition's rows would seem hidden, and the detach may yet be rolled back.
        let has_other_partitions = || {
            Ok::<_, Error>(root.is_partitioned() && Catalog::is_newer_than(id, self.log_snapshot)?)
        };
        if self.is_catalog_stale()?
            || has_other_partitions()?
            || leaves.iter().any(|leaf| self.log_snapshot.predates_rewrite_of(leaf))
        {
            return Err(Halt::StaleSnapshot);
        }

        let layout = Layout::of_synced(&root)?;
        let expected_rows = || match ahead() {
            Some(changes) => changes as f64,
            None => Visibility::rows_in_large_window(&leaves),
        };
        let visibility = Visibility::of(&root, &layout, self.policy_snapshot, expected_rows);
        let policies = visibility.as_ref().and_then(|visibility| visibility.policies.as_ref());
        if self.freshness.is_too_old_for(&root, policies.map(|check| check.dependencies())) {
            return Err(Halt::StaleSnapshot);
        }
        let questions = self.questions_of(id)?;
        self.warn_of_missing_privileges(&layout, visibility.as_ref());
        let Some(visibility) = visibility else { return Ok(None) };
        let finder = RowFinder::new(&root, Lock::AccessShare, ScanSnapshot::Of(self.log_snapshot))?;
        let profile = if layout.table.has_blocks() { self.profile()? } else { None };
        let generation = self.schema.generation;
        let mut names =
            Names::new(name, &layout, &visibility.columns, generation, profile.as_ref());
        names.adds_zone_minutes = self.adds_zone_minutes(&layout)?;
        Ok(Some(OpenTable { visibility, finder, layout, names, questions }))
    }

    /// `None` if the table is no longer synced, or the download's schema lacks it.
    pub fn name_of(&self, id: TableId) -> Option<&'s str> {
        self.catalog.table(id).filter(|it| it.is_in_schema())?.name_in(self.schema.generation)
    }

    /// `None` for the table of notices, and for one that was dropped behind the catalog's back.
    pub fn lock_root(&mut self, id: TableId) -> Result<Option<Relation>, Halt> {
        // A table's entries go with it, so a snapshot that still has them is older than the catalog.
        let table = self.catalog.table(id).ok_or(Halt::StaleSnapshot)?;
        if table.kind != Kind::Table || table.relation.is_none() && dropped::keeps_history_of(id) {
            return Ok(None);
        }
        let relation = table.relation.ok_or(Halt::StaleSnapshot)?;
        if let Some(root) = Relation::try_open(relation, Lock::AccessShare) {
            return Ok(Some(root));
        }
        if self.is_catalog_stale()? {
            return Err(Halt::StaleSnapshot);
        }
        let message =
            format!("synced table \"{}\" was dropped while event triggers were off", table.name);
        self.warn_once(id, &Error::wrong_state(message, "Call cloudsync_cleanup for it."));
        Ok(None)
    }

    pub fn lock_layout(&mut self, id: TableId) -> Result<Option<(Relation, Rc<Layout>)>, Halt> {
        let Some(root) = self.lock_root(id)? else { return Ok(None) };
        if self.is_catalog_stale()? {
            return Err(Halt::StaleSnapshot);
        }
        let layout = Layout::of_synced(&root)?;
        Ok(Some((root, layout)))
    }

    pub fn is_catalog_stale(&self) -> Result<bool> {
        let now = Catalog::cached()?;
        Ok(now.generation != self.catalog.generation || !now.has_same_memberships_as(self.catalog))
    }

    /// For a caller that reports missing privileges itself.
    pub fn keep_quiet_about(&mut self, table: TableId) {
        self.served.warned_about.insert(table);
    }

    pub fn warn_of_missing_privileges(&mut self, layout: &Layout, visibility: Option<&Visibility>) {
        let mut hidden = format!("table \"{}\"", layout.table.name);
        if let Some(visibility) = visibility {
            let denied =
                layout.columns.iter().zip(&visibility.columns).filter(|(_, may_read)| !**may_read);
            let denied: Vec<_> = denied.map(|(column, _)| format!("\"{}\"", column.name)).collect();
            if denied.is_empty() {
                return;
            }
            hidden = format!("column {} of {hidden}", denied.join(", "));
        }
        let message = format!("changes to {hidden} are hidden: permission denied");
        self.warn_once(layout.table.id, &Error::denied(message, "Grant SELECT to this role."));
    }

    fn warn_once(&mut self, table: TableId, warning: &Error) {
        if self.served.warned_about.insert(table) {
            report::warn(warning);
        }
    }
}
