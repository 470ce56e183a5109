//! Who a device is. Site ids are neither secret nor authenticated, so one counts only together with
//! the subject that the request runs for, or with its role if it has no subject.

use std::ops::RangeInclusive;

use cloudsync_crdt::{Bucket, ControlKind, LogKey, NO_TABLE, Position, RowBuckets, TableId};
use cloudsync_error::Result;
use cloudsync_pg::{acl, settings};
use cloudsync_wire::SiteId;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::store::stored_array;

const DIGEST_LEN: usize = 16;

fn digest(bytes: &[u8]) -> [u8; DIGEST_LEN] {
    *Sha256::digest(bytes).first_chunk().expect("SHA-256 has 32 bytes")
}

/// The first eight bytes of the SHA-256. The log and devices' scripts hold these, so it cannot change.
pub fn short_hash(bytes: &[u8]) -> u64 {
    u64::from_be_bytes(*digest(bytes).first_chunk().expect("a digest has 16 bytes"))
}

fn joined<const LEN: usize>(start: &[u8], end: &[u8]) -> [u8; LEN] {
    [start, end].concat().try_into().expect("the parts add up")
}

pub struct User {
    pub role: String,
    /// The `sub` of `request.jwt.claims`.
    pub subject: Option<String>,
}

impl User {
    pub fn current() -> Self {
        let claims = settings::custom(c"request.jwt.claims").filter(|claims| !claims.is_empty());
        Self { role: acl::user_name(), subject: claims.and_then(subject_in) }
    }

    /// Whether other people may have this id too: it has no subject, and the app tells its users apart by
    /// some setting of its own.
    pub fn may_be_shared(&self) -> bool {
        self.subject.is_none() && settings::has_any_custom()
    }

    /// Only so much of a subject is kept, for the owner to read. All of it counts in a device's id.
    pub(super) fn subject_to_show(&self) -> Option<String> {
        const MAX_LEN: usize = 256;
        let subject = self.subject.as_deref()?;
        Some(subject[..subject.floor_char_boundary(MAX_LEN)].escape_default().to_string())
    }

    /// Those by which an owner can order a recheck for this user.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.role.as_str()).chain(self.subject.as_deref())
    }

    pub fn id(&self) -> UserId {
        // A role's name cannot hold a NUL.
        let name =
            self.subject.as_ref().map_or(self.role.clone(), |subject| format!("\0{subject}"));
        UserId(digest(name.as_bytes()))
    }

    /// An id for both the subject and the role, as release 0.3.0 has given every device.
    pub(super) fn device_in_role(&self, site: &SiteId) -> Option<DeviceId> {
        let name = format!("{}\0{}", self.role, self.subject.as_ref()?);
        Some(DeviceId(joined(&digest(name.as_bytes()), site)))
    }

    pub(super) fn device(&self, site: &SiteId) -> DeviceId {
        DeviceId(joined(&self.id().0, site))
    }
}

/// A digest of a subject or a role.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UserId(pub(super) [u8; DIGEST_LEN]);

impl UserId {
    pub(super) fn lock_number(&self) -> u32 {
        short_hash(&self.0) as u32
    }

    pub(super) fn all_devices(&self) -> RangeInclusive<DeviceId> {
        let with = |byte: u8| DeviceId(joined(&self.0, &[byte; 16]));
        with(0)..=with(u8::MAX)
    }

    pub(super) fn all_rejection_ids(&self) -> RangeInclusive<RejectionId> {
        let (first, last) = self.all_devices().into_inner();
        *first.all_rejection_ids().start()..=*last.all_rejection_ids().end()
    }
}

/// Claims that cannot be read stand for their subject whole, so that they share no other's devices.
fn subject_in(claims: String) -> Option<String> {
    match serde_json::from_str::<Value>(&claims) {
        Ok(parsed) => match &parsed["sub"] {
            Value::Null => None,
            Value::String(subject) => Some(subject.clone()),
            other => Some(other.to_string()),
        },
        Err(_) => Some(claims),
    }
}

/// A digest of the user, and then the site id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceId(pub(super) [u8; 32]);

impl DeviceId {
    pub(super) fn from_stored(bytes: &[u8]) -> Result<Self> {
        stored_array(bytes).map(Self)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn site(&self) -> &SiteId {
        self.0.last_chunk().expect("an id ends in its site")
    }

    pub fn user(&self) -> UserId {
        UserId(*self.0.first_chunk().expect("an id starts with its user's"))
    }

    fn hash(&self) -> u64 {
        short_hash(&self.0)
    }

    pub(super) fn lock_number(&self) -> u32 {
        self.hash() as u32
    }

    /// Its notices are bucketed as if it were a scope value, so that other readers can pass over them.
    pub fn bucket(&self, notices: TableId) -> Bucket {
        Bucket::new(notices, self.hash())
    }

    pub fn buckets(&self, notices: TableId) -> RowBuckets {
        [Some(self.bucket(notices)), None, None, None]
    }

    /// The key of the control entry which says that it has uploaded to a row which it may not see.
    pub fn key_of_unseen(&self, notices: TableId, row: &LogKey) -> LogKey {
        LogKey::of_control_entry(notices, ControlKind::Unseen, &self.0, row.as_bytes())
    }

    /// The same for another notice about that row. There is one for each `variant`.
    pub fn key_of_translation(&self, notices: TableId, row: &LogKey, variant: u8) -> LogKey {
        LogKey::of_control_entry(
            notices,
            ControlKind::Unseen,
            &self.0,
            &[&[0, variant], row.as_bytes()].concat(),
        )
    }

    /// What the ids of its answers and batches start with.
    pub(super) fn prefix(&self) -> [u8; DIGEST_LEN] {
        digest(&self.0)
    }

    /// The key of the control entry for the part of a batch's replay that starts at `from`.
    pub fn key_of_access_replay(&self, batch: i64, from: Position) -> LogKey {
        let owner = [&self.0[..], &batch.to_be_bytes()].concat();
        LogKey::of_control_entry(NO_TABLE, ControlKind::Access, &owner, &from.0.to_be_bytes())
    }

    /// For one batch, or for all.
    pub(super) fn bounds_of_access_replays(&self, batch: Option<i64>) -> (LogKey, LogKey) {
        let owner =
            Vec::from_iter(self.0.into_iter().chain(batch.into_iter().flat_map(i64::to_be_bytes)));
        LogKey::control_bounds(NO_TABLE, ControlKind::Access, &owner)
    }

    pub(super) fn bounds_of_unseen(&self, notices: TableId) -> (LogKey, LogKey) {
        LogKey::control_bounds(notices, ControlKind::Unseen, &self.0)
    }

    /// Whether a log key is that of a refusal of this device's, or of a row that it may not see.
    pub fn is_addressed_by(&self, log_key: &[u8]) -> Result<bool> {
        let (_, control) = LogKey::split(log_key)?;
        Ok(control
            .and_then(|control| control.get(1..))
            .is_some_and(|owner| owner.starts_with(&self.0)))
    }

    pub fn rejection_id(&self, row: &LogKey) -> RejectionId {
        RejectionId(joined(&self.0, &digest(row.as_bytes())))
    }

    /// What a refused row awaits if it was sent again, and lacks no parent. No row has this id.
    pub fn id_of_lost_writes(&self) -> RejectionId {
        self.rejection_id(&LogKey::from_bytes(&[]))
    }

    pub(super) fn all_rejection_ids(&self) -> RangeInclusive<RejectionId> {
        let with = |byte: u8| RejectionId(joined(&self.0, &[byte; DIGEST_LEN]));
        with(0)..=with(u8::MAX)
    }
}

/// A device's id, and then a digest of a row's log key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RejectionId(pub(super) [u8; 48]);

const KEY_OF_A_REFUSAL: u8 = ControlKind::Refusal as u8;

impl RejectionId {
    pub(super) fn from_stored(bytes: &[u8]) -> Result<Self> {
        stored_array(bytes).map(Self)
    }

    pub fn device(&self) -> DeviceId {
        DeviceId(*self.0.first_chunk().expect("a rejection's id starts with its device's"))
    }

    /// The key of the log entry that gives its notice a position.
    pub fn log_key(&self, notices: TableId) -> LogKey {
        LogKey::new(notices, &joined::<49>(&[KEY_OF_A_REFUSAL], &self.0))
    }

    /// The rejected row that a log entry announces, if it is one of those.
    #[inline]
    pub fn announced_by(log_key: &[u8], notices: TableId) -> Result<Option<Self>> {
        match LogKey::split(log_key)? {
            (table, Some([KEY_OF_A_REFUSAL, id @ ..])) if table == notices => {
                Self::from_stored(id).map(Some)
            }
            _ => Ok(None),
        }
    }
}
