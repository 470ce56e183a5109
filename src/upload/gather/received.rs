//! The changes of an upload where they have arrived, each found again by its offset.

use std::borrow::Cow;

use cloudsync_error::Result;
use cloudsync_wire::payload::Payload;
use cloudsync_wire::{Change, WireError, key};

/// The changes as they arrived.
#[derive(Clone, Copy)]
pub enum Received<'p> {
    Payload(&'p Payload<'p>),
    Changes(&'p [Change<'p>]),
}

/// An offset into a payload's body, which is under 1 GB, or an index into a list of changes.
pub type ChangeOffset = u32;

impl<'p> Received<'p> {
    pub fn count(self) -> usize {
        match self {
            Self::Payload(payload) => payload.rows() as usize,
            Self::Changes(changes) => changes.len(),
        }
    }

    pub fn for_each(
        self,
        mut visit: impl FnMut(ChangeOffset, Result<Change<'p>, WireError>) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Payload(payload) => {
                let mut changes = payload.changes();
                loop {
                    let offset = changes.offset() as ChangeOffset;
                    let Some(change) = changes.next() else { return Ok(()) };
                    visit(offset, change)?;
                }
            }
            Self::Changes(changes) => {
                (0..).zip(changes).try_for_each(|(offset, &change)| visit(offset, Ok(change)))
            }
        }
    }

    pub fn at(self, offset: ChangeOffset) -> Result<Change<'p>> {
        match self {
            Self::Payload(payload) => Ok(payload.change_at(offset as usize)?),
            Self::Changes(changes) => Ok(changes[offset as usize]),
        }
    }

    pub fn key_at(self, offset: ChangeOffset) -> Result<&'p [u8]> {
        match self {
            Self::Payload(payload) => Ok(payload.key_at(offset as usize)?),
            Self::Changes(changes) => Ok(changes[offset as usize].key),
        }
    }

    /// A change's key, as a payload of the present version would hold it.
    pub fn spelling(self, key: &'p [u8]) -> Result<Cow<'p, [u8]>> {
        match self {
            Self::Payload(payload) if payload.version() == 1 => {
                Ok(key::encode(&key::decode_from_payload(key, 1)?)?.into())
            }
            _ => Ok(key.into()),
        }
    }
}
