//! The triggers by which a device uploads again what a server has lost by going back in time.
//!
//! A device uploads its own clocks above its upload checkpoint. So a clock goes out again once it is the
//! device's own and has the newest version, which is that of the notice's clock. A higher one could make the
//! app's next edit look as if it had been uploaded.

use cloudsync_crdt::{Resent, correcting_site};
use cloudsync_wire::SENTINEL;

use super::{
    CLOCK_COLUMNS, Helper, OWN_POSITION, RESEND_VERSION, SENT, clocks_of, literal, newest_version,
    set_if, setting,
};
use crate::catalog::{NOTICE_VIEW, TableDefinition};
use crate::device::greeting::Greeting;
use crate::device::notice::{RESEND, RESET, RETRY, TABLE};

/// The setting that numbers the changes, so that each has a position of its own whatever its table.
const COUNT: &str = "resent_changes";

pub(super) fn common_part() -> String {
    forget_lost_notices() + &greet_for_retry()
}

fn greet_for_retry() -> String {
    let (greeting, newest) = (literal::blob(Greeting::Retry.blob()), newest_version());
    format!(
        "CREATE TRIGGER IF NOT EXISTS \"{TABLE} greets for a retry\" INSTEAD OF INSERT ON {NOTICE_VIEW} WHEN NEW.kind = '{RETRY}' BEGIN
  INSERT INTO {TABLE}_cloudsync ({CLOCK_COLUMNS}) VALUES (cloudsync_pk_encode({greeting}, 0), '{SENTINEL}', 2, {newest}, 0, 0)
    ON CONFLICT DO UPDATE SET db_version = excluded.db_version;
  {}
END;\n",
        set_if(RESEND_VERSION, &newest, "1"),
    )
}

/// A lost notice with a higher position would have the device pass over all that follow.
fn forget_lost_notices() -> String {
    let name = format!("\"{TABLE} forgets lost notices\"");
    format!(
        "CREATE TRIGGER IF NOT EXISTS {name} INSTEAD OF INSERT ON {NOTICE_VIEW} WHEN NEW.kind = '{RESET}' BEGIN
  DELETE FROM {TABLE} WHERE position >= NEW.position;
  DELETE FROM {TABLE}_cloudsync WHERE site_id <> 0 AND cloudsync_pk_decode(pk, 1) >= NEW.position
    AND (cloudsync_pk_decode(pk, 1), cloudsync_pk_decode(pk, 2)) <> (NEW.position, NEW.kind);
END;\n"
    )
}

/// Unsent clocks stay as they are, and so does a sentinel that is never uploaded.
pub(super) fn trigger(table: &TableDefinition) -> String {
    let clocks = clocks_of(&table.name);
    let first = Resent::FIRST_SEQ;
    let newest = newest_version();
    let count = setting(COUNT);
    let is_unsent = format!("(site_id = 0 AND db_version > {SENT}) IS TRUE");
    let is_past_mark = format!("site_id = 0 AND {OWN_POSITION} > NEW.mark");
    let last_corrector = literal::blob(&correcting_site(i64::MAX));
    let is_lost_correction = format!(
        "site_id IN (SELECT rowid FROM cloudsync_site_id AS it WHERE NEW.kind = '{RESET}'
        AND it.site_id > cloudsync_pk_decode(NEW.pk, 1) AND it.site_id <= {last_corrector})"
    );
    let set = |key, value: &str| set_if(key, value, "changes() > 0");
    format!(
        "CREATE TRIGGER {} INSTEAD OF INSERT ON {NOTICE_VIEW} WHEN NEW.kind IN ('{RESEND}', '{RESET}') BEGIN
  UPDATE {clocks} SET site_id = 0, db_version = {newest}, seq = {first} + (({count} + number) * 2 + is_filler) % {first}
  FROM (
    SELECT pk AS its_pk, col_name AS its_name, row_number() OVER (ORDER BY written, pk, db_version, seq) AS number,
      NOT ({is_past_mark} OR {is_lost_correction}) OR seq >= {first} AND seq % 2 = 1 AS is_filler
    FROM (
      SELECT pk, max({OWN_POSITION}) AS written FROM {clocks}
      WHERE db_version >= min(NEW.mark >> 30, coalesce({SENT}, NEW.mark)) AND CASE
        WHEN {is_unsent} THEN NEW.through = 0
        ELSE {is_past_mark} AND (NEW.through = 0 OR {OWN_POSITION} < NEW.through) OR {is_lost_correction} END
      GROUP BY pk
    ) JOIN {clocks} USING (pk)
    WHERE NOT {is_unsent} AND (col_name, col_version, db_version) <> ('{SENTINEL}', 1, 0)
  ) WHERE pk = its_pk AND col_name = its_name;
  {}
  {}
  DELETE FROM {clocks} WHERE NEW.kind = '{RESET}' AND col_name = '{SENTINEL}' AND col_version % 2 = 0
    AND NOT ({is_unsent} OR {is_past_mark});
END;\n",
        Helper::ResendsRows.of(&table.name),
        set(COUNT, &format!("{count} + changes()")),
        set(RESEND_VERSION, &newest),
    )
}
