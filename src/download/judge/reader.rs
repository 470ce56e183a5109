//! Finds the row of each log entry, and asks whether the current user may see it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use cloudsync_crdt::{
    ColumnId, Entry, Image, LogKey, Position, TableId, Target, is_alive, whole_text,
};
use cloudsync_error::{Error, Result, required};
use cloudsync_pg::policy::Memo;
use cloudsync_pg::{Lock, MemoryContext, Relation, ScanSnapshot, Snapshot, report};

use super::changes::{Changes, Visible};
use super::findings::Findings;
use super::freshness::{Freshness, Halt};
use super::names::Names;
use super::open_table::{Departure, OpenTable};
use super::recipient::Recipient;
use crate::access::question::{Question, Questions, Reply};
use crate::access::visibility::Visibility;
use crate::capture::dropped;
use crate::catalog::{Catalog, Kind, Schema};
use crate::device::profile::Profile;
use crate::device::rejected_rows::RejectedRow;
use crate::device::state;
use crate::download::scan::entries::Unread;
use crate::log::{CopiedEntry, for_each_of_key};
use crate::table::{Layout, MAX_PINNING_TABLES, RowFinder};

/// What a call must remember when it goes on under a new snapshot.
#[derive(Default)]
pub struct Served {
    pub warned_about: BTreeSet<TableId>,
    pub any_change: bool,
    /// `None` unless the reader is a device.
    pub findings: Option<Findings>,
}

/// Guesses how many more changes the call will read. `None` stands for very many.
pub type ChangesAhead<'a> = &'a dyn Fn() -> Option<u64>;

/// Whether a replayed tombstone's image must pass the policies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tombstones {
    ByImage,
    /// The reader has another claim to hear of the delete.
    Regardless,
}

pub struct Reader<'s> {
    pub catalog: &'s Catalog,
    pub schema: Schema,
    /// For the log and for the rows that its entries are about.
    pub log_snapshot: &'s Snapshot,
    /// For what the policies read. It may also see the transaction's own writes.
    pub policy_snapshot: &'s Snapshot,
    /// What the policies' subqueries have yielded under that.
    pub memo: Memo<'s>,
    pub freshness: Freshness<'s>,
    pub recipient: Recipient,
    /// Whether the device has any rejected rows, once that has been looked up.
    has_rejected_rows: Option<bool>,
    served: &'s mut Served,
    /// Those whose entries have been met. `None` for one that the user may not read.
    tables: BTreeMap<TableId, Option<OpenTable<'s>>>,
    /// Those whose digests have been compared with the device's record.
    questions: BTreeMap<TableId, Option<Rc<Questions>>>,
    last_table: TableId,
    key_memory: MemoryContext,
    value_memory: MemoryContext,
}

impl<'s> Reader<'s> {
    pub fn new(
        catalog: &'s Catalog,
        schema: Schema,
        log_snapshot: &'s Snapshot,
        policy_snapshot: &'s Snapshot,
        recipient: Recipient,
        served: &'s mut Served,
    ) -> Self {
        Self {
            catalog,
            schema,
            log_snapshot,
            policy_snapshot,
            memo: Memo::new(policy_snapshot),
            freshness: Freshness::new(policy_snapshot),
            recipient,
            has_rejected_rows: None,
            served,
            tables: BTreeMap::new(),
            questions: BTreeMap::new(),
            last_table: 0,
            key_memory: MemoryContext::new(),
            value_memory: MemoryContext::new(),
        }
    }

    /// Judges an entry. That evaluates policies on one row at most.
    #[inline]
    pub fn open<'a>(
        &'a mut self,
        unread: &'a Unread,
        ahead: ChangesAhead,
    ) -> Result<Changes<'a>, Halt> {
        if !self.recipient.include(unread.stored.entry.author) {
            return Ok(Changes::new(unread, None));
        }
        let open_batch = self.findings().map_or(i64::MAX, |it| it.record.state.open_batch());
        let changes = self.open_of_any_author(unread, unread.end(), false, ahead)?;
        // A replay that has yet to be logged will bring all of that row.
        Ok(if changes.row().is_some_and(|(.., batch)| batch >= open_batch) {
            changes.hidden()
        } else {
            changes
        })
    }

    /// The same for a recheck's replay, since a device may have lost its own changes too. The entry goes
    /// out at `served_at`. If the row has just been lost, `may_be_stale` has its whole table rechecked.
    #[inline]
    pub fn open_of_any_author<'a>(
        &'a mut self,
        unread: &'a Unread,
        served_at: Position,
        may_be_stale: bool,
        ahead: ChangesAhead,
    ) -> Result<Changes<'a>, Halt> {
        let stored = &unread.stored;
        if stored.entry.cl > 1 && self.has_refusal_from(stored.log_key, served_at)? {
            return Ok(Changes::new(unread, None));
        }
        Ok(Changes::new(unread, self.judge(unread, Tombstones::ByImage, may_be_stale, ahead)?))
    }

    pub fn open_for_delivery<'a>(
        &'a mut self,
        unread: &'a Unread,
        tombstones: Tombstones,
    ) -> Result<Changes<'a>, Halt> {
        if !self.recipient.include(unread.stored.entry.author) {
            return Ok(Changes::new(unread, None));
        }
        Ok(Changes::new(unread, self.judge(unread, tombstones, false, &|| Some(1))?))
    }

    /// For the old values of a row, in an entry of that version.
    pub fn judge_image(
        &mut self,
        table: TableId,
        image: Image,
        version: i64,
        ahead: ChangesAhead,
    ) -> Result<Departure, Halt> {
        if table != self.last_table {
            self.turn_to_table(table, ahead)?;
        }
        match self.tables.get_mut(&table) {
            Some(Some(open)) => open.judge_image(
                image,
                version,
                self.served.findings.as_mut(),
                self.policy_snapshot,
            ),
            _ => Ok(Departure::Hidden),
        }
    }

    /// Runs the policies on a row, for the error that they may raise.
    pub fn judge_row(&mut self, key: &LogKey) -> Result<(), Halt> {
        let mut first = None;
        for_each_of_key(self.log_snapshot, key, |stored| {
            _ = first.get_or_insert_with(|| CopiedEntry::of(&stored))
        })?;
        let memory = MemoryContext::new();
        let unread = Unread::whole(required(first.as_ref())?.borrow(key, &memory)?);
        self.judge(&unread, Tombstones::ByImage, false, &|| Some(1)).map(drop)
    }

    #[inline]
    pub fn findings(&mut self) -> Option<&mut Findings> {
        self.served.findings.as_mut()
    }

    pub fn set_findings(&mut self, findings: Findings) {
        self.served.findings = Some(findings);
    }

    /// Locks a table, and compares its digest with the record's. `None` unless the reader is a device that
    /// has this tracked table, and does not read all of it.
    pub fn questions_of(&mut self, id: TableId) -> Result<Option<Rc<Questions>>, Halt> {
        if let Some(questions) = self.questions.get(&id) {
            return Ok(questions.clone());
        }
        let is_tracked = self.catalog.table(id).is_some_and(|table| table.is_tracked());
        if self.findings().is_none() || !is_tracked || self.name_of(id).is_none() {
            return Ok(None);
        }
        let Some((root, layout)) = self.lock_layout(id)? else { return Ok(None) };
        let questions = Questions::of(&root, &layout).map(Rc::new);
        let branches = questions.as_ref().and_then(|questions| questions.branches.as_ref());
        if self.freshness.is_too_old_for(&root, branches.map(|it| it.dependencies())) {
            return Err(Halt::StaleSnapshot);
        }
        let snapshot = self.policy_snapshot;
        required(self.findings())?.compare_digest(
            id,
            questions.as_ref().map(|it| it.digest),
            snapshot,
        )?;
        self.questions.insert(id, questions.clone());
        Ok(questions)
    }

    /// Replies for at least one of the `arguments`, and for no more once `must_stop`.
    pub fn ask(
        &mut self,
        table: &Questions,
        question: &Question,
        arguments: &[&[u8]],
        must_stop: impl Fn() -> bool,
    ) -> Result<Vec<Reply>, Halt> {
        if arguments.is_empty() {
            return Ok(Vec::new());
        }
        self.unless_it_waits(|reader| {
            let (replies, dependencies) =
                table.ask(question, arguments, reader.policy_snapshot, must_stop)?;
            if reader.freshness.has_changed(&table.root, Some(&dependencies)) {
                return Err(Halt::StaleSnapshot);
            }
            Ok(replies)
        })
    }

    /// Whether the device's script can keep rows through a recheck or a refusal.
    pub fn can_keep_rows(&self) -> Result<bool> {
        Ok(self.profile()?.unwrap_or_default().is_from_script(self.schema.hash, self.catalog))
    }

    /// `None` unless the reader is a device that has uploaded.
    pub fn profile(&self) -> Result<Option<Profile>> {
        let Some(&device) = self.recipient.device() else { return Ok(None) };
        Ok(state::look_up(device, self.log_snapshot)?.map(|seen| seen.profile))
    }

    pub fn adds_zone_minutes(&self, layout: &Layout) -> Result<bool> {
        if !layout.has_two_spellings() {
            return Ok(false);
        }
        Ok(self.profile()?.unwrap_or_default().has_zone_minutes(self.schema.hash, self.catalog))
    }

    pub fn note_served(&mut self) {
        self.served.any_change = true;
    }

    /// Whether the device has yet to hear that its changes to the row were refused. No delete
    /// or new life may reach the row before that notice has had it copied.
    pub fn has_refusal_from(&mut self, row: &[u8], from: Position) -> Result<bool> {
        let Recipient::WithNotices { device, notices } = self.recipient else { return Ok(false) };
        if self.has_rejected_rows.is_none() {
            self.has_rejected_rows = Some(RejectedRow::any_of(device, self.log_snapshot)?);
        }
        if self.has_rejected_rows == Some(false) {
            return Ok(false);
        }
        let rejected = device.rejection_id(&LogKey::from_bytes(row));
        let mut is_due = false;
        for_each_of_key(self.log_snapshot, &rejected.log_key(notices), |notice| {
            is_due = notice.entry.position >= from
        })?;
        Ok(is_due)
    }

    /// `None` if all of the entry is hidden.
    #[inline]
    fn judge<'a>(
        &'a mut self,
        unread: &'a Unread,
        tombstones: Tombstones,
        may_be_stale: bool,
        ahead: ChangesAhead,
    ) -> Result<Option<Visible<'a>>, Halt> {
        let entry = &unread.stored.entry;
        let log_key = unread.stored.log_key;
        if unread.is_control_entry() {
            return Ok(None);
        }
        let (id, canonical) = LogKey::split(log_key)?;
        if id != self.last_table {
            self.turn_to_table(id, ahead)?;
        }
        let Some(Some(table)) = self.tables.get_mut(&id) else { return Ok(None) };
        let snapshot = self.policy_snapshot;
        if !is_alive(entry.cl)
            && tombstones == Tombstones::ByImage
            && !table.shows_tombstone(entry, self.served.findings.as_mut(), snapshot)?
        {
            return Ok(None);
        }
        let OpenTable { visibility, finder, layout, names, questions } = table;
        let key = required(entry.spelling.or(canonical))?;
        let (mut row, mut batch) = (None, 0);
        if is_alive(entry.cl) {
            self.key_memory.reset();
            let memory = &self.key_memory;
            let parts = || layout.decode_key(canonical.unwrap_or(key), memory).map(Some);
            row = finder.by_log_key(log_key, entry.hint, memory, parts)?;
            let Some(found) = row else { return Ok(None) };
            match (visibility.shows(found), questions.as_deref().zip(self.served.findings.as_mut()))
            {
                (true, None) => {}
                (true, Some((questions, findings))) => {
                    batch = findings.compare_visible(questions, found, memory, snapshot)?
                }
                (false, None) => return Ok(None),
                (false, Some((questions, findings))) => {
                    if findings.compare_hidden(questions, found, memory, snapshot)? && may_be_stale
                    {
                        findings.doubt_all_of(id, snapshot)?;
                    }
                    return Ok(None);
                }
            }
        }
        let mut withheld_texts = Vec::new();
        if layout.table.filter.is_some() && names.has_whole_text() && holds_first_block(entry) {
            withheld_texts = withheld_columns(self.log_snapshot, &LogKey::from_bytes(log_key))?;
        }
        let respells_key =
            names.adds_zone_minutes && layout.key.iter().any(|it| it.codec.is_zoned());
        Ok(Some(Visible {
            withheld_texts,
            key: if respells_key { layout.key_with_zone_minutes(key)?.into() } else { key.into() },
            names,
            site: self.recipient.shown_as(entry.author).unwrap_or(self.catalog.site()),
            healable: match &self.recipient {
                Recipient::WithNotices { device, .. } => Some(device.site()),
                _ => None,
            },
            row,
            batch,
            shows_unproven_delete: tombstones == Tombstones::Regardless,
            memory: &mut self.value_memory,
            any_served: &mut self.served.any_change,
        }))
    }

    fn turn_to_table(&mut self, id: TableId, ahead: ChangesAhead) -> Result<(), Halt> {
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

fn holds_first_block(entry: &Entry) -> bool {
    let is_first =
        |target| matches!(target, Target::Block(_, at) if whole_text::is_first_block(at));
    entry.clocks().flatten().any(|clock| is_first(clock.target))
}

/// The columns whose own clocks are withheld, in any entry of the row.
fn withheld_columns(snapshot: &Snapshot, key: &LogKey) -> Result<Vec<ColumnId>> {
    let mut columns = Vec::new();
    for_each_of_key(snapshot, key, |stored| {
        for clock in stored.entry.clocks().flatten().filter(|clock| clock.withheld) {
            if let Target::Column(id) | Target::WholeText(id) = clock.target {
                columns.push(id);
            }
        }
    })?;
    Ok(columns)
}
