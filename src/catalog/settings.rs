//! The settings that `cloudsync_set` stores. Unknown keys are stored and ignored.

use cloudsync_error::{Error, Result};
use cloudsync_pg::{Compare, MemoryContext, ScanSnapshot, TypedDatum, Wait};
use cloudsync_wire::payload::MAX_CHUNK_LEN;

use super::write::try_put;
use super::{Catalog, Format};
use crate::store::{Private, SettingRow};

pub const SCHEMA: &str = "schema";
pub const CEILING: &str = "window_rows_ceiling";
pub const MAX_STAGED_BYTES: &str = "max_staged_bytes";
pub const NOTICES: &str = "notices";
const PACKS: &str = "packs";
const SERVE_OLD_SCHEMAS: &str = "serve_old_schemas";
pub const MAX_REFUSALS: &str = "max_refusals_per_device";
const MAX_REFUSED_BYTES: &str = "max_refused_bytes_per_device";
const MAX_UNKNOWN_DELETE_BYTES: &str = "max_unknown_delete_bytes_per_day";
const MAX_DEVICES: &str = "max_devices_per_user";
const REFUSAL_SECONDS: &str = "keep_refusals_seconds";
const WAITING_SECONDS: &str = "wait_for_rows_seconds";
const CHUNK_SIZE: &str = "payload_max_chunk_size";
const SEND_VERSION: &str = "send_dbversion";
const SKIP_HASH_CHECK: &str = "skip_schema_hash_check";
const CHECK_VERSION: &str = "check_dbversion";
const CHECK_SEQ: &str = "check_seq";

const NUMERIC: [&str; 13] = [
    MAX_UNKNOWN_DELETE_BYTES,
    MAX_REFUSALS,
    MAX_REFUSED_BYTES,
    MAX_DEVICES,
    REFUSAL_SECONDS,
    WAITING_SECONDS,
    CEILING,
    MAX_STAGED_BYTES,
    CHUNK_SIZE,
    SEND_VERSION,
    SKIP_HASH_CHECK,
    CHECK_VERSION,
    CHECK_SEQ,
];

/// Keeps a key well within what an index entry can hold.
const MAX_KEY_LEN: usize = 512;

/// What the devices of one role and subject can make the server store.
#[derive(Clone, Copy)]
pub struct DeviceLimits {
    /// Rows that wait count too.
    pub refusals: u64,
    pub refused_bytes: u64,
    /// In a day, for tombstones of rows that never existed.
    pub unknown_delete_bytes: u64,
    pub devices: usize,
    pub refusal_seconds: i64,
    pub waiting_seconds: i64,
}

fn number(value: &str) -> Option<i64> {
    value.trim().parse().ok()
}

pub fn is_on(value: Option<&str>) -> bool {
    value.is_some_and(|value| value.eq_ignore_ascii_case("on"))
}

/// A mistyped limit must not quietly mean no limit.
pub fn check(key: &str, value: Option<&str>) -> Result<()> {
    if key.len() > MAX_KEY_LEN {
        return Err(Error::bad_argument(
            "the setting's name is too long",
            format!("Keep it within {MAX_KEY_LEN} bytes."),
        ));
    }
    let Some(value) = value else { return Ok(()) };
    let is_switch = [NOTICES, PACKS, SERVE_OLD_SCHEMAS].contains(&key);
    let hint = if NUMERIC.contains(&key) && number(value).is_none() {
        "Give a whole number, or NULL to remove the setting."
    } else if is_switch && !is_on(Some(value)) && !value.eq_ignore_ascii_case("off") {
        "Pass 'on' or 'off'."
    } else {
        return Ok(());
    };
    Err(Error::bad_argument(format!("\"{value}\" is not a value for the setting {key}"), hint))
}

impl Catalog {
    pub fn setting(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    fn positive(&self, key: &str) -> Option<u64> {
        cloudsync_window::limit(self.setting(key).and_then(number))
    }

    pub fn chunk_size(&self) -> usize {
        self.positive(CHUNK_SIZE)
            .map_or(5 << 20, |size| size.clamp(256 << 10, MAX_CHUNK_LEN as u64) as usize)
    }

    pub fn sends_packs(&self) -> bool {
        self.switch(PACKS) != Some(false)
    }

    pub fn window_rows_ceiling(&self) -> Option<u64> {
        self.positive(CEILING)
    }

    pub fn max_staged_bytes(&self) -> u64 {
        self.positive(MAX_STAGED_BYTES).unwrap_or(1 << 30)
    }

    pub fn device_limits(&self) -> DeviceLimits {
        const DAY: u64 = 24 * 60 * 60;
        let setting = |key, default| self.positive(key).unwrap_or(default);
        DeviceLimits {
            refusals: setting(MAX_REFUSALS, 250_000),
            refused_bytes: setting(MAX_REFUSED_BYTES, 256 << 20),
            unknown_delete_bytes: setting(MAX_UNKNOWN_DELETE_BYTES, 1 << 20),
            devices: setting(MAX_DEVICES, 1000) as usize,
            refusal_seconds: setting(REFUSAL_SECONDS, 90 * DAY) as i64,
            waiting_seconds: setting(WAITING_SECONDS, DAY) as i64,
        }
    }

    /// `None` if it is not set.
    pub(super) fn switch(&self, key: &str) -> Option<bool> {
        self.setting(key).map(|value| is_on(Some(value)))
    }

    /// By default that holds for the devices of our scripts, which greet when they migrate. Any other could
    /// have migrated long before its next upload tells of it.
    pub fn serves_old_schemas(&self, is_from_script: bool) -> bool {
        self.switch(SERVE_OLD_SCHEMAS).unwrap_or(is_from_script)
    }

    /// Whether such a device is sent tables again when its hash, or the meaning of that, changes.
    pub fn follows_devices_schemas(&self, is_from_script: bool) -> bool {
        let has_notices = self.switch(NOTICES).unwrap_or(is_from_script);
        self.format >= Format::OF_0_3_0 && (has_notices || self.serves_old_schemas(is_from_script))
    }

    pub fn send_db_version(&self) -> i64 {
        self.setting(SEND_VERSION).and_then(number).unwrap_or(0)
    }

    pub fn skips_hash_check(&self) -> bool {
        self.setting(SKIP_HASH_CHECK).and_then(number).is_some_and(|flag| flag != 0)
    }
}

/// Reads a setting from its table. The last applied position is never cached.
pub fn read(key: &str) -> Result<Option<String>> {
    let memory = MemoryContext::new();
    let key = TypedDatum::from_text(key, &memory);
    let mut rows =
        Private::Settings.read()?.find(ScanSnapshot::Latest, ("key", Compare::Equal), key);
    Ok(rows.next_as::<SettingRow>()?.map(|(row, _)| row.value.to_owned()))
}

/// Moves `check_dbversion` and `check_seq` forward. Nothing depends on them, so an upload leaves
/// them alone rather than wait for another that is moving them.
pub fn note_applied(db_version: i64, seq: i64) -> Result<()> {
    let stored = |key| Ok::<_, Error>(read(key)?.as_deref().and_then(number).unwrap_or(0));
    if (db_version, seq) <= (stored(CHECK_VERSION)?, stored(CHECK_SEQ)?) {
        return Ok(());
    }
    let memory = MemoryContext::new();
    for (key, value) in [(CHECK_VERSION, db_version), (CHECK_SEQ, seq)] {
        let row = SettingRow { key, value: &value.to_string() };
        if try_put(TypedDatum::from_text(key, &memory), Some(row), Wait::No, &memory)?.is_err() {
            break;
        }
    }
    Ok(())
}
