//! How local writes step a row's clocks.

use crate::{Clock, ColumnId, History, Name, is_alive};

/// The next number above `counter` that is odd, or even.
fn next(counter: i64, alive: bool) -> i64 {
    counter + if is_alive(counter) == alive { 2 } else { 1 }
}

impl History {
    pub(crate) fn step(&mut self, name: Name, alive: bool, text: &[u8]) {
        cloudsync_host::check_for_interrupts();
        let version = next(self.clock(&name).map_or(0, |clock| clock.version), alive);
        self.set(name, Clock { text: cloudsync_host::copy(text), ..Clock::new(version, None) });
    }

    /// Steps the sentinel to the next odd number.
    pub fn record_new_life(&mut self) {
        self.step(Name::Sentinel, true, &[]);
        // Blocks that the insert leaves as they are must reach peers in the new life too.
        self.resend_blocks();
    }

    pub fn record_column(&mut self, column: ColumnId) {
        self.step(Name::Column(column), true, &[]);
    }

    pub fn record_delete(&mut self) {
        self.retain(|name| *name == Name::Sentinel);
        self.step(Name::Sentinel, false, &[]);
    }
}
