//! What a write does to a row's history: the one transition from old row, new row and cause to what
//! the log gets. Triggers, uploads and backfills all describe their write here as plain data.
//!
//! An upload's own changes bring their clocks, and [`History::accept`] takes them in. So an uploaded
//! delete, after which there is no row to describe, does not come here.

use crate::{Author, Clock, ColumnId, Correction, History, Name, TooManyBlocks, is_alive};

/// Why a row is written to the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// An INSERT, UPDATE, DELETE or TRUNCATE.
    Statement,
    /// An UPDATE has brought the row from another key. The old row is as it was there.
    KeyChange,
    /// An upload has written the row. Its winning changes are in the history already.
    Upload,
    /// The same, in a connection that has turned recording off.
    UploadWhileDisabled,
    /// Nothing has been written, but the log may lack something of the row, or the row may have
    /// vanished. If the filter has changed, the old row says whether the earlier one let it in.
    Backfill,
    /// DDL may have passed keys from one row to another, so every column counts as written.
    Rekeying,
    /// DDL has given the changed columns other values. Under their names, peers may hold clocks
    /// as high as `above` that the history does not know of.
    Rewrite { above: i64 },
    /// Somebody who has come to see the row needs all of it.
    Resend,
}

/// Where a row stands to its table's filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Filtered {
    NoFilter,
    Inside,
    Outside,
}

/// Whether the write may have shown the row to somebody who has never received it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    Same,
    MayDiffer,
}

/// What the write has done to one column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// It is as it was, or as the upload sent it.
    None,
    /// This database has changed it: by the statement, or during an upload by a trigger.
    Changed,
    /// An upload has written it, and the table holds another value than was sent.
    Corrected(Correction),
    /// An upload has written all of a block column's text, which the table may have corrected.
    Replaced(Option<Correction>),
    /// An upload has created the row without it, and it has taken a default other than NULL.
    Defaulted,
}

/// The value of a block column.
#[derive(Debug, Clone, Copy)]
pub struct BlockText<'a> {
    pub text: Option<&'a str>,
    pub delimiter: &'a str,
}

/// One synced column outside the key.
#[derive(Debug, Clone, Copy)]
pub struct Cell<'a> {
    pub column: ColumnId,
    pub effect: Effect,
    /// `None` for a column that is merged whole, whose clock needs no value.
    pub blocks: Option<BlockText<'a>>,
}

/// The row before the write.
#[derive(Debug, Clone, Copy)]
pub struct OldRow {
    pub filtered: Filtered,
}

/// The row after the write.
#[derive(Debug, Clone)]
pub struct NewRow<'a> {
    pub filtered: Filtered,
    pub readers: Readers,
    /// The site whose upload has led to the write, if one is being applied.
    pub uploader: Author,
    pub cells: Vec<Cell<'a>>,
}

#[derive(Debug, Clone)]
pub struct Transition<'a> {
    pub cause: Cause,
    /// `None` for an insert, or if nothing is known of the row as it was.
    pub old: Option<OldRow>,
    /// `None` if the table has no row with this key any more.
    pub new: Option<NewRow<'a>>,
    /// The key as it goes out if this starts the history, where the log key does not give it.
    pub spelling: Option<&'a [u8]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct CannotRecord {
    pub column: ColumnId,
    pub cause: TooManyBlocks,
}

type RecordResult = Result<(), CannotRecord>;

impl Transition<'_> {
    pub fn apply_to(&self, history: &mut History) -> RecordResult {
        let Some(new) = &self.new else {
            self.record_removal(history);
            return Ok(());
        };
        match (self.cause, self.old) {
            (Cause::Resend, _) => history.resend(),
            (Cause::Upload | Cause::UploadWhileDisabled, _) => self.record_upload(history, new)?,
            (Cause::Backfill | Cause::Rekeying, _) => self.record_backfill(history, new)?,
            (Cause::Rewrite { above }, _) => self.record_rewrite(history, new, above)?,
            (Cause::Statement, Some(_)) => self.record_update(history, new)?,
            (Cause::Statement, None) | (Cause::KeyChange, _) => {
                self.record_arrival(history, new)?
            }
        }
        Ok(())
    }

    fn was_outside_filter(&self) -> bool {
        self.old.is_some_and(|old| old.filtered == Filtered::Outside)
    }

    fn name_if_new(&self, history: &mut History) {
        if history.cl() == 0 {
            history.spelling = self.spelling.map(cloudsync_host::copy);
        }
    }

    /// A row that was seen to be deleted leaves a tombstone even if it was never recorded, since a
    /// peer may have it. One that is merely found missing only ends the life that the log has.
    fn record_removal(&self, history: &mut History) {
        let is_unknown = history.cl() == 0;
        if !self.was_outside_filter()
            && (is_alive(history.cl()) || (is_unknown && self.old.is_some()))
        {
            self.name_if_new(history);
            history.record_delete();
        }
    }

    /// An insert, or an update that has brought the row from another key.
    fn record_arrival(&self, history: &mut History, new: &NewRow) -> RecordResult {
        if new.filtered == Filtered::Outside {
            new.cells.iter().for_each(|cell| history.withhold_column(cell.column));
            withhold_stale_blocks(history, new);
            return Ok(());
        }
        // No row lock has kept out another writer of this key, so the two must meet in the log.
        history.claim();
        if self.cause != Cause::KeyChange {
            return self.record_whole(history, new);
        }
        // In the order in which a device records it, so that both reach the same clocks.
        self.name_if_new(history);
        record_cells(history, new.cells.iter())?;
        history.record_new_life();
        record_cells(history, new.changed())
    }

    fn record_update(&self, history: &mut History, new: &NewRow) -> RecordResult {
        if new.filtered == Filtered::Outside {
            // A clock goes out with its column's present value, which this write must not do.
            new.changed().for_each(|cell| history.withhold_column(cell.column));
            if new.readers == Readers::MayDiffer {
                withhold_stale_blocks(history, new);
            }
            return Ok(());
        }
        if !is_alive(history.cl()) {
            return self.record_whole(history, new);
        }
        let enters_filter = self.was_outside_filter() || history.withholds_any();
        if enters_filter || new.readers == Readers::MayDiffer {
            history.resend();
        }
        for cell in new.changed() {
            // DDL that converts a value is no write of anybody's, and must not beat an edit.
            if self.cause == (Cause::Rewrite { above: 0 })
                && cell.blocks.is_none()
                && is_served_whole(history, cell)
            {
                history.restate(cell.column);
            } else {
                record_change(history, cell, new.uploader)?;
            }
        }
        if enters_filter {
            self.record_missing(history, new)?;
        }
        Ok(())
    }

    /// Records what casts, defaults and BEFORE triggers have made of an uploaded row, as changes of this
    /// database. The filter holds back none of them.
    fn record_upload(&self, history: &mut History, new: &NewRow) -> RecordResult {
        if new.readers == Readers::MayDiffer {
            withhold_stale_blocks(history, new);
            history.resend();
        }
        for cell in &new.cells {
            if let Effect::Replaced(correction) = cell.effect {
                cut_into_blocks(history, cell)?;
                correction.into_iter().for_each(|it| history.correct(cell.column, it));
            }
        }
        if self.cause == Cause::UploadWhileDisabled {
            return Ok(());
        }
        for cell in &new.cells {
            let name = Name::Column(cell.column);
            match cell.effect {
                Effect::Corrected(correction) if cell.blocks.is_none() => {
                    history.correct(cell.column, correction);
                }
                Effect::Changed | Effect::Corrected(_) => {
                    record_change(history, cell, new.uploader)?;
                }
                // Version 0 reaches peers that have nothing, and loses to the value still on its way.
                // On a block column it would go on carrying the whole text, and undo later edits.
                Effect::Defaulted if cell.blocks.is_none() && history.clock(&name).is_none() => {
                    history.set(name, Clock::new(0, None));
                }
                Effect::Defaulted | Effect::Replaced(_) | Effect::None => {}
            }
        }
        if history.cl() > 1 {
            self.supersede_earlier_life(history, new);
        }
        if self.was_outside_filter() && new.filtered == Filtered::Inside {
            history.resend();
            self.record_missing(history, new)?;
        }
        Ok(())
    }

    /// A peer that never receives the delete keeps the earlier life's values, under version 0. So a
    /// column that the upload has left out needs a higher one.
    fn supersede_earlier_life(&self, history: &mut History, new: &NewRow) {
        let is_insert = self.old.is_none();
        for cell in new.cells.iter().filter(|cell| cell.blocks.is_none()) {
            let name = Name::Column(cell.column);
            if is_insert && history.clock(&name).is_none() {
                history.set(name.clone(), Clock::new(0, None));
            }
            if history
                .clock(&name)
                .is_some_and(|it| it.version == 0 && (is_insert || it.writer().is_some()))
            {
                history.restate(cell.column);
            }
        }
    }

    fn record_backfill(&self, history: &mut History, new: &NewRow) -> RecordResult {
        if new.filtered == Filtered::Outside {
            return Ok(());
        }
        if self.was_outside_filter() || history.withholds_any() {
            history.resend();
        }
        if self.cause == Cause::Rekeying {
            self.record_whole(history, new)
        } else {
            self.record_missing(history, new)
        }
    }

    /// As an UPDATE of the changed columns, whose clocks count on from `above`.
    fn record_rewrite(&self, history: &mut History, new: &NewRow, above: i64) -> RecordResult {
        let is_outside = new.filtered == Filtered::Outside;
        // The history is empty if the table's only other column has just been dropped.
        let is_new = history.cl() == 0 && !is_outside;
        if is_new {
            self.name_if_new(history);
        }
        // A deleted row needs none of this, since its next life beats any clock.
        if is_new || is_alive(history.cl()) {
            for cell in new.changed().filter(|cell| cell.blocks.is_none()) {
                let name = Name::Column(cell.column);
                if history.clock(&name).map_or(0, |clock| clock.version) < above {
                    history.set(name, Clock::new(above, None));
                }
            }
        }
        self.record_update(history, new)?;
        if is_new { self.record_missing(history, new) } else { Ok(()) }
    }

    fn record_whole(&self, history: &mut History, new: &NewRow) -> RecordResult {
        self.name_if_new(history);
        // A first life needs no sentinel, unless the row has no column to show that it exists.
        if new.cells.is_empty() || history.clock(&Name::Sentinel).is_some() {
            history.record_new_life();
        }
        record_cells(history, new.cells.iter())
    }

    /// Records what the history lacks: the whole row, or the columns that it could not serve.
    fn record_missing(&self, history: &mut History, new: &NewRow) -> RecordResult {
        if !is_alive(history.cl()) {
            return self.record_whole(history, new);
        }
        for cell in &new.cells {
            if is_served_whole(history, cell)
                && !history.has_blocks(cell.column)
                && has_stale_blocks(history, cell)
            {
                // The column has just got blocks. Its text is the same, and must not beat an edit.
                cut_into_blocks(history, cell)?;
            } else if is_missing(history, cell) {
                record_cell(history, cell)?;
            }
        }
        Ok(())
    }
}

impl<'a> NewRow<'a> {
    fn changed(&self) -> impl Iterator<Item = &Cell<'a>> {
        self.cells.iter().filter(|cell| cell.effect == Effect::Changed)
    }
}

fn record_cells<'a>(
    history: &mut History,
    mut cells: impl Iterator<Item = &'a Cell<'a>>,
) -> RecordResult {
    cells.try_for_each(|cell| record_cell(history, cell))
}

/// Records a change to a row that peers have already.
#[inline]
fn record_change(history: &mut History, cell: &Cell, uploader: Author) -> RecordResult {
    if uploader.is_none() {
        return record_cell(history, cell);
    }
    if record_blocks_of(history, cell)? {
        history.record_column_for(cell.column, uploader);
    }
    Ok(())
}

/// Records a write by this database of the value that the column has now.
#[inline]
fn record_cell(history: &mut History, cell: &Cell) -> RecordResult {
    if record_blocks_of(history, cell)? {
        history.record_column(cell.column);
    }
    Ok(())
}

/// Records the blocks that a write has changed. Returns whether the column's own clock must step too.
#[inline]
fn record_blocks_of(history: &mut History, cell: &Cell) -> Result<bool, CannotRecord> {
    if cell.blocks.is_none() {
        return Ok(true);
    }
    let had_text = history.has_text(cell.column);
    cut_into_blocks(history, cell)?;
    if had_text {
        history.spell_out_whole_text(cell.column);
    }
    Ok(had_text)
}

fn cut_into_blocks(history: &mut History, cell: &Cell) -> RecordResult {
    let column = cell.column;
    let Some(BlockText { text, delimiter }) = cell.blocks else { return Ok(()) };
    history.record_blocks(column, text, delimiter).map_err(|cause| CannotRecord { column, cause })
}

fn is_served_whole(history: &History, cell: &Cell) -> bool {
    history.clock(&Name::Column(cell.column)).is_some_and(|clock| !clock.withheld)
}

fn is_missing(history: &History, cell: &Cell) -> bool {
    if cell.blocks.is_none() || !history.has_blocks(cell.column) {
        return !is_served_whole(history, cell);
    }
    let withholds_text = history.clock(&Name::Column(cell.column)).is_some_and(|it| it.withheld);
    withholds_text || history.withholds_blocks(cell.column) || has_stale_blocks(history, cell)
}

/// Whether the column's blocks join to another text than the row has.
fn has_stale_blocks(history: &History, cell: &Cell) -> bool {
    cell.blocks.is_some_and(|BlockText { text, delimiter }| {
        history.block_text(cell.column, delimiter).as_deref() != text.map(str::as_bytes)
    })
}

/// Writes outside a filter leave old text in the blocks, which a row's new readers must not get.
fn withhold_stale_blocks(history: &mut History, new: &NewRow) {
    if new.filtered == Filtered::NoFilter {
        return;
    }
    for cell in &new.cells {
        if has_stale_blocks(history, cell) {
            history.withhold_blocks(cell.column);
        }
    }
}
