//! How far each device has uploaded, in which schema, and what it can do.

use std::collections::HashMap;

use cloudsync_crdt::{Control, DevicePosition, Position, TableId};
use cloudsync_error::{Error, Result};
use cloudsync_pg::{
    Conflict, Found, MemoryContext, NumberLock, Row, ScanSnapshot, Snapshot, Wait, acl, xact,
};

use cloudsync_wire::SiteId;

use super::identity::{DeviceId, RejectionId, User};
use super::profile::Profile;
use super::record::{self, Gap};
use super::rejected_rows::{self, RejectedRows};
use crate::catalog::Catalog;
use crate::catalog::settings::DeviceLimits;
use crate::log::{self, Log, watermark};
use crate::store::{DeviceRow, Private, PrivateTable, for_each_row};

/// A device whose upload is being applied. Its other uploads wait until this transaction ends.
pub struct Uploader {
    pub id: DeviceId,
    /// The highest of its own positions that it has uploaded.
    pub acknowledged: DevicePosition,
    /// The last of its versions in which a delete was refused.
    pub refused_deletes: Option<i64>,
    /// That of its latest upload. It is `None` until the first has been recorded.
    pub schema_hash: Option<u64>,
    pub profile: Profile,
    /// In seconds since 1970, or zero.
    pub last_upload: i64,
    /// None of its rows has waited for its columns since before this time. `None` if none waits.
    pub oldest_waiting: Option<i64>,
    user: User,
    stored: Option<Found>,
    table: PrivateTable,
}

impl Uploader {
    /// `id` is one of the current user's.
    pub fn lock(id: DeviceId) -> Result<Self> {
        let user = User::current();
        let table = Private::Devices.write()?;
        lock(id)?;
        let mut rows = table.between(ScanSnapshot::Latest, "id", [&id.0; 2]);
        let (stored, row) = rows.next_as::<DeviceRow>()?.unzip();
        let stored = stored.as_ref();
        Ok(Self {
            id,
            acknowledged: DevicePosition(stored.map_or(0, |it| it.mark)),
            refused_deletes: stored.and_then(|it| it.refused_deletes),
            schema_hash: stored.map(|it| it.schema_hash.cast_unsigned()),
            profile: stored
                .map_or(Ok(Profile::of_new_device()), |it| Profile::from_stored(it.profile))?,
            last_upload: stored.map_or(0, |it| it.last_upload),
            oldest_waiting: stored.and_then(|it| it.oldest_waiting),
            user,
            stored: row.map(Row::found),
            table,
        })
    }

    /// For an upload that starts at `lowest`. If it is the device's first in this epoch, the server may have
    /// lost what the device has sent in between, and the mark is about to hide that.
    pub fn note_epoch(&mut self, lowest: DevicePosition) -> Result<()> {
        let epoch = watermark::present_epoch()?.number;
        if self.profile.epoch == epoch {
            return Ok(());
        }
        watermark::begin_epoch()?;
        let served_in = record::Record::of(self.id, &Snapshot::latest())?.state.healing.epoch;
        let earlier = self.profile.gap.filter(|_| served_in < self.profile.epoch);
        let after = earlier.map_or(self.acknowledged.0, |gap| gap.after);
        (self.profile.epoch, self.profile.gap) = (epoch, Some(Gap { after, before: lowest.0 }));
        Ok(())
    }

    pub fn save(self, schema_hash: u64, catalog: &Catalog) -> Result<()> {
        let subject = self.user.subject_to_show();
        let profile = self.profile.to_stored();
        let row = DeviceRow {
            id: &self.id.0,
            role_name: &self.user.role,
            subject: subject.as_deref(),
            mark: self.acknowledged.0,
            refused_deletes: self.refused_deletes,
            last_upload: xact::now(),
            schema_hash: schema_hash.cast_signed(),
            profile: Some(&profile),
            oldest_waiting: self.oldest_waiting,
        };
        let Some(stored) = self.stored else {
            self.make_room(catalog)?;
            self.table.writer().insert(row, &MemoryContext::new());
            return Ok(());
        };
        let updated = self.table.writer().update(stored, row, &MemoryContext::new());
        updated
            .map_err(|Conflict| Error::retry("this device's state has changed during its upload"))
    }

    /// Forgets the user's devices that have been silent the longest, to leave room for one more.
    fn make_room(&self, catalog: &Catalog) -> Result<()> {
        let (first, last) = self.id.user().all_devices().into_inner();
        let mut rows = self.table.between(ScanSnapshot::Latest, "id", [&first.0, &last.0]);
        let mut others = Vec::new();
        while let Some((stored, row)) = rows.next_as::<DeviceRow>()? {
            others.push((stored.last_upload, DeviceId::from_stored(stored.id)?, row.found()));
        }
        drop(rows);
        others.sort_by_key(|&(last_upload, id, _)| (last_upload, id));
        for &(_, id, found) in &others[..too_many(others.len(), catalog)] {
            if try_lock(id)? && self.table.writer().delete(found, Wait::No).is_ok() {
                let notices = catalog.notices_table().id;
                RejectedRows::of(id, notices)?.remove_all()?;
                Log::open()?.forget_between(id.bounds_of_unseen(notices))?;
                record::forget(self.user.device(id.site()), id)?;
            }
        }
        Ok(())
    }
}

/// How many of a user's other devices must go, to leave room for one more. Each takes a lock, so after
/// the limit has been lowered they go a few at a time.
pub(super) fn too_many(others: usize, catalog: &Catalog) -> usize {
    (others + 1).saturating_sub(catalog.device_limits().devices).min(4)
}

/// The current user's device with that site id.
pub fn identify(site: &SiteId) -> Result<DeviceId> {
    Ok(ids_of(site)?.1)
}

/// The id of a device's record, and its own. One that release 0.3.0 has recorded keeps the id that it had,
/// which its record then holds for it under any role.
pub(super) fn ids_of(site: &SiteId) -> Result<(DeviceId, DeviceId)> {
    let user = User::current();
    let id = user.device(site);
    let Some(in_role) = user.device_in_role(site) else { return Ok((id, id)) };
    let role_of = |device: DeviceId| -> Result<Option<String>> {
        let table = Private::Devices.read()?;
        let mut rows = table.between(ScanSnapshot::Latest, "id", [&device.0; 2]);
        Ok(rows.next_as::<DeviceRow>()?.map(|(row, _)| row.role_name.to_owned()))
    };
    let known = match record::device_and_role_of(id)? {
        None => role_of(id)?.map(|role| (id, role)),
        known => known,
    };
    Ok(match known {
        // Whoever can log in can claim any subject, but cannot take any role.
        Some((_, role)) if role != user.role && acl::is_foreign_to_session(&role) => {
            (in_role, in_role)
        }
        Some((device, _)) => (id, device),
        None => (id, if role_of(in_role)?.is_some() { in_role } else { id }),
    })
}

/// Keeps a device's uploads, and the downloads that change its record, waiting until this transaction ends.
pub(super) fn lock(device: DeviceId) -> Result<()> {
    NumberLock::take(&Private::Devices.write()?.table, device.lock_number())
        .keep_until_transaction_ends();
    Ok(())
}

/// The same, unless one of those is under way.
pub fn try_lock(device: DeviceId) -> Result<bool> {
    let table = Private::Devices.write()?;
    let lock = NumberLock::try_take(&table.table, device.lock_number());
    Ok(lock.map(NumberLock::keep_until_transaction_ends).is_some())
}

/// Drops some expired rejections of the device that has the oldest. Every upload does this, so that
/// devices which never come back are cleaned up after too.
pub fn expire_some(notices: TableId, limits: DeviceLimits) -> Result<()> {
    const MOST_AT_ONCE: usize = 1000;
    let before = xact::now().saturating_sub(limits.refusal_seconds);
    let Some(device) = rejected_rows::oldest_before(before, 1)?.first().map(RejectionId::device)
    else {
        return Ok(());
    };
    if try_lock(device)?
        && let Some(mut rejected_rows) = RejectedRows::unless_busy(device, notices)?
    {
        for id in rejected_rows::oldest_before(before, MOST_AT_ONCE)? {
            if id.device() == device {
                rejected_rows.remove(id)?;
            }
        }
        rejected_rows.save()?;
    }
    Ok(())
}

/// What a snapshot sees of a device.
pub struct Seen {
    pub acknowledged: DevicePosition,
    pub user: User,
    pub schema_hash: u64,
    /// In seconds since 1970.
    pub last_upload: i64,
    pub profile: Profile,
}

impl Seen {
    /// Whether pruning has taken its user's names.
    pub fn is_stub(&self) -> bool {
        self.user.role.is_empty()
    }

    fn new(stored: &DeviceRow) -> Result<Self> {
        let (role, subject) = (stored.role_name.to_owned(), stored.subject.map(str::to_owned));
        Ok(Self {
            acknowledged: DevicePosition(stored.mark),
            user: User { role, subject },
            schema_hash: stored.schema_hash.cast_unsigned(),
            last_upload: stored.last_upload,
            profile: Profile::from_stored(stored.profile)?,
        })
    }
}

/// The devices that have one schema hash.
#[derive(Clone, Copy, Default)]
pub struct OnSchema {
    pub devices: u64,
    pub last_upload: Option<i64>,
}

/// A device from the set-up script counts under the database's own hash of its schema.
pub fn count_by_hash(snapshot: &Snapshot, catalog: &Catalog) -> Result<HashMap<u64, OnSchema>> {
    let mut counts = HashMap::<_, OnSchema>::new();
    for_each(snapshot, |_, seen @ Seen { schema_hash: hash, last_upload, .. }| {
        if seen.is_stub() {
            return;
        }
        let count = counts.entry(catalog.own_hash_behind(hash).unwrap_or(hash)).or_default();
        count.devices += 1;
        count.last_upload = count.last_upload.max(Some(last_upload));
    })?;
    Ok(counts)
}

pub fn look_up(device: DeviceId, snapshot: &Snapshot) -> Result<Option<Seen>> {
    let table = Private::Devices.open_for(snapshot)?;
    let mut rows = table.between(ScanSnapshot::Of(snapshot), "id", [&device.0; 2]);
    rows.next_as::<DeviceRow>()?.map(|(stored, _)| Seen::new(&stored)).transpose()
}

/// Visits all that have uploaded.
pub fn for_each(snapshot: &Snapshot, mut visit: impl FnMut(DeviceId, Seen)) -> Result<()> {
    for_each_row::<DeviceRow>(snapshot, |stored| {
        visit(DeviceId::from_stored(stored.id)?, Seen::new(&stored)?);
        Ok(())
    })
}

/// Takes the user's names out of a device's row. The caller holds its lock.
pub fn reduce_to_stub(device: DeviceId) -> Result<()> {
    let table = Private::Devices.write()?;
    let mut rows = table.between(ScanSnapshot::Latest, "id", [&device.0; 2]);
    let Some((stored, _)) = rows.next_as::<DeviceRow>()? else { return Ok(()) };
    let stub = DeviceRow { role_name: "", subject: None, ..stored };
    table.put(&device.0, Some(stub), &MemoryContext::new()).map(drop)
}

/// A device that has never uploaded has had none of its changes judged.
pub fn acknowledged_of(device: DeviceId, snapshot: &Snapshot) -> Result<DevicePosition> {
    Ok(look_up(device, snapshot)?.map_or(DevicePosition(0), |seen| seen.acknowledged))
}

/// The acknowledged position for a notice at `position` that withdraws many rows. It leaves out the
/// first later upload that has a control entry, so that a refused row stays until it has been copied.
pub fn acknowledged_as_of(
    device: DeviceId,
    notices: TableId,
    position: Position,
    snapshot: &Snapshot,
) -> Result<DevicePosition> {
    let later = position..=Position(i64::MAX);
    let acknowledged = log::find_in_bucket(snapshot, 0, device.bucket(notices), later, |stored| {
        Ok(match stored.control()? {
            Some(Control::Refusal { acknowledged } | Control::Unseen { acknowledged, .. }) => {
                device.is_addressed_by(stored.log_key)?.then_some(acknowledged)
            }
            _ => None,
        })
    })?;
    acknowledged.map_or_else(|| acknowledged_of(device, snapshot), Ok)
}
