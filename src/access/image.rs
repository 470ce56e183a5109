//! Takes images of a relation's rows, and reads them back as values of its columns.

use cloudsync_crdt::{ColumnId, Image};
use cloudsync_error::{Cause, Result};
use cloudsync_pg::{AttNum, Attribute, MemoryContext, Row, TypedDatum};
use cloudsync_wire::Value;

use crate::codec::Codec;

#[derive(Debug)]
struct ImageColumn {
    id: ColumnId,
    number: AttNum,
    codec: Codec,
}

/// The columns that images hold.
#[derive(Debug, Default)]
pub struct ImageShape(Vec<ImageColumn>);

impl ImageShape {
    pub fn new<'a>(columns: impl IntoIterator<Item = (ColumnId, &'a Attribute)>) -> Self {
        let bind = |(id, attribute): (ColumnId, &Attribute)| ImageColumn {
            id,
            number: attribute.number,
            codec: Codec::new(attribute.type_id, attribute.type_modifier).exact(),
        };
        let mut columns = Vec::from_iter(columns.into_iter().map(bind));
        columns.sort_by_key(|column| column.id);
        Self(columns)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ids(&self) -> impl Iterator<Item = ColumnId> {
        self.0.iter().map(|column| column.id)
    }

    pub fn numbers(&self) -> impl Iterator<Item = AttNum> {
        self.0.iter().map(|column| column.number)
    }

    #[inline]
    pub fn differs(&self, old: Row, new: Row) -> bool {
        self.numbers().any(|number| !old.same_value(new, number))
    }

    pub fn pack(&self, row: Row, memory: &MemoryContext) -> Vec<u8> {
        let mut packed = Vec::new();
        self.pack_into(&mut packed, |number| row.get(number), memory);
        packed
    }

    /// Replaces what `packed` holds.
    #[inline]
    pub fn pack_into<'a>(
        &self,
        packed: &mut Vec<u8>,
        value_of: impl Fn(AttNum) -> TypedDatum<'a>,
        memory: &'a MemoryContext,
    ) {
        packed.clear();
        for column in &self.0 {
            Image::push(packed, column.id, column.codec.encode(value_of(column.number), memory));
        }
    }

    /// `None` if images lack that column.
    pub fn value_of<'a>(
        &self,
        row: Row<'a>,
        number: AttNum,
        memory: &'a MemoryContext,
    ) -> Option<Value<'a>> {
        Some(
            self.0
                .iter()
                .find(|column| column.number == number)?
                .codec
                .encode(row.get(number), memory),
        )
    }

    /// The part of an image that has these columns. `None` if it lacks one.
    pub fn part_of(&self, image: Image) -> Result<Option<Vec<u8>>> {
        let values = image.values()?;
        let find = |id| values.iter().find(|(it, _)| *it == id).copied();
        Ok(self.ids().map(find).collect::<Option<Vec<_>>>().map(Image::pack))
    }

    /// Leaves out any column that the image lacks, or whose type no longer takes its value. `None` if
    /// the current user cannot read a value back, as for a domain's check or the name in a `regclass`.
    pub fn decode<'a>(
        &self,
        image: Image,
        memory: &'a MemoryContext,
    ) -> Result<Option<Vec<(AttNum, TypedDatum<'a>)>>> {
        let mut datums = Vec::new();
        for (id, value) in image.values()? {
            let Some(column) = self.0.iter().find(|column| column.id == id) else { continue };
            match column.codec.decode_former(value, memory) {
                Err(error)
                    if error.cause().depends_on_the_row()
                        || matches!(error.cause(), Cause::MissingGrant | Cause::Unresolved) =>
                {
                    return Ok(None);
                }
                datum => datums.extend(datum?.map(|datum| (column.number, datum))),
            }
        }
        Ok(Some(datums))
    }
}
