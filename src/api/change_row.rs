//! A change as a row of `cloudsync_changes`.

use cloudsync_error::Result;
use cloudsync_pg::stream::Batch;
use cloudsync_wire::{Change, SENTINEL, Value};

use super::site_id;
use crate::typed::function::Rows;
use crate::typed::records;

records! {
    read_write pub(super) struct ChangeRow<'a> {
        tbl: &'a str,
        pk: &'a [u8],
        /// NULL means the sentinel.
        col_name: Option<&'a str>,
        /// Encoded as on the wire.
        col_value: Option<&'a [u8]>,
        col_version: i64,
        db_version: i64,
        site_id: &'a [u8],
        cl: i64,
        seq: i64,
    }
}

impl<'a> ChangeRow<'a> {
    pub fn into_change(self) -> Result<Change<'a>> {
        Ok(Change {
            table: self.tbl.as_bytes(),
            key: self.pk,
            column: self.col_name.unwrap_or(SENTINEL).as_bytes(),
            value: self.col_value.map_or(Ok(Value::Null), Value::decode)?,
            col_version: self.col_version,
            db_version: self.db_version,
            site: site_id(self.site_id, "site_id")?,
            cl: self.cl,
            seq: self.seq,
        })
    }
}

#[inline]
pub(super) fn push_change(rows: &mut Rows<ChangeRow>, change: &Change) {
    rows.push(ChangeRow {
        tbl: &String::from_utf8_lossy(change.table),
        pk: change.key,
        col_name: Some(&String::from_utf8_lossy(change.column)),
        col_value: Some(&change.value.to_bytes()),
        col_version: change.col_version,
        db_version: change.db_version,
        site_id: change.site,
        cl: change.cl,
        seq: change.seq,
    });
}

/// The same for a stream.
#[inline]
pub(super) fn add_to_batch(batch: &mut Batch, change: &Change) {
    batch.text(change.table);
    batch.bytea(change.key);
    batch.text(change.column);
    batch.bytea_in_parts(|out| change.value.encode_header(out));
    batch.bigint(change.col_version);
    batch.bigint(change.db_version);
    batch.bytea(change.site);
    batch.bigint(change.cl);
    batch.bigint(change.seq);
    batch.end_row();
}
