//! Text columns that merge piece by piece.

use std::collections::HashMap;
use std::ops::Range;

use cloudsync_error::Error;

use crate::local::Life;
use crate::{BlockPosition, Clock, ColumnId, History, Name, is_alive};

use cloudsync_host as host;

/// The most blocks that one value may have. Each takes about 300 bytes while the row is written.
pub const MAX_BLOCKS: usize = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("its text would have more than {MAX_BLOCKS} blocks")]
pub struct TooManyBlocks;

impl From<TooManyBlocks> for Error {
    fn from(error: TooManyBlocks) -> Self {
        Self::over_limit(
            error.to_string(),
            "Split the text over several rows, or choose a rarer delimiter.",
        )
    }
}

fn pieces<'t>(text: &'t str, delimiter: &'t str) -> Result<Vec<&'t str>, TooManyBlocks> {
    if delimiter.is_empty() {
        return Ok(vec![text]);
    }
    let pieces = host::collect(text.split(delimiter).take(MAX_BLOCKS + 1));
    if pieces.len() > MAX_BLOCKS { Err(TooManyBlocks) } else { Ok(pieces) }
}

impl History {
    pub(crate) fn blocks(
        &self,
        column: ColumnId,
    ) -> impl Iterator<Item = (&BlockPosition, &Clock)> {
        self.clocks_from(&Name::Block(column, BlockPosition::before_all())).map_while(
            move |(name, clock)| match name {
                Name::Block(of, position) if *of == column => Some((position, clock)),
                _ => None,
            },
        )
    }

    fn live_blocks(&self, column: ColumnId) -> impl Iterator<Item = (&BlockPosition, &[u8])> {
        let live =
            self.blocks(column).filter(|(_, clock)| is_alive(clock.version) && !clock.withheld);
        live.map(|(position, clock)| (position, clock.text.as_slice()))
    }

    pub fn has_blocks(&self, column: ColumnId) -> bool {
        self.blocks(column).next().is_some()
    }

    /// Stops serving the column's blocks, and leaves them out of its text. The next local write
    /// records them as removed.
    pub fn withhold_blocks(&mut self, column: ColumnId) {
        let names =
            host::collect(self.live_blocks(column).map(|(at, _)| Name::Block(column, at.clone())));
        self.withhold(names.into_iter());
    }

    pub fn withholds_blocks(&self, column: ColumnId) -> bool {
        self.blocks(column).any(|(_, clock)| clock.withheld)
    }

    /// Enforces the limit on a column whose blocks were merged one by one, and so never counted.
    pub fn check_block_count(&self, column: ColumnId) -> Result<(), TooManyBlocks> {
        if self.live_blocks(column).nth(MAX_BLOCKS).is_some() { Err(TooManyBlocks) } else { Ok(()) }
    }

    /// The column's value: its live blocks, joined.
    pub fn block_text(&self, column: ColumnId, delimiter: &str) -> Option<Vec<u8>> {
        let mut texts = self.live_blocks(column).map(|(_, text)| text);
        let mut joined = host::copy(texts.next()?);
        for text in texts {
            host::check_for_interrupts();
            host::append(&mut joined, delimiter.as_bytes());
            host::append(&mut joined, text);
        }
        Some(joined)
    }

    /// Records the difference between the stored blocks and `text`.
    pub fn record_blocks(
        &mut self,
        column: ColumnId,
        text: Option<&str>,
        delimiter: &str,
    ) -> Result<(), TooManyBlocks> {
        let pieces = match text {
            Some(text) => pieces(text, delimiter)?,
            None if self.has_blocks(column) => Vec::new(),
            None => {
                // A removed block is the only way to tell a peer that the column is NULL.
                self.step(
                    Name::Block(column, BlockPosition::between(None, None)),
                    Life::Removed,
                    &[],
                );
                return Ok(());
            }
        };
        let withheld = self.blocks(column).filter(|(_, clock)| clock.withheld);
        for position in host::collect(withheld.map(|(position, _)| position.clone())) {
            self.step(Name::Block(column, position), Life::Removed, &[]);
        }
        let old = host::collect(self.live_blocks(column));
        for BlockEdit { position, text } in difference(&old, &pieces) {
            let name = Name::Block(column, position);
            match text {
                Some(text) => self.step(name, Life::Alive, text.as_bytes()),
                None => self.step(name, Life::Removed, &[]),
            }
        }
        Ok(())
    }
}

/// The addition or removal of one block.
struct BlockEdit<'t> {
    position: BlockPosition,
    /// `None` if the block is removed.
    text: Option<&'t str>,
}

/// The steps that turn the old blocks into `pieces`. Each piece pairs with the first equal block
/// after the previous pair, as on a device.
fn difference<'t>(old: &[(&BlockPosition, &[u8])], pieces: &[&'t str]) -> Vec<BlockEdit<'t>> {
    let mut indexes_by_text = HashMap::<&[u8], Vec<usize>>::new();
    if indexes_by_text.try_reserve(old.len()).is_err() {
        host::out_of_memory(old.len() * size_of::<(&[u8], Vec<usize>)>());
    }
    for (index, (_, text)) in old.iter().enumerate() {
        host::check_for_interrupts();
        host::push(indexes_by_text.entry(text).or_default(), index);
    }

    let mut steps = Vec::new();
    // A gap's new pieces come first, and then its removals.
    let mut close_gap = |removed: Range<usize>, added: &[&'t str]| {
        let position = |index: usize| old.get(index).map(|&(position, _)| position);
        let lower = removed.start.checked_sub(1).and_then(position);
        let mut positions = host::with_capacity(added.len());
        BlockPosition::fill(lower, position(removed.start), added.len(), &mut positions);
        host::reserve(&mut steps, added.len() + removed.len());
        for (position, &text) in positions.into_iter().zip(added) {
            steps.push(BlockEdit { position, text: Some(text) });
        }
        for &(position, _) in &old[removed] {
            host::check_for_interrupts();
            steps.push(BlockEdit { position: position.clone(), text: None });
        }
    };
    // The first old block and the first piece after the previous pair.
    let mut next_block = 0;
    let mut next_piece = 0;
    for (index, piece) in pieces.iter().enumerate() {
        host::check_for_interrupts();
        let equal = indexes_by_text.get(piece.as_bytes()).map_or(&[][..], Vec::as_slice);
        if let Some(&pair) = equal.get(equal.partition_point(|&block| block < next_block)) {
            close_gap(next_block..pair, &pieces[next_piece..index]);
            next_block = pair + 1;
            next_piece = index + 1;
        }
    }
    close_gap(next_block..old.len(), &pieces[next_piece..]);
    steps
}
