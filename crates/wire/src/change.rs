use crate::{Reader, SENTINEL, Value, WireError};

/// Identifies the peer that authored a change.
pub type SiteId = [u8; 16];

/// Devices refuse clocks from 2^61 - 1 up. Half of that is left for the writes that follow an upload.
const CLOCK_LIMIT: i64 = 1 << 60;

/// One row of a payload.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Change<'a> {
    pub table: &'a [u8],
    pub key: &'a [u8],
    pub column: &'a [u8],
    pub value: Value<'a>,
    pub col_version: i64,
    pub db_version: i64,
    pub site: &'a SiteId,
    pub cl: i64,
    pub seq: i64,
}

impl<'a> Change<'a> {
    pub(crate) const FIELDS: u16 = 9;

    /// Every field at its shortest.
    pub(crate) const MIN_ENCODED_LEN: usize = 2 + 2 + 1 + 1 + 2 + 2 + 18 + 2 + 2;

    #[inline(always)]
    fn for_each_field(&self, mut visit: impl FnMut(Value)) {
        visit(Value::Text(self.table));
        visit(Value::Blob(self.key));
        visit(Value::Text(self.column));
        visit(self.value);
        visit(Value::Integer(self.col_version));
        visit(Value::Integer(self.db_version));
        visit(Value::Blob(self.site));
        visit(Value::Integer(self.cl));
        visit(Value::Integer(self.seq));
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.for_each_field(
            #[inline(always)]
            |field| field.encode(out),
        );
    }

    #[inline]
    pub fn encoded_len(&self) -> usize {
        let mut len = 0;
        self.for_each_field(|field| len += field.encoded_len());
        len
    }

    /// Reads only the first two fields.
    #[inline(always)]
    pub(crate) fn decode_table_and_key(
        reader: &mut Reader<'a>,
    ) -> Result<[&'a [u8]; 2], WireError> {
        let Value::Text(table) = reader.value()? else { return Err(WireError::BadField("tbl")) };
        let Value::Blob(key) = reader.value()? else { return Err(WireError::BadField("pk")) };
        Ok([table, key])
    }

    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, WireError> {
        use WireError::BadField;
        #[inline(always)]
        fn integer(reader: &mut Reader, name: &'static str) -> Result<i64, WireError> {
            match reader.value()? {
                Value::Integer(n) => Ok(n),
                _ => Err(BadField(name)),
            }
        }
        let [table, key] = Self::decode_table_and_key(reader)?;
        let column = match reader.value()? {
            Value::Text(column) => column,
            Value::Null => SENTINEL.as_bytes(),
            _ => return Err(BadField("col_name")),
        };
        let value = reader.value()?;
        let col_version = integer(reader, "col_version")?;
        let db_version = integer(reader, "db_version")?;
        let Value::Blob(site) = reader.value()? else { return Err(BadField("site_id")) };
        let site = site.try_into().map_err(|_| BadField("site_id"))?;
        let cl = integer(reader, "cl")?;
        let seq = integer(reader, "seq")?;
        Ok(Self { table, key, column, value, col_version, db_version, site, cl, seq })
    }

    /// Refuses clocks that we would store and that devices would then refuse from us.
    pub fn check_clocks(&self) -> Result<(), WireError> {
        if !(0..CLOCK_LIMIT).contains(&self.col_version) {
            Err(WireError::BadField("col_version"))
        } else if !(0..CLOCK_LIMIT).contains(&self.cl) {
            Err(WireError::BadField("cl"))
        } else {
            Ok(())
        }
    }
}
