//! What an upload does about the rows and the keys that fail.

use cloudsync_crdt::{DevicePosition, TableId};
use cloudsync_error::Result;
use cloudsync_pg::{MemoryContext, report};
use cloudsync_wire::Value;

use crate::catalog::Generation;
use crate::device::DeviceId;
use crate::table::{Layout, RowKey};

/// What becomes of the rows that cannot take effect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The first one's error fails the upload.
    AllOrNothing,
    /// They are refused, and the others take effect. That needs a device with notices.
    Partial(PartialUpload),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PartialUpload {
    pub device: DeviceId,
    /// The id that its notices are logged under.
    pub notices: TableId,
    /// That of the device's schema.
    pub generation: Generation,
    /// Earlier uploads have held its changes up to here.
    pub acknowledged: DevicePosition,
    /// The last of the device's transactions in which an earlier upload has had a delete refused.
    pub refused_deletes: Option<i64>,
    /// Whether it holds times in keys with the minutes of their zones.
    pub has_zone_minutes: bool,
    /// Whether each of its inserts shows as one, also after all of the row's columns have been edited.
    pub marks_edited_inserts: bool,
    /// That of the one before, in seconds since 1970.
    pub last_upload: i64,
    /// What the log has after this version is later than any change that the device sends again.
    pub intact: i64,
    /// The same for those that were refused before, perhaps in an earlier epoch.
    pub intact_for_retries: i64,
}

/// What becomes of a key that does not fit its table's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyCasts {
    /// Its error ends the attempt.
    Unguarded,
    /// Its error is caught, which takes a subtransaction for each key.
    Guarded,
}

impl KeyCasts {
    pub fn cast(
        self,
        layout: &Layout,
        parts: &[Value],
        memory: &MemoryContext,
    ) -> Result<Result<RowKey>> {
        let cast =
            || Ok(layout.key_from_parts(layout.cast_key(parts, memory)?.into_iter(), memory));
        if self == Self::Unguarded {
            return cast().map(Ok);
        }
        match report::subtransaction(cast) {
            Err(error) if !error.cause().depends_on_the_row() => Err(error),
            outcome => Ok(outcome),
        }
    }
}
