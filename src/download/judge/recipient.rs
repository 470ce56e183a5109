//! Whom a download is for.

use cloudsync_crdt::{Author, TableId, is_correcting_site};
use cloudsync_wire::SiteId;

use crate::device::DeviceId;

/// It decides whose changes a call serves.
#[derive(Debug, Clone, Copy)]
pub enum Recipient {
    All,
    Only(Author),
    Except(Author),
    /// All but its own, for a device without notices.
    PlainDevice(DeviceId),
    /// All, for a device with notices. It may have withdrawn its own changes, so they come too.
    WithNotices {
        device: DeviceId,
        notices: TableId,
    },
}

impl Recipient {
    #[inline]
    pub fn device(&self) -> Option<&DeviceId> {
        match self {
            Recipient::PlainDevice(device) | Recipient::WithNotices { device, .. } => Some(device),
            _ => None,
        }
    }

    #[inline]
    pub fn include(&self, author: Option<&SiteId>) -> bool {
        match self {
            Recipient::All | Recipient::WithNotices { .. } => true,
            Recipient::Only(site) => site.as_ref() == author,
            Recipient::Except(site) => site.as_ref() != author,
            Recipient::PlainDevice(device) => Some(device.site()) != author,
        }
    }

    /// A device would upload again what came under its own site id, so that goes out as the server's.
    /// So does what another has uploaded under an id that the device would take for a correction's.
    #[inline]
    pub fn shown_as<'a>(&self, author: Option<&'a SiteId>) -> Option<&'a SiteId> {
        author.filter(|&author| {
            self.device()
                .is_none_or(|device| device.site() != author && !is_correcting_site(author))
        })
    }
}
