//! Opens, reads and writes the extension's own tables.
//!
//! They are reached through their access method, which checks no privilege. That is why no role
//! needs a grant on them, and why no function is `SECURITY DEFINER`.

mod indexes;
mod rows;

use std::rc::Rc;

use cloudsync_error::{Error, Result};
use cloudsync_pg::ddl::is_locked_for_ddl;
use cloudsync_pg::{
    AttNum, Compare, Conflict, Found, IndexScan, Lock, MemoryContext, Oid, Relation, Row,
    ScanSnapshot, Snapshot, TableScan, Tid, TypedDatum, Wait, Writer, lookup,
};

use self::indexes::Indexes;
pub use self::rows::{
    AnswerRow, BatchRow, DeviceRow, EpochRow, FormatRow, FragmentRow, HealedRow, IndexDescription,
    LogRow, MembershipRow, Private, PrunedRow, RecordRow, RefusalRow, SchemaRow, SettingRow,
    SiteRow, TableRow, TimeRow, UserRow, VersionRow, log_index,
};
use crate::cache::{self, Cache};
use crate::typed::{NullIn, ReadRecord, Record, WriteRecord};

const SCHEMA: &str = "cloudsync_private";

/// A row of a private table.
pub trait Stored: Record {
    const TABLE: Private;

    #[inline]
    fn of<'a>(row: Row<'a>, memory: &'a MemoryContext) -> Result<Self>
    where
        Self: ReadRecord<'a>,
    {
        Self::of_first(Self::COLUMNS.len(), row, memory)
    }

    /// Reads only that many columns, and leaves the others NULL. So are those that the table lacks
    /// until the extension is updated.
    #[inline]
    fn of_first<'a>(columns: usize, row: Row<'a>, memory: &'a MemoryContext) -> Result<Self>
    where
        Self: ReadRecord<'a>,
    {
        let last = row.width().min(columns as AttNum);
        // Asking for the last column first takes the row apart in one step.
        row.get(last);
        let datum_at = |index: usize| match index as AttNum + 1 {
            number if number <= last => row.get(number),
            _ => TypedDatum::null(),
        };
        Self::read(datum_at, memory).map_err(|NullIn(column)| {
            Self::TABLE.damaged(&format!("has a NULL in column {column}"))
        })
    }
}

#[derive(Default)]
struct Known {
    tables: [Option<Oid>; Private::ALL.len()],
    indexes: [Option<Rc<Indexes>>; Private::ALL.len()],
}

impl cache::Contents for Known {
    fn forget(&mut self, relation: Oid) {
        if let Some(at) = self.tables.iter().position(|&id| id == Some(relation)) {
            self.tables[at] = None;
            self.indexes[at] = None;
        }
    }
}

thread_local! {
    static KNOWN: Cache<Known> = Cache::default();
}

impl Private {
    fn damaged(self, how: &str) -> Error {
        Error::corrupt(format!("table {SCHEMA}.{} {how}", self.description().name))
    }

    fn look_up(self) -> Option<Oid> {
        lookup::relation_id(Some(lookup::schema_id(SCHEMA)?), self.description().name)
    }

    /// A table that a later version adds does not until the extension is updated.
    pub fn exists(self) -> bool {
        self.look_up().is_some()
    }

    pub fn any_is_locked_for_ddl() -> bool {
        Self::ALL.into_iter().filter_map(Self::look_up).any(is_locked_for_ddl)
    }

    fn find(self) -> Result<Oid> {
        match self.look_up().and_then(|id| Relation::try_open(id, Lock::AccessShare)) {
            // Anyone could make a schema of this name if ours had been renamed.
            Some(table) if table.is_heap_table() && table.is_owned_by_superuser() => Ok(table.id()),
            _ => Err(self.damaged("is missing, or no superuser owns it")),
        }
    }

    /// Opens it to be read under `snapshot`, which would misjudge its rows after a rewrite.
    pub fn open_for(self, snapshot: &Snapshot) -> Result<PrivateTable> {
        let table = self.open(Lock::AccessShare)?;
        if snapshot.predates_rewrite_of(&table.table) {
            let name = self.description().name;
            return Err(Error::retry(format!(
                "table {SCHEMA}.{name} was rewritten after this snapshot was taken"
            )));
        }
        Ok(table)
    }

    pub fn read(self) -> Result<PrivateTable> {
        self.open(Lock::AccessShare)
    }

    #[inline]
    pub fn write(self) -> Result<PrivateTable> {
        self.open(Lock::RowExclusive)
    }

    /// It takes no lock.
    #[inline]
    pub fn id(self) -> Result<Oid> {
        let at = self as usize;
        KNOWN.with(|cache| {
            cache.get_or_build(
                |known| known.tables[at],
                || self.find(),
                |known, id| known.tables[at] = Some(id),
            )
        })
    }

    #[inline]
    fn open(self, lock: Lock) -> Result<PrivateTable> {
        let (at, id) = (self as usize, self.id()?);
        let table = Relation::open(id, lock);
        if lock == Lock::RowExclusive
            && let Some(trigger) = table.after_row_trigger()
        {
            return Err(
                self.damaged(&format!("has the trigger \"{trigger}\", which would never fire"))
            );
        }
        // They are looked up only now, since taking the lock may have brought news of them.
        let remember = |known: &mut Known, indexes| {
            known.tables[at] = Some(id);
            known.indexes[at] = Some(indexes);
        };
        let find = || Indexes::find(self, &table).map(Rc::new);
        let indexes = KNOWN
            .with(|cache| cache.get_or_build(|known| known.indexes[at].clone(), find, remember))?;
        Ok(PrivateTable { which: self, table, indexes })
    }
}

/// For an id or a digest that is stored as a `bytea`.
pub fn stored_array<const LEN: usize>(bytes: &[u8]) -> Result<[u8; LEN]> {
    bytes.try_into().map_err(|_| Error::corrupt("a stored id has the wrong length"))
}

pub struct PrivateTable {
    which: Private,
    pub table: Relation,
    indexes: Rc<Indexes>,
}

impl PrivateTable {
    /// Scans the index that starts with the first condition's column.
    pub fn scan<'s>(
        &self,
        snapshot: ScanSnapshot<'s>,
        conditions: &[(&str, Compare)],
    ) -> IndexScan<'s> {
        let index =
            self.which.description().indexes.iter().find(|it| it.columns[0] == conditions[0].0);
        self.scan_index(index.expect("the table has such an index"), snapshot, conditions)
    }

    pub fn scan_index<'s>(
        &self,
        index: &IndexDescription,
        snapshot: ScanSnapshot<'s>,
        conditions: &[(&str, Compare)],
    ) -> IndexScan<'s> {
        let numbered = |&(name, compare): &(&str, Compare)| {
            let column = index.columns.iter().position(|&column| column == name);
            (column.expect("the index has that column"), compare)
        };
        let conditions: Vec<_> = conditions.iter().map(numbered).collect();
        IndexScan::new(&self.table, self.id_of(index), snapshot, &conditions)
    }

    pub fn id_of(&self, index: &IndexDescription) -> Oid {
        let number = self.which.description().indexes.iter().position(|it| it == index);
        number.and_then(|it| self.indexes.to_read[it]).expect("only an updated extension reads it")
    }

    /// All of its rows, in no order.
    pub fn all<'s>(&'s self, snapshot: ScanSnapshot<'s>) -> Records<'s> {
        Records::new(Scan::Table(TableScan::new(&self.table, snapshot)))
    }

    /// The rows that have that value in an indexed column, or one that compares so.
    pub fn find<'s>(
        &self,
        snapshot: ScanSnapshot<'s>,
        condition: (&str, Compare),
        value: TypedDatum,
    ) -> Records<'s> {
        let mut scan = self.scan(snapshot, &[condition]);
        scan.seek(&[value]);
        Records::new(Scan::Index(scan))
    }

    /// The rows whose value in an indexed `bytea` column is one of the two bounds, or between them.
    pub fn between<'s>(
        &self,
        snapshot: ScanSnapshot<'s>,
        column: &str,
        bounds: [&[u8]; 2],
    ) -> Records<'s> {
        let memory = MemoryContext::new();
        let mut scan =
            self.scan(snapshot, &[(column, Compare::AtLeast), (column, Compare::AtMost)]);
        scan.seek(&bounds.map(|bound| TypedDatum::from_bytes(bound, &memory)));
        Records::new(Scan::Index(scan))
    }

    /// Replaces the row that has this `id`, or deletes it if `row` is `None`. The caller's lock must keep
    /// other writers of it out. Returns whether there was one.
    pub fn put<'a, R: Stored + WriteRecord<'a>>(
        &self,
        id: &[u8],
        row: Option<R>,
        memory: &'a MemoryContext,
    ) -> Result<bool> {
        let found =
            self.between(ScanSnapshot::Latest, "id", [id; 2]).next_row().map(|it| it.0.found());
        let writer = self.writer();
        match (found, row) {
            (Some(found), Some(row)) => writer.update(found, row, memory),
            (Some(found), None) => writer.delete(found, Wait::Yes),
            (None, Some(row)) => writer.insert_new(row, memory, |_| true),
            (None, None) => Ok(()),
        }
        .map_err(|Conflict| Error::retry("another transaction has changed this device's state"))?;
        Ok(found.is_some())
    }

    /// The table must have been opened with a lock that allows writing.
    #[inline]
    pub fn writer(&self) -> PrivateWriter {
        let what = c"a change to sync metadata";
        let writer = Writer::new(self.table.clone(), self.indexes.to_write.clone(), what);
        PrivateWriter { which: self.which, writer }
    }
}

enum Scan<'s> {
    Index(IndexScan<'s>),
    Table(TableScan<'s>),
}

/// Reads typed rows.
pub struct Records<'s> {
    scan: Scan<'s>,
    memory: MemoryContext,
}

impl<'s> Records<'s> {
    fn new(scan: Scan<'s>) -> Self {
        Self { scan, memory: MemoryContext::new() }
    }

    pub fn next_row(&mut self) -> Option<(Row<'_>, &MemoryContext)> {
        self.memory.reset();
        let row = match &mut self.scan {
            Scan::Index(scan) => scan.next_row(),
            Scan::Table(scan) => scan.next_row(),
        };
        row.zip(Some(&self.memory))
    }

    pub fn next_as<'a, R: Stored + ReadRecord<'a>>(&'a mut self) -> Result<Option<(R, Row<'a>)>> {
        self.next_row().map(|(row, memory)| Ok((R::of(row, memory)?, row))).transpose()
    }
}

/// Writes typed rows. [`Writer`] describes each method.
pub struct PrivateWriter {
    which: Private,
    writer: Writer,
}

impl PrivateWriter {
    #[inline]
    pub fn insert<'a, R: Stored + WriteRecord<'a>>(&self, row: R, memory: &'a MemoryContext) {
        assert_eq!(R::TABLE, self.which);
        row.with_datums(memory, |datums| self.writer.insert(datums));
    }

    #[inline]
    pub fn insert_new<'a, R: Stored + WriteRecord<'a>>(
        &self,
        row: R,
        memory: &'a MemoryContext,
        is_taken: impl FnOnce(Tid) -> bool,
    ) -> Result<(), Conflict> {
        assert_eq!(R::TABLE, self.which);
        row.with_datums(memory, |datums| self.writer.insert_new(datums, is_taken))
    }

    pub fn update<'a, R: Stored + WriteRecord<'a>>(
        &self,
        found: Found,
        row: R,
        memory: &'a MemoryContext,
    ) -> Result<(), Conflict> {
        assert_eq!(R::TABLE, self.which);
        row.with_datums(memory, |datums| self.writer.update(found, datums))
    }

    pub fn delete(&self, found: Found, wait: Wait) -> Result<(), Conflict> {
        self.writer.delete(found, wait)
    }
}

/// Visits all rows of a table that `snapshot` sees.
pub fn for_each_row<R: Stored>(
    snapshot: &Snapshot,
    mut visit: impl for<'r> FnMut(R::At<'r>) -> Result<()>,
) -> Result<()>
where
    for<'r> R::At<'r>: Stored + ReadRecord<'r>,
{
    let table = R::TABLE.open_for(snapshot)?;
    let mut rows = table.all(ScanSnapshot::Of(snapshot));
    while let Some((record, _)) = rows.next_as()? {
        visit(record)?;
    }
    Ok(())
}
