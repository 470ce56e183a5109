//! Text columns that merge piece by piece.

use std::collections::HashMap;

use crate::{BlockPosition, Clock, ColumnId, History, Name, is_alive};

fn pieces<'t>(text: &'t str, delimiter: &'t str) -> Vec<&'t str> {
    if delimiter.is_empty() { vec![text] } else { text.split(delimiter).collect() }
}

impl History {
    fn blocks(&self, column: ColumnId) -> impl Iterator<Item = (&BlockPosition, &Clock)> {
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
        let names: Vec<_> =
            self.live_blocks(column).map(|(at, _)| Name::Block(column, at.clone())).collect();
        self.withhold(names.into_iter());
    }

    pub fn withholds_blocks(&self, column: ColumnId) -> bool {
        self.blocks(column).any(|(_, clock)| clock.withheld)
    }

    /// The column's value: its live blocks, joined.
    pub fn block_text(&self, column: ColumnId, delimiter: &str) -> Option<Vec<u8>> {
        let texts: Vec<_> = self.live_blocks(column).map(|(_, text)| text).collect();
        (!texts.is_empty()).then(|| texts.join(delimiter.as_bytes()))
    }

    /// Records the difference between the stored blocks and `text`. Each piece pairs with the first
    /// equal block after the previous pair, as on a device.
    pub fn record_blocks(&mut self, column: ColumnId, text: Option<&str>, delimiter: &str) {
        if text.is_none() && !self.has_blocks(column) {
            // A removed block is the only way to tell a peer that the column is NULL.
            return self.step(Name::Block(column, BlockPosition::between(None, None)), false, &[]);
        }
        let withheld: Vec<_> = self
            .blocks(column)
            .filter(|(_, clock)| clock.withheld)
            .map(|(at, _)| at.clone())
            .collect();
        withheld.into_iter().for_each(|at| self.step(Name::Block(column, at), false, &[]));
        let pieces = text.map_or(Vec::new(), |text| pieces(text, delimiter));
        let old: Vec<_> = self.live_blocks(column).collect();
        let mut indexes_by_text = HashMap::<&[u8], Vec<usize>>::new();
        for (index, (_, text)) in old.iter().enumerate() {
            indexes_by_text.entry(text).or_default().push(index);
        }

        // Each gap's new pieces, then its removals: a position, and the text if it is new.
        let mut steps = Vec::new();
        let mut close_gap = |next: usize, until: usize, added: &mut Vec<_>| {
            let position = |index: usize| old.get(index).map(|&(position, _)| position);
            let mut positions = Vec::new();
            BlockPosition::fill(
                next.checked_sub(1).and_then(position),
                position(next),
                added.len(),
                &mut positions,
            );
            steps.extend(positions.into_iter().zip(added.drain(..).map(Some)));
            steps.extend(old[next..until].iter().map(|&(position, _)| (position.clone(), None)));
        };
        // The first old block after the previous pair, and the unpaired pieces since.
        let (mut next, mut added) = (0, Vec::new());
        for piece in pieces {
            let equal = indexes_by_text.get(piece.as_bytes()).map_or(&[][..], Vec::as_slice);
            match equal.get(equal.partition_point(|&index| index < next)) {
                Some(&pair) => {
                    close_gap(next, pair, &mut added);
                    next = pair + 1;
                }
                None => added.push(piece),
            }
        }
        close_gap(next, old.len(), &mut added);

        for (position, piece) in steps {
            self.step(
                Name::Block(column, position),
                piece.is_some(),
                piece.unwrap_or_default().as_bytes(),
            );
        }
    }
}
