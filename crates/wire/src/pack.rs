//! Many rows of one table in one value, which a device's trigger takes apart with `cloudsync_pk_decode`.
//!
//! That function reads a *list*: a count byte and that many values, as in a key. It keeps every value's class
//! and bits, and works in any trigger, which JSON does not. A pack is a list of blobs, each a list itself. The
//! first has the authors' site ids, and each other is a row with the [`Field`]s and then its columns' values.

use crate::{Change, Reader, SENTINEL, SiteId, Value, WireError, key};

/// The places in a row's list, counted from 1 as a device does.
#[derive(Clone, Copy)]
pub enum Field {
    Key = 1,
    /// The causal length, or zero for a first life that has no sentinel.
    Life,
    /// The place of the site that has written the row's first change.
    Site,
    /// A list with each column's version, which is NULL for one that the row lacks. NULL if all are 1.
    Versions,
    /// A list with the place of each column's site. NULL if all are the row's.
    Sites,
    FirstValue,
}

pub const MAX_ROWS: usize = key::MAX_PARTS - 1;
pub const MAX_COLUMNS: usize = key::MAX_PARTS + 1 - Field::FirstValue as usize;

/// What some changes tell of one live row.
pub struct Row<'a> {
    pub key: &'a [u8],
    pub cl: i64,
    pub has_sentinel: bool,
    pub site: &'a SiteId,
    /// For each of the pack's columns.
    pub cells: Vec<Option<Cell<'a>>>,
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub value: Value<'a>,
    pub version: i64,
    pub site: &'a SiteId,
}

#[derive(Default)]
pub struct PackWriter {
    sites: Vec<SiteId>,
    rows: usize,
    encoded_rows: Vec<u8>,
    row: Vec<u8>,
}

impl PackWriter {
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn size(&self) -> usize {
        self.encoded_rows.len()
    }

    pub fn has_room_for(&self, row: &Row) -> bool {
        self.rows < MAX_ROWS && self.sites.len() + row.cells.len() < key::MAX_PARTS
    }

    fn place_of(&mut self, site: &SiteId) -> Value<'static> {
        let index = self.sites.iter().position(|it| it == site).unwrap_or_else(|| {
            self.sites.push(*site);
            self.sites.len() - 1
        });
        Value::Integer(index as i64 + 1)
    }

    pub fn push(&mut self, row: &Row) -> Result<(), WireError> {
        let (mut versions, mut sites) = (None, None);
        if !row.cells.iter().all(|cell| cell.is_some_and(|it| it.version == 1)) {
            let version =
                |cell: &Option<Cell>| cell.map_or(Value::Null, |it| Value::Integer(it.version));
            versions = Some(key::encode(&Vec::from_iter(row.cells.iter().map(version)))?);
        }
        if row.cells.iter().flatten().any(|cell| cell.site != row.site) {
            let site = |cell: &Option<Cell>| cell.map_or(Value::Null, |it| self.place_of(it.site));
            sites = Some(key::encode(&Vec::from_iter(row.cells.iter().map(site)))?);
        }
        let fields = [
            Value::Blob(row.key),
            Value::Integer(if row.has_sentinel { row.cl } else { 0 }),
            self.place_of(row.site),
            versions.as_deref().map_or(Value::Null, Value::Blob),
            sites.as_deref().map_or(Value::Null, Value::Blob),
        ];
        self.row.clear();
        key::begin(fields.len() + row.cells.len(), &mut self.row)?;
        let values = row.cells.iter().map(|cell| cell.map_or(Value::Null, |it| it.value));
        fields.into_iter().chain(values).for_each(|value| value.encode(&mut self.row));
        Value::Blob(&self.row).encode(&mut self.encoded_rows);
        self.rows += 1;
        Ok(())
    }

    /// Returns the pack, and starts the next.
    pub fn take(&mut self) -> Result<Vec<u8>, WireError> {
        let sites = key::encode(&Vec::from_iter(self.sites.iter().map(|it| Value::Blob(it))))?;
        let mut pack = Vec::new();
        key::begin(1 + std::mem::take(&mut self.rows), &mut pack)?;
        Value::Blob(&sites).encode(&mut pack);
        pack.append(&mut self.encoded_rows);
        self.sites.clear();
        Ok(pack)
    }
}

const MALFORMED: WireError = WireError::BadKey("it is no pack");

fn items(list: Value<'_>) -> Result<Vec<Value<'_>>, WireError> {
    let Value::Blob([count, values @ ..]) = list else {
        return if list == Value::Null { Ok(Vec::new()) } else { Err(MALFORMED) };
    };
    let mut reader = Reader::new(values);
    (0..*count).map(|_| reader.value()).collect()
}

/// The changes that a pack stands for, with the table and the position of `like`.
pub fn changes<'a>(
    pack: &'a [u8],
    columns: &'a [impl AsRef<[u8]>],
    like: Change<'a>,
) -> Result<Vec<Change<'a>>, WireError> {
    let pack = items(Value::Blob(pack))?;
    let (&sites, rows) = pack.split_first().ok_or(MALFORMED)?;
    let sites = items(sites)?;
    let site_at = |place: Value| match place {
        Value::Integer(place) => match sites.get((place as usize).wrapping_sub(1)) {
            Some(&Value::Blob(site)) => <&SiteId>::try_from(site).map_err(|_| MALFORMED),
            _ => Err(MALFORMED),
        },
        _ => Err(MALFORMED),
    };
    let mut changes = Vec::new();
    for &row in rows {
        let row = items(row)?;
        let [Value::Blob(key), Value::Integer(life), site, versions, own_sites, ref values @ ..] =
            row[..]
        else {
            return Err(MALFORMED);
        };
        let of_row =
            Change { key, cl: life.max(1), site: site_at(site)?, value: Value::Null, ..like };
        if life > 0 {
            changes.push(Change { column: SENTINEL.as_bytes(), col_version: life, ..of_row });
        }
        let (versions, own_sites) = (items(versions)?, items(own_sites)?);
        for (index, (column, &value)) in columns.iter().zip(values).enumerate() {
            if let Value::Integer(col_version) =
                versions.get(index).copied().unwrap_or(Value::Integer(1))
            {
                let site = site_at(own_sites.get(index).copied().unwrap_or(site))?;
                changes.push(Change {
                    column: column.as_ref(),
                    value,
                    col_version,
                    site,
                    ..of_row
                });
            }
        }
    }
    Ok(changes)
}
