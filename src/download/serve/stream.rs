//! Serves a range a batch at a time, in either direction, for as long as a query asks for more.
//!
//! The reader and its scans borrow from the context, and must last from one batch to the next so that
//! the policies are planned only once. So they live in an `async` function, which pauses after each batch.

use std::cell::RefCell;
use std::convert::Infallible;
use std::ops::Range as Between;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use cloudsync_crdt::Position;
use cloudsync_error::{Result, required};
use cloudsync_pg::stream::{Batch, Direction};
use cloudsync_pg::xact;
use cloudsync_wire::Change;

use super::Tally;
use super::range::{Output, Range, ScanBudget, WholeRange};
use crate::download::ReadContext;
use crate::download::cursor::{EntryCursor, Scans, Stop};
use crate::download::judge::freshness::Halt;
use crate::download::judge::reader::{Reader, Served};
use crate::download::scan::backward::Block;
use crate::download::scan::entries::{AccessPath, Span, Unread};
use crate::log::{EntryFetch, Scanned};

/// Batches start with one entry, for a query that wants few rows, and grow to this many.
const MAX_ENTRIES: usize = 256;
const MAX_BYTES: usize = 256 << 10;

const START: Position = Position(0);
const END: Position = Position(i64::MAX);

struct Batcher {
    batch: Batch,
    push: fn(&mut Batch, &Change),
}

impl Output for Batcher {
    #[inline]
    fn push(&mut self, change: &Change) -> Result<()> {
        (self.push)(&mut self.batch, change);
        Ok(())
    }
}

/// What passes between a stream and its paused function.
struct Exchange {
    direction: Direction,
    range: WholeRange<Batcher>,
    /// The part of the log that the batch stands for. It holds only whole entries.
    covered: Between<Position>,
    /// How many entries the batch is to take, hidden ones too, and how many it has taken.
    wanted: usize,
    taken: usize,
    has_changed_snapshot: bool,
}

impl Exchange {
    #[inline]
    fn is_full(&mut self) -> bool {
        self.batch().rows() > 0 && (self.taken >= self.wanted || self.batch().size() >= MAX_BYTES)
    }

    fn batch(&mut self) -> &mut Batch {
        &mut self.range.output.batch
    }

    /// Has `serve` add an entry's changes to the batch, and takes them back if the read is halted.
    /// `None` if the span has ended.
    #[inline]
    fn take<T>(
        &mut self,
        span: Span,
        serve: impl FnOnce(&mut EntryCursor<WholeRange<Batcher>>) -> Result<T, Stop>,
    ) -> Result<Option<T>, Halt> {
        let rows = self.batch().rows();
        match serve(&mut EntryCursor::new(&mut self.range, span)) {
            Ok(result) => Ok(Some(result)),
            Err(stop) => stop.ending().map(|_| None).inspect_err(|_| self.batch().truncate(rows)),
        }
    }
}

pub struct Stream {
    exchange: Rc<RefCell<Exchange>>,
    task: Pin<Box<dyn Future<Output = Result<Infallible>>>>,
}

impl Stream {
    /// `push` adds a change to a batch. The context must show its transaction's own changes.
    pub fn new(
        context: ReadContext,
        range: Range,
        direction: Direction,
        push: fn(&mut Batch, &Change),
    ) -> Self {
        let edge = if direction == Direction::Forward { START } else { END };
        let exchange = Rc::new(RefCell::new(Exchange {
            direction,
            // A query may go through the range more than once, and so only the count ahead can refuse.
            range: WholeRange::new(
                ScanBudget::default(),
                Batcher { batch: Batch::default(), push },
            ),
            covered: edge..edge,
            wanted: 1,
            taken: 0,
            has_changed_snapshot: false,
        }));
        Self { task: Box::pin(serve(context, range, exchange.clone())), exchange }
    }

    /// See [`RowStream::read`](cloudsync_pg::stream::RowStream::read). After an error there is no more.
    pub fn read(&mut self, direction: Direction, batch: &mut Batch) -> Result<()> {
        {
            let exchange = &mut *self.exchange.borrow_mut();
            let Between { start, end } = exchange.covered;
            let edge = if direction == Direction::Forward { end } else { start };
            exchange.covered = edge..edge;
            exchange.direction = direction;
            exchange.taken = 0;
            std::mem::swap(exchange.batch(), batch);
        }
        if let Poll::Ready(Err(error)) =
            self.task.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            return Err(error);
        }
        let exchange = &mut *self.exchange.borrow_mut();
        std::mem::swap(exchange.batch(), batch);
        exchange.wanted = MAX_ENTRIES.min(4 * exchange.wanted);
        if direction == Direction::Backward {
            batch.reverse_from(0);
        }
        Ok(())
    }

    pub fn tally(&self) -> Tally {
        self.exchange.borrow().range.tally()
    }

    /// Whether a migration has made it go on under a newer snapshot than its statement's.
    pub fn has_changed_snapshot(&self) -> bool {
        self.exchange.borrow().has_changed_snapshot
    }
}

/// Returns to [`Stream::read`], and goes on when that is next called.
async fn pause() {
    let mut has_paused = false;
    let once = |_: &mut Context| match std::mem::replace(&mut has_paused, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    };
    std::future::poll_fn(once).await;
}

async fn serve(
    mut context: ReadContext,
    range: Range,
    exchange: Rc<RefCell<Exchange>>,
) -> Result<Infallible> {
    let spans = context.spans_of(&range);
    if spans.is_empty() {
        return std::future::pending().await;
    }
    let budget = context.budget_of(&range);
    let mut served = Served::default();
    loop {
        // A crash must not undo what a device has checkpointed past.
        xact::flush_wal();
        let ReadContext { catalog, schema, snapshot, .. } = &context;
        let mut reader =
            Reader::new(catalog, *schema, snapshot, snapshot, range.recipient, &mut served);
        let mut walk = None;
        loop {
            let outcome = snapshot.activate(|| {
                let exchange = &mut *exchange.borrow_mut();
                let walk = match &mut walk {
                    Some(walk) => walk,
                    None => {
                        let path = budget.path_within(&mut reader, &spans, 0)?;
                        exchange.range.meter.charge_probes(path.probes);
                        walk.insert(Walk { spans: &spans, path, is_path_unused: true, ahead: None })
                    }
                };
                match exchange.direction {
                    Direction::Forward => walk.fill_forward(&mut reader, exchange),
                    Direction::Backward => walk.fill_backward(&mut reader, exchange),
                }
            });
            // No row may go out that was judged by definitions which have changed meanwhile.
            reader.freshness.check_at_end()?;
            match outcome {
                Ok(()) => pause().await,
                Err(Halt::StaleSnapshot) => break,
                Err(Halt::Failed(error)) => return Err(error),
            }
            reader.freshness.resume();
        }
        drop((walk, reader));
        context.renew(&served)?;
        exchange.borrow_mut().has_changed_snapshot = true;
    }
}

/// The way through the spans under one snapshot.
struct Walk<'a, 's> {
    spans: &'a [Span],
    /// For the first span. The others are the transaction's own, and take the plain walk.
    path: AccessPath<'s>,
    /// Whether the path has yet to be followed forward, which forgets what it has passed.
    is_path_unused: bool,
    /// The entries in the rest of a span.
    ahead: Option<(Span, Scans<'s>)>,
}

impl<'s> Walk<'_, 's> {
    fn path_for(&self, span: Span) -> AccessPath<'s> {
        let is_first = span.until == self.spans[0].until;
        if is_first { self.path.clone() } else { AccessPath::plain(self.path.snapshot) }
    }

    fn path_forward(&mut self, span: Span) -> Result<AccessPath<'s>> {
        let mut path = self.path_for(span);
        if let Some(merge) = path.buckets.clone()
            && !std::mem::take(&mut self.is_path_unused)
        {
            path = AccessPath::by_buckets(
                path.snapshot,
                &merge.borrow().buckets(),
                span,
                MAX_ENTRIES as u64,
            )?;
        }
        Ok(path)
    }

    fn fill_forward(&mut self, reader: &mut Reader, exchange: &mut Exchange) -> Result<(), Halt> {
        self.ahead.take_if(|(rest, _)| rest.from != exchange.covered.end);
        while !exchange.is_full() {
            let Some((rest, scans)) = &mut self.ahead else {
                let from = exchange.covered.end;
                let Some(&span) = self.spans.iter().find(|span| from <= span.end()) else { break };
                let span = Span { from: from.max(span.from), ..span };
                let path = self.path_forward(span)?;
                self.ahead =
                    Some((span, required(exchange.take(span, |it| it.open(path, reader))?)?));
                continue;
            };
            exchange.taken += 1;
            let next =
                exchange.take(*rest, |it| it.serve_next(scans, reader).map(|()| it.rest().from))?;
            rest.from = next.unwrap_or(rest.end().plus(1));
            exchange.covered.end = rest.from;
            self.ahead.take_if(|_| next.is_none());
        }
        Ok(())
    }

    /// The rows are added in descending order.
    fn fill_backward(&mut self, reader: &mut Reader, exchange: &mut Exchange) -> Result<(), Halt> {
        let mut fetch = EntryFetch::new(self.path.snapshot)?;
        while !exchange.is_full() {
            let before = exchange.covered.start;
            let Some(&span) = self.spans.iter().rfind(|span| span.from < before) else { break };
            let path = self.path_for(span);
            let positions = span.from..=span.end().min(Position(before.0 - 1));
            // A long run of hidden entries must not be read in small blocks.
            let wanted = MAX_ENTRIES.min(exchange.wanted.max(exchange.taken));
            let block = Block::last_of(&path, positions, wanted)?;
            for &pointer in block.pointers.iter().rev() {
                exchange.taken += 1;
                let Scanned::Entry(stored) = fetch.fetch(pointer)? else { continue };
                let unread = Unread::whole(stored);
                let first_row = exchange.batch().rows();
                exchange.take(span, |cursor| cursor.serve_entry(&unread, &path, None, reader))?;
                exchange.batch().reverse_from(first_row);
                exchange.covered.start = unread.first_change()?;
                if exchange.batch().size() >= MAX_BYTES {
                    return Ok(());
                }
            }
            exchange.covered.start = exchange.covered.start.min(block.from);
        }
        Ok(())
    }
}
