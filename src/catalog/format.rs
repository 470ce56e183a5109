//! The format of the private tables, which lags behind the library's from the moment that its files
//! are installed until `ALTER EXTENSION cloudsync UPDATE`. Writes are recorded meanwhile, and DDL is
//! followed. Every other call says what to run.

use std::cmp::Ordering;

use cloudsync_error::{Error, Result};
use cloudsync_pg::Snapshot;

use super::Catalog;
use crate::store::{FormatRow, Private, for_each_row};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Format(i32);

impl Format {
    /// It has no memberships, and does not say which schema hashes are described.
    const OF_0_2_0: Self = Self(2);
    pub const OF_0_3_0: Self = Self(3);
    /// The number that `sql/storage.sql` stores.
    pub const OF_LIBRARY: Self = Self(4);

    /// The first two formats stored no number, and are known by their tables.
    pub fn read() -> Result<Self> {
        let mut format =
            if Private::Memberships.exists() { Self::OF_0_3_0 } else { Self::OF_0_2_0 };
        if Private::Format.exists() {
            Private::Format.read()?;
            for_each_row::<FormatRow>(&Snapshot::latest(), |row| {
                format = Self(row.number);
                Ok(())
            })?;
        }
        Ok(format)
    }
}

impl Catalog {
    pub fn has_library_format(&self) -> bool {
        self.format == Format::OF_LIBRARY
    }

    /// Fails unless the private tables are those that this library describes.
    pub fn require_library_format(&self) -> Result<()> {
        let (age, hint) = match self.format.cmp(&Format::OF_LIBRARY) {
            Ordering::Equal => return Ok(()),
            Ordering::Less => ("older", "As a superuser, run ALTER EXTENSION cloudsync UPDATE."),
            Ordering::Greater => ("newer", "Install the newer library, and connect again."),
        };
        let version = env!("CARGO_PKG_VERSION");
        let message = format!("this database's sync tables are {age} than the library, {version}");
        Err(Error::wrong_state(message, hint))
    }
}
