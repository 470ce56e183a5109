//! Steps through the clocks of one entry, and makes a change of each that the user may see.

use std::borrow::Cow;

use cloudsync_crdt::{
    Clocks, ColumnId, Entry, PackedClock, Position, Target, correcting_site, is_alive, whole_text,
};
use cloudsync_error::Result;
use cloudsync_pg::MemoryContext;
use cloudsync_wire::{BLOCK_SEPARATOR, Change, SENTINEL, SiteId, Value};

use super::freshness::Halt;
use super::names::{Names, SentAs};
use crate::download::scan::entries::Unread;
use crate::table::Located;

/// What the changes of an entry have in common, if the user may see its row.
pub struct Visible<'a> {
    pub names: &'a Names,
    pub key: Cow<'a, [u8]>,
    pub site: &'a SiteId,
    /// The reader's site, if it is a device that can send its writes again.
    pub healable: Option<&'a SiteId>,
    /// `None` for a delete.
    pub row: Option<Located<'a>>,
    /// The earliest batch of the device's whose replay brings the row, or zero.
    pub batch: i64,
    /// Whether the reader needs the row's true causal length, to insert its key again.
    pub shows_unproven_delete: bool,
    /// The block columns whose present text has been written outside the table's filter.
    pub withheld_texts: Vec<ColumnId>,
    /// For one value at a time.
    pub memory: &'a mut MemoryContext,
    /// Set once any change has been served.
    pub any_served: &'a mut bool,
}

/// The unread changes of one entry, hidden ones included.
pub struct Changes<'a> {
    clocks: Clocks<'a>,
    from: Position,
    cl: i64,
    visible: Option<Visible<'a>>,
    /// The texts of the blocks still to come. They are not read for a hidden entry.
    texts: &'a [u8],
}

/// One clock, on its way to becoming a change.
pub struct PendingChange<'a> {
    clock: PackedClock<'a>,
    block_text: &'a [u8],
}

impl PendingChange<'_> {
    pub fn position(&self) -> Position {
        self.clock.position
    }
}

impl<'a> Changes<'a> {
    #[inline]
    pub fn new(unread: &'a Unread, visible: Option<Visible<'a>>) -> Self {
        let entry = &unread.stored.entry;
        let texts = if visible.is_some() { unread.stored.texts() } else { &[] };
        Self { clocks: entry.clocks(), from: unread.from, cl: entry.cl, visible, texts }
    }

    /// The row with its key and its batch, if it is visible and not deleted.
    #[inline]
    pub fn row(&self) -> Option<(Located<'a>, &[u8], i64)> {
        let visible = self.visible.as_ref()?;
        Some((visible.row?, &visible.key, visible.batch))
    }

    pub fn hidden(self) -> Self {
        Self { visible: None, ..self }
    }

    /// For a notice about the row.
    pub fn note_served(&mut self) {
        self.visible.iter_mut().for_each(|visible| *visible.any_served = true);
    }

    pub fn are_all_hidden(&self) -> bool {
        self.visible.is_none()
    }

    #[inline]
    pub fn pull(&mut self) -> Result<Option<PendingChange<'a>>> {
        for clock in &mut self.clocks {
            let clock = clock?;
            let has_text = matches!(clock.target, Target::Block(..)) && self.visible.is_some();
            let block_text = if has_text { Entry::take_text(&mut self.texts)? } else { &[] };
            if clock.position >= self.from {
                return Ok(Some(PendingChange { clock, block_text }));
            }
        }
        Ok(None)
    }

    /// Passes the change to `serve`. `None` if its row or its column is hidden.
    #[inline(always)]
    pub fn serve<R>(
        &mut self,
        pending: &PendingChange,
        serve: impl FnOnce(&Change) -> Result<R>,
    ) -> Result<Option<R>, Halt> {
        let Some(visible) = &mut self.visible else { return Ok(None) };
        let clock = &pending.clock;
        visible.memory.reset();
        let mut change = Change {
            table: &visible.names.table,
            key: &visible.key,
            column: SENTINEL.as_bytes(),
            value: Value::Null,
            col_version: clock.version,
            db_version: clock.position.version(),
            site: visible.site,
            cl: self.cl,
            seq: clock.position.seq(),
        };
        if !is_alive(self.cl) && !visible.shows_unproven_delete {
            change.cl = clock.proven_cl();
            change.col_version = change.cl;
            if change.cl == 0 {
                return Ok(None);
            }
        }
        let (block_name, corrector);
        if let Target::Column(id) | Target::WholeText(id) | Target::Block(id, _) = clock.target {
            let Some(Located { row, layout, .. }) = visible.row else { return Ok(None) };
            // A dropped column's clocks go with it, so a snapshot that has them is too old.
            let index = layout.index_of(id).ok_or(Halt::StaleSnapshot)?;
            if clock.withheld {
                return Ok(None);
            }
            match (&visible.names.columns[index], &clock.target) {
                (SentAs::Nothing, _) | (SentAs::Column(_), Target::WholeText(_)) => {
                    return Ok(None);
                }
                (SentAs::Sentinel, _) => change.col_version = self.cl,
                (SentAs::Column(name), Target::Block(_, position)) => {
                    block_name = [name, &[BLOCK_SEPARATOR][..], position].concat();
                    change.column = &block_name;
                    if is_alive(clock.version) {
                        change.value = Value::Text(pending.block_text);
                    }
                }
                (SentAs::WholeText(_), Target::Block(_, at))
                    if !whole_text::is_first_block(at) || visible.withheld_texts.contains(&id) =>
                {
                    return Ok(None);
                }
                (SentAs::Column(name) | SentAs::WholeText(name), target) => {
                    if let Target::Block(..) = target {
                        change.col_version = whole_text::FIRST_VERSION;
                    }
                    let column = &layout.columns[index];
                    change.column = name;
                    if visible.healable.is_some_and(|site| clock.corrects(site)) {
                        corrector = correcting_site(clock.position.version());
                        change.site = &corrector;
                    }
                    change.value = column.codec.encode(row.get(column.number), visible.memory);
                    if visible.names.adds_zone_minutes {
                        change.value = column.codec.with_zone_minutes(change.value, visible.memory);
                    }
                }
            }
        }
        *visible.any_served = true;
        Ok(Some(serve(&change)?))
    }
}
