//! The causal-length-set rules for an incoming change.

use crate::{Author, Clock, GivesWay, History, Name, Yields, is_alive};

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
        // A change of this database's own, which a peer has passed back, follows no device's write.
        if let Some(gives_way) = local.gives_way.as_deref().filter(|_| author.is_some()) {
            let is_writer = gives_way.is_of(author);
            if version > gives_way.above && (is_writer || gives_way.yields != Yields::ToWriter) {
                return Verdict::Wins;
            }
            if is_writer {
                return Verdict::Loses;
            }
            if version == gives_way.above && gives_way.yields == Yields::ToLaterWritesAndTies {
                return Verdict::Ties;
            }
        }
        if local.version == version { Verdict::Ties } else { Verdict::Loses }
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
                let yields = Yields::ToLaterWritesAndTies;
                let write = GivesWay { writer: clock.author, above: clock.version, yields };
                Clock::synthetic(local.version, write)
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
