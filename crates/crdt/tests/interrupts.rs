//! Work on a large value keeps asking whether it has been cancelled.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cloudsync_crdt::{History, MAX_BLOCKS, Position, TooManyBlocks};
use cloudsync_host::Hooks;

static CHECKS: AtomicUsize = AtomicUsize::new(0);

fn checks_during<T>(work: impl FnOnce() -> T) -> usize {
    let before = CHECKS.load(Relaxed);
    work();
    CHECKS.load(Relaxed) - before
}

#[test]
fn every_pass_over_the_blocks_checks_for_a_cancel() {
    cloudsync_host::install(Hooks {
        check_for_interrupts: || _ = CHECKS.fetch_add(1, Relaxed),
        out_of_memory: |_| unreachable!(),
    });
    let mut history = History::default();
    let text = "\n".repeat(MAX_BLOCKS - 1);
    assert!(checks_during(|| history.record_blocks(1, Some(&text), "\n").unwrap()) >= MAX_BLOCKS);
    assert!(checks_during(|| history.block_text(1, "\n")) >= MAX_BLOCKS - 1);
    assert!(checks_during(|| history.plan(None, |_| Ok::<_, ()>(Position(0)))) >= MAX_BLOCKS);
    assert_eq!(history.record_blocks(1, Some(&(text + "\n")), "\n"), Err(TooManyBlocks));
}
