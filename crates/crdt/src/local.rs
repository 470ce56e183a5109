//! How local writes step a row's clocks.

use crate::{Clock, ColumnId, History, Name, is_alive};

/// The state that a step leaves a row, column or block in. Odd versions are alive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Life {
    Alive,
    Removed,
}

/// The next number above `counter` that stands for `life`.
fn next(counter: i64, life: Life) -> i64 {
    let current = if is_alive(counter) { Life::Alive } else { Life::Removed };
    if current == life { counter + 2 } else { counter + 1 }
}

impl History {
    pub(crate) fn step(&mut self, name: Name, life: Life, text: &[u8]) {
        cloudsync_host::check_for_interrupts();
        let version = next(self.clock(&name).map_or(0, |clock| clock.version), life);
        self.set(name, Clock { text: cloudsync_host::copy(text), ..Clock::new(version, None) });
    }

    /// Steps the sentinel to the next odd number.
    pub fn record_new_life(&mut self) {
        self.step(Name::Sentinel, Life::Alive, &[]);
        // Blocks that the insert leaves as they are must reach peers in the new life too.
        self.resend_blocks();
    }

    /// Raises a life that has just begun, so that it beats any tombstone up to the even length `floor`.
    #[inline]
    pub fn begin_life_above(&mut self, floor: i64) {
        if is_alive(self.cl) && self.cl < floor {
            self.set(Name::Sentinel, Clock::new(floor + 1, None));
        }
    }

    pub fn record_column(&mut self, column: ColumnId) {
        self.step(Name::Column(column), Life::Alive, &[]);
    }

    /// A delete by this database. [`accept`](Self::accept) takes in a peer's.
    pub fn record_delete(&mut self) {
        self.retain(|name| *name == Name::Sentinel);
        self.step(Name::Sentinel, Life::Removed, &[]);
    }
}
