//! The causal-length-set rules for an incoming change.

use crate::{Author, Clock, GivesWay, History, Name, is_alive};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Loses,
    /// It wins only if its value is strictly greater than the local one.
    Ties,
    Wins,
}

impl History {
    /// Compares an incoming change with the local clock. The higher causal length wins, and within
    /// one life of the row the higher version does.
    pub fn judge(&self, name: &Name, version: i64, author: Author, cl: i64) -> Verdict {
        if cl > self.cl {
            return Verdict::Wins;
        }
        if cl < self.cl || !is_alive(cl) || *name == Name::Sentinel {
            return Verdict::Loses;
        }
        let Some(local) = self.clock(name).filter(|local| local.version >= version) else {
            return Verdict::Wins;
        };
        match local.gives_way.as_deref().filter(|gives_way| gives_way.is_for(author)) {
            Some(gives_way) if version > gives_way.above => Verdict::Wins,
            Some(_) => Verdict::Loses,
            None if local.version == version => Verdict::Ties,
            None => Verdict::Loses,
        }
    }

    /// Takes in a change that won. An even `cl` is a delete, whatever the change names.
    pub fn accept(&mut self, name: Name, clock: Clock, cl: i64) {
        let sentinel = Clock::new(cl, clock.author);
        if !is_alive(cl) {
            self.retain(|_| false);
            return self.set(Name::Sentinel, sentinel);
        }
        if cl > self.cl && (cl > 1 || name == Name::Sentinel) {
            self.set(Name::Sentinel, sentinel);
            self.reset_earlier_life();
        }
        if name == Name::Sentinel {
            return;
        }
        // A write may have won with a lower version, because the local clock gave way to its author.
        // It must then be sent on above that clock, or peers that hold the clock would refuse it.
        let clock = match self.clock(&name) {
            Some(local) if local.gives_way.is_some() && local.version >= clock.version => {
                Clock::standing_in(
                    local.version,
                    GivesWay { to: clock.author, above: clock.version },
                )
            }
            _ => clock,
        };
        self.set(name, clock);
    }

    /// Sets every column's version to zero, so that what an earlier life of the row left behind
    /// loses to any write of this one.
    fn reset_earlier_life(&mut self) {
        let reset = |(name, old): (&Name, &Clock)| {
            (name.clone(), Clock { withheld: old.withheld, ..Clock::new(0, old.author) })
        };
        for (name, clock) in cloudsync_host::collect(self.clocks_from(&Name::Column(0)).map(reset))
        {
            cloudsync_host::check_for_interrupts();
            self.set(name, clock);
        }
    }
}
