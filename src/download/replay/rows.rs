//! The rows that a recheck is about for one device: where the log has them, and how the device finds
//! those that it must withdraw.

use cloudsync_crdt::{Bucket, Image, Position, RecheckReason, TableId};
use cloudsync_error::{Result, required};
use cloudsync_pg::MemoryContext;
use cloudsync_wire::Value;

use super::recheck::FoundRecheck;
use crate::access::record::membership::BoundMembership;
use crate::access::scope::ScopeHasher;
use crate::access::visibility::Visibility;
use crate::catalog::TableDefinition;
use crate::codec::Codec;
use crate::device::notice::{Content, Notice, Selector};
use crate::device::{DeviceId, User, state};
use crate::download::judge::delivery::MAX_KEY_LEN;
use crate::download::judge::freshness::Halt;
use crate::download::judge::members::Member;
use crate::download::judge::reader::Reader;
use crate::download::judge::recipient::Recipient;
use crate::download::scan::bucket_merge::ScopeBucket;

pub struct RecheckedRows<'a> {
    /// Those that the device has.
    pub tables: Vec<TableId>,
    /// `None` if all rows of those tables are sent again.
    pub buckets: Option<Vec<ScopeBucket>>,
    pub withdraws: bool,
    selectors: Vec<Selector<'a>>,
    /// For the selectors that compare a column.
    value: Value<'a>,
}

impl<'a> RecheckedRows<'a> {
    /// `None` if the recheck is not for this reader.
    pub fn of<'s: 'a>(
        recheck: &'a FoundRecheck,
        has_begun: bool,
        reader: &mut Reader<'s>,
    ) -> Result<Option<Self>, Halt> {
        let catalog = reader.catalog;
        match recheck.reason()? {
            RecheckReason::Order { table, subject } => {
                let user = User::current();
                if subject.is_some_and(|it| user.names().all(|name| name.as_bytes() != it)) {
                    return Ok(None);
                }
                let tables = catalog.tracked().filter(|it| table.is_none_or(|id| id == it.id));
                Ok(Some(Self::all_of(tables, true, |_| true, reader)))
            }
            RecheckReason::CatchUp { device, tables, withdraws } => {
                if device.is_some() && device != reader.recipient.device().map(DeviceId::as_bytes) {
                    return Ok(None);
                }
                // No lock on these tables has brought the news of what the hash means now.
                if !catalog.is_as_seen_by(reader.log_snapshot)? {
                    return Err(Halt::StaleSnapshot);
                }
                let tables = catalog.all_tables().filter(|it| tables.contains(it.id));
                Ok(Some(Self::all_of(tables, withdraws, |_| true, reader)))
            }
            RecheckReason::Membership { id, image, withdraws } => {
                let member = reader.is_member(id, image)?;
                if matches!(member, Member::No) && !has_begun {
                    return Ok(None);
                }
                let scope = &required(catalog.membership(id))?.scope;
                let tables = catalog.scopes_named(scope).map(|it| it.0);
                let mut rows = Self::all_of(tables, withdraws, TableDefinition::is_tracked, reader);
                // Anybody can make up a cursor, and the choice of rows would tell the membership's value.
                if let Member::Yes(bound) = member {
                    rows.narrow_to_value(&bound, image, recheck.segments.first_version, reader)?;
                }
                Ok(Some(rows))
            }
        }
    }

    fn all_of<'s: 'a>(
        tables: impl Iterator<Item = &'a TableDefinition>,
        withdraws: bool,
        may_withdraw_from: fn(&TableDefinition) -> bool,
        reader: &Reader<'s>,
    ) -> Self {
        let mut rows = Self {
            tables: Vec::new(),
            buckets: None,
            withdraws,
            selectors: Vec::new(),
            value: Value::Integer(0),
        };
        for definition in tables {
            if let Some(table) = reader.name_of(definition.id)
                && rows.tables.last() != Some(&definition.id)
            {
                rows.tables.push(definition.id);
                rows.selectors
                    .extend(may_withdraw_from(definition).then_some(Selector::All { table }));
            }
        }
        rows
    }

    /// It does nothing if the rows under the image's value cannot be told from others.
    fn narrow_to_value<'s: 'a>(
        &mut self,
        membership: &BoundMembership,
        image: Image<'a>,
        version: i64,
        reader: &mut Reader<'s>,
    ) -> Result<(), Halt> {
        let column = &membership.column;
        let place = membership.image.numbers().position(|number| number == column.number);
        let value = required(image.values()?.get(required(place)?).copied())?.1;
        let memory = MemoryContext::new();
        let datum =
            Codec::new(column.type_id, column.type_modifier).decode_former(value, &memory)?;
        // This hasher is new, since an enum can gain labels at any time.
        let hasher = ScopeHasher::new(column.type_id, column.collation);
        let Some((datum, hasher)) =
            datum.zip(hasher).filter(|_| value.encoded_len() <= MAX_KEY_LEN)
        else {
            return Ok(());
        };
        let hash = hasher.hash(datum, &memory);

        let mut buckets = Vec::new();
        let mut selectors = Vec::new();
        let declared = required(reader.catalog.membership(membership.declared.id))?;
        for (table, place, scope) in reader.catalog.scopes_named(&declared.scope) {
            let Some(name) = reader.name_of(table.id) else { continue };
            let Some((root, layout)) = reader.lock_layout(table.id)? else { continue };
            let own_hasher = &layout.scopes[place].hasher;
            if own_hasher.is_outdated()
                || !own_hasher.suits_devices()
                || scope.form != hasher.form_name()
            {
                return Ok(());
            }
            if Visibility::may_read_key(&root, &layout) {
                buckets.push((place, Bucket::new(table.id, hash)));
                if own_hasher.fingerprint().is_some() {
                    buckets.push((place, Bucket::new(table.id, ScopeHasher::UNKNOWN)));
                }
            }
            if table.is_tracked() {
                selectors.extend(selectors_in(table, name, place, version, reader));
            }
        }
        // All that is withdrawn must come back.
        let withdraws_a_whole_table = self.withdraws
            && matches!(reader.recipient, Recipient::WithNotices { .. })
            && selectors.iter().any(|it| matches!(it, Selector::All { .. }));
        self.buckets = (!withdraws_a_whole_table).then_some(buckets);
        self.selectors = selectors;
        self.value = value;
        Ok(())
    }

    /// The key of the notice that withdraws them. `None` if there is nothing to withdraw, or no way to.
    pub fn notice(&self, position: Position, reader: &Reader) -> Result<Option<Vec<u8>>> {
        let Recipient::WithNotices { device, notices } = reader.recipient else { return Ok(None) };
        if self.selectors.is_empty() {
            return Ok(None);
        }
        let content = Content::Withdrawals { selectors: &self.selectors, value: self.value };
        let acknowledged =
            state::acknowledged_as_of(device, notices, position, reader.log_snapshot)?;
        Notice { position, acknowledged, content }.key().map(Some)
    }
}

/// Those that find a table's rows under the value of its scope at `place`.
///
/// A row that lacks a scope column may be under the value. If it is not, the rest of it is yet to
/// come, and so is all that it loses here.
fn selectors_in<'a>(
    definition: &'a TableDefinition,
    table: &'a str,
    place: usize,
    version: i64,
    reader: &Reader,
) -> Vec<Selector<'a>> {
    let mut selectors = Vec::new();
    for (index, scope) in definition.scopes.iter().enumerate() {
        let column = definition.column_in(scope.column, reader.schema.generation).map(|it| it.name);
        let Some(column) = column else {
            // A device on an old schema cannot tell which of its rows have the value.
            selectors.extend((index == place).then_some(Selector::All { table }));
            continue;
        };
        if index == place {
            selectors.push(Selector::WithValue { table, column });
        }
        if scope.since < version && !definition.key.contains(&scope.column) {
            selectors.push(Selector::Lacking { table, column });
        }
    }
    selectors
}
