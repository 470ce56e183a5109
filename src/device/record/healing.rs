//! What a record keeps about a server that may have gone back in time. `download::compare::healing` acts on it.

use serde::{Deserialize, Serialize};

/// Some of a device's own positions. Both bounds are exclusive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub after: i64,
    pub before: i64,
}

/// The device is to upload again what it has written in a gap, which the server may have lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resend {
    pub gap: Gap,
    /// A call from a checkpoint up to this one starts with that notice.
    pub due_until: i64,
    /// Whether no call has brought that yet.
    pub is_new: bool,
}

/// The device has seen lost history. It is to upload its rows again, and to take all others anew.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reset {
    /// The one whose replay does that.
    pub batch: i64,
    /// The server has the device's own changes up to this position.
    pub mark: i64,
    /// The first and the last version of that replay. Each is `i64::MAX` until it has been logged.
    pub start: i64,
    pub end: i64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Healing {
    /// The device has been served nothing of a later one.
    pub epoch: i64,
    /// The number of the epoch whose start may have lost what the device sends again.
    pub lost_by: Option<i64>,
    /// What the log has after this version counts as later than anything that the device sends again.
    pub intact: i64,
    pub resend: Option<Resend>,
    pub reset: Option<Reset>,
    /// Whether the device has yet to be seen at the end of its reset.
    pub is_under_way: bool,
}

impl Healing {
    /// Adds to what a device that comes from `checkpoint` has yet to be asked for.
    pub fn ask_again(&mut self, mut gap: Gap, checkpoint: i64, due_until: i64) {
        let earlier = self.resend.filter(|it| checkpoint <= it.due_until);
        if let Some(Resend { gap: earlier, .. }) = earlier {
            gap =
                Gap { after: gap.after.min(earlier.after), before: gap.before.max(earlier.before) };
        }
        let due_until = earlier.map_or(due_until, |it| it.due_until.max(due_until));
        self.resend = Some(Resend { gap, due_until, is_new: true });
    }

    /// The lowest mark that a device which comes from `checkpoint` has yet to hear of.
    pub fn unheard_mark(&self, checkpoint: i64) -> Option<i64> {
        let resend = self.resend.filter(|it| checkpoint <= it.due_until).map(|it| it.gap.after);
        resend
            .into_iter()
            .chain(self.reset.filter(|it| checkpoint < it.start).map(|it| it.mark))
            .min()
    }
}
