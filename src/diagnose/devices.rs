//! Each device that the server knows of, for whoever must find out why one is wrong or slow.

use std::collections::BTreeMap;

use cloudsync_error::Result;
use cloudsync_pg::Snapshot;

use super::status::require_monitor;
use crate::device::rejected_rows::{Changes, RejectedRow, RejectionState};
use crate::device::roster;
use crate::typed::{Time, records};

records! {
    write pub struct ListedDevice {
        site_id: Vec<u8>,
        role_name: String,
        subject: Option<String>,
        schema_hash: Option<i64>,
        script: Option<i32>,
        release: Option<String>,
        last_contact: Time,
        refusals: u64,
        is_replaying: bool,
        is_healing: bool,
    }
}

pub fn for_each(mut visit: impl FnMut(ListedDevice)) -> Result<()> {
    require_monitor()?;
    let snapshot = Snapshot::of_statement();
    let mut refusals = BTreeMap::<_, u64>::new();
    RejectedRow::for_each(&snapshot, Changes::Skip, |_, rejected| {
        let is_refused = matches!(rejected.state, RejectionState::Refused { .. });
        *refusals.entry(rejected.id.device()).or_default() += u64::from(is_refused);
        Ok(())
    })?;
    for (device, known) in roster::all(&snapshot)?.into_iter().filter(|(_, it)| !it.is_stub()) {
        let last_contact = Time(known.last_contact());
        let state = known.record.map(|record| record.state).unwrap_or_default();
        let (mut role_name, mut subject) = (state.role, state.subject);
        let (mut schema_hash, mut software) = (None, None);
        if let Some(seen) = known.seen {
            (role_name, subject) = (seen.user.role, seen.user.subject);
            (schema_hash, software) = (Some(seen.schema_hash.cast_signed()), seen.profile.software);
        }
        visit(ListedDevice {
            site_id: device.site().to_vec(),
            role_name,
            subject,
            schema_hash,
            script: software.as_ref().map(|it| it.script.cast_signed()),
            release: software.map(|it| it.release),
            last_contact,
            refusals: refusals.get(&device).copied().unwrap_or(0),
            is_replaying: state.rounds > 0
                || state.has_differences
                || state.rest_of_replay.is_some(),
            is_healing: state.healing.is_under_way,
        });
    }
    Ok(())
}
