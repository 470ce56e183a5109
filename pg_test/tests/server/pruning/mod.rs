//! `cloudsync_prune`, and the view of the devices that it forgets.

mod devices;
mod erasure;

use cloudsync_pg_test::Conn;

/// Calls until nothing is left, and returns how much has gone.
fn prune_all(owner: &mut Conn) -> i64 {
    std::iter::repeat_with(|| owner.int("SELECT cloudsync_prune('0')"))
        .take_while(|&it| it > 0)
        .sum()
}
