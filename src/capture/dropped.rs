//! The synced tables that this transaction has dropped, and whose histories stay until it commits, since a copy
//! may yet take one's place. `ddl::succession` decides that.

use std::cell::RefCell;
use std::rc::Rc;

use cloudsync_crdt::TableId;
use cloudsync_pg::{Oid, TransactionId, xact};

use crate::catalog::TableDefinition;

#[derive(Clone)]
pub enum Event {
    /// With the name of its schema.
    Dropped(Rc<TableDefinition>, Option<String>),
    /// A synced table has given up that name.
    LostName(TableId, String),
    /// A table that is not synced has been renamed, or moved to another schema.
    Renamed(Oid),
}

thread_local! {
    /// Each with its top transaction and its subtransaction. Rolling either back undoes it.
    static EVENTS: RefCell<Vec<(Event, u64, TransactionId)>> = const { RefCell::new(Vec::new()) };
}

pub fn note(event: Event) {
    let subtransaction = xact::assign_id();
    forget_undone();
    EVENTS.with_borrow_mut(|events| events.push((event, xact::top_xid(), subtransaction)));
}

fn forget_undone() {
    EVENTS.with_borrow_mut(|events| {
        events.retain(|&(_, top, sub)| top == xact::top_xid() && xact::is_own(sub))
    });
}

pub fn events() -> Vec<Event> {
    forget_undone();
    EVENTS.with_borrow(|events| events.iter().map(|(event, ..)| event.clone()).collect())
}

pub fn keeps_history_of(id: TableId) -> bool {
    events().iter().any(|event| matches!(event, Event::Dropped(table, _) if table.id == id))
}
