//! PostgreSQL's invalidation messages that a relation has changed, which reach every backend, standbys included.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use pgrx::pg_sys::{self, Datum, Oid};

use crate::catalogs::relation::Relation;

/// A listener that falls further behind than this hears that everything has changed.
const REMEMBERED: usize = 256;

thread_local! {
    /// The latest messages, each at its number modulo their count.
    static MESSAGES: RefCell<[InvalMessage; REMEMBERED]> = const { RefCell::new([InvalMessage::Everything; REMEMBERED]) };
    static MESSAGES_SO_FAR: Cell<usize> = const { Cell::new(0) };
    /// For each topic, when the last transaction that heard of it began.
    static LAST_HEARD: [Cell<i64>; 3] = const { [const { Cell::new(0) }; 3] };
}

/// What a message can be about.
#[derive(Clone, Copy)]
pub enum Topic {
    Relations,
    /// Functions, operators and casts.
    Code,
    /// Roles and their members, schemas, and the labels of enums.
    Names,
}

/// What has changed.
#[derive(Clone, Copy)]
pub enum InvalMessage {
    Relation(Oid),
    Everything,
}

/// How far one reader of the messages has come.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Listener {
    heard: usize,
}

impl Listener {
    #[inline]
    pub fn next_message(&mut self) -> Option<InvalMessage> {
        let so_far = MESSAGES_SO_FAR.get();
        if self.heard == so_far {
            return None;
        }
        if so_far - self.heard > REMEMBERED {
            self.heard = so_far;
            return Some(InvalMessage::Everything);
        }
        let message = MESSAGES.with_borrow(|messages| messages[self.heard % REMEMBERED]);
        self.heard += 1;
        Some(message)
    }
}

/// Passes a message to this backend's listeners alone.
pub fn notify_self(message: InvalMessage) {
    let number = MESSAGES_SO_FAR.replace(MESSAGES_SO_FAR.get() + 1);
    MESSAGES.with_borrow_mut(|messages| messages[number % REMEMBERED] = message);
}

/// Runs in the middle of anything, aborts included, so it only remembers the message.
extern "C-unwind" fn on_relcache_message(_: Datum, relation: Oid) {
    hear_of(Topic::Relations as usize);
    let message = match relation {
        Oid::INVALID => InvalMessage::Everything,
        _ => InvalMessage::Relation(relation),
    };
    notify_self(message);
}

fn transaction_start() -> i64 {
    // SAFETY: reads a variable.
    unsafe { pg_sys::GetCurrentTransactionStartTimestamp() }
}

fn hear_of(topic: usize) {
    LAST_HEARD.with(|last_heard| last_heard[topic].set(transaction_start()));
}

extern "C-unwind" fn on_syscache_message(topic: Datum, _cache: c_int, _hash: u32) {
    hear_of(topic.value());
}

/// Whether a message on the topic has come during this transaction. If none has, all that this
/// backend knows of the topic was committed before the transaction began.
pub fn heard_in_this_transaction(topic: Topic) -> bool {
    LAST_HEARD.with(|last_heard| last_heard[topic as usize].get()) == transaction_start()
}

/// Subscribes to the messages. Call it once, while the library loads.
pub fn listen() {
    use pg_sys::SysCacheIdentifier::*;
    // This transaction may have heard of changes before the library was loaded.
    for topic in [Topic::Relations, Topic::Code, Topic::Names] {
        hear_of(topic as usize);
    }
    let caches = [
        (PROCOID, Topic::Code),
        (OPEROID, Topic::Code),
        (CASTSOURCETARGET, Topic::Code),
        (AUTHOID, Topic::Names),
        (AUTHMEMROLEMEM, Topic::Names),
        (NAMESPACEOID, Topic::Names),
        (ENUMOID, Topic::Names),
    ];
    // SAFETY: the callbacks cannot fail, and the library is never unloaded.
    unsafe {
        pg_sys::CacheRegisterRelcacheCallback(Some(on_relcache_message), Datum::null());
        for (cache, topic) in caches {
            let topic = Datum::from(topic as usize);
            pg_sys::CacheRegisterSyscacheCallback(cache as c_int, Some(on_syscache_message), topic);
        }
    }
}

/// Hears of what has committed since this backend last took a new lock.
pub fn catch_up() {
    // SAFETY: may be called at any point where a lock could be taken.
    unsafe { pg_sys::AcceptInvalidationMessages() };
}

/// Sends a message that the relation has changed. This backend hears it at its next command, and the
/// others when this transaction commits.
pub fn announce(relation: &Relation) {
    // SAFETY: the relation is open.
    unsafe { pg_sys::CacheInvalidateRelcache(relation.raw()) };
}
