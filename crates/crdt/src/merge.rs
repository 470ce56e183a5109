//! The causal-length-set rules for an incoming change.

use crate::{Clock, History, Name, is_alive};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Loses,
    /// It wins only if its value is strictly greater than the local one.
    Ties,
    Wins,
}

impl History {
    pub fn judge(&self, name: &Name, version: i64, cl: i64) -> Verdict {
        if cl > self.cl {
            return Verdict::Wins;
        }
        if cl < self.cl || !is_alive(cl) || *name == Name::Sentinel {
            return Verdict::Loses;
        }
        match self.clock(name) {
            Some(local) if local.version > version => Verdict::Loses,
            Some(local) if local.version == version => Verdict::Ties,
            _ => Verdict::Wins,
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
        if name != Name::Sentinel {
            self.set(name, clock);
        }
    }

    /// What an earlier life left behind must lose to any write of this one.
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
