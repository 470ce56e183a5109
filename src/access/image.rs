//! Takes images of a relation's rows, and reads them back as values of its columns.

use cloudsync_crdt::{ColumnId, Image};
use cloudsync_error::{Cause, Result};
use cloudsync_pg::{AttNum, Attribute, MemoryContext, Row, TypedDatum};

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
        Self(columns.into_iter().map(bind).collect())
    }

    pub fn numbers(&self) -> impl Iterator<Item = AttNum> {
        self.0.iter().map(|column| column.number)
    }

    #[inline]
    pub fn differs(&self, old: Row, new: Row) -> bool {
        self.numbers().any(|number| !old.same_value(new, number))
    }

    pub fn pack(&self, row: Row, memory: &MemoryContext) -> Vec<u8> {
        Image::pack(self.0.iter().map(|it| (it.id, it.codec.encode(row.get(it.number), memory))))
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
