//! SQLSTATEs, and the one place that says what each means for the code that catches it.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SqlState(pub [u8; 5]);

/// These have the names of PostgreSQL's `errcodes.h`.
impl SqlState {
    pub const ERRCODE_SUCCESSFUL_COMPLETION: Self = Self(*b"00000");
    pub const ERRCODE_WARNING: Self = Self(*b"01000");
    pub const ERRCODE_FEATURE_NOT_SUPPORTED: Self = Self(*b"0A000");
    pub const ERRCODE_STRING_DATA_RIGHT_TRUNCATION: Self = Self(*b"22001");
    pub const ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE: Self = Self(*b"22003");
    pub const ERRCODE_INVALID_DATETIME_FORMAT: Self = Self(*b"22007");
    pub const ERRCODE_CHARACTER_NOT_IN_REPERTOIRE: Self = Self(*b"22021");
    pub const ERRCODE_INVALID_PARAMETER_VALUE: Self = Self(*b"22023");
    pub const ERRCODE_INVALID_BINARY_REPRESENTATION: Self = Self(*b"22P03");
    pub const ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION: Self = Self(*b"23000");
    pub const ERRCODE_NOT_NULL_VIOLATION: Self = Self(*b"23502");
    pub const ERRCODE_UNIQUE_VIOLATION: Self = Self(*b"23505");
    pub const ERRCODE_CHECK_VIOLATION: Self = Self(*b"23514");
    pub const ERRCODE_INVALID_TRANSACTION_STATE: Self = Self(*b"25000");
    pub const ERRCODE_READ_ONLY_SQL_TRANSACTION: Self = Self(*b"25006");
    pub const ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST: Self = Self(*b"2BP01");
    pub const ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED: Self = Self(*b"39P01");
    pub const ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED: Self = Self(*b"39P03");
    pub const ERRCODE_T_R_SERIALIZATION_FAILURE: Self = Self(*b"40001");
    pub const ERRCODE_T_R_DEADLOCK_DETECTED: Self = Self(*b"40P01");
    pub const ERRCODE_INSUFFICIENT_PRIVILEGE: Self = Self(*b"42501");
    pub const ERRCODE_UNDEFINED_COLUMN: Self = Self(*b"42703");
    pub const ERRCODE_UNDEFINED_OBJECT: Self = Self(*b"42704");
    pub const ERRCODE_DUPLICATE_OBJECT: Self = Self(*b"42710");
    pub const ERRCODE_DATATYPE_MISMATCH: Self = Self(*b"42804");
    pub const ERRCODE_WRONG_OBJECT_TYPE: Self = Self(*b"42809");
    pub const ERRCODE_UNDEFINED_TABLE: Self = Self(*b"42P01");
    pub const ERRCODE_INVALID_TABLE_DEFINITION: Self = Self(*b"42P16");
    pub const ERRCODE_CONFIGURATION_LIMIT_EXCEEDED: Self = Self(*b"53400");
    pub const ERRCODE_PROGRAM_LIMIT_EXCEEDED: Self = Self(*b"54000");
    pub const ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE: Self = Self(*b"55000");
    pub const ERRCODE_QUERY_CANCELED: Self = Self(*b"57014");
    pub const ERRCODE_RAISE_EXCEPTION: Self = Self(*b"P0001");
    pub const ERRCODE_INTERNAL_ERROR: Self = Self(*b"XX000");
    pub const ERRCODE_DATA_CORRUPTED: Self = Self(*b"XX001");

    /// PostgreSQL packs each character into six bits, with the first one lowest.
    pub fn unpack(packed: i32) -> Self {
        Self(std::array::from_fn(|index| b'0' + (packed >> (6 * index) & 0x3f) as u8))
    }

    pub fn pack(self) -> i32 {
        self.0.iter().rev().fold(0, |packed, &character| packed << 6 | i32::from(character - b'0'))
    }

    pub fn cause(self) -> Cause {
        match &self.0 {
            b"53400" => Cause::OverBudget,
            b"55P03" | [b'4', b'0', ..] | [b'5', b'3' | b'7' | b'8', ..] => Cause::Circumstances,
            [b'2', b'2', ..] => Cause::BadValue,
            b"42804" | b"428C9" | [b'2', b'3', ..] | [b'4', b'4', ..] => Cause::Constraint,
            [b'5', b'4', ..] => Cause::TooLarge,
            b"42501" | [b'2', b'1', ..] | [b'P', b'0', ..] => Cause::UsersCode,
            [b'4', b'2', ..] => Cause::Unresolved,
            _ => Cause::Other,
        }
    }
}

/// What has caused an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// A type does not take a value.
    BadValue,
    /// A column or a table does not take it.
    Constraint,
    TooLarge,
    /// A policy, a trigger or a function has turned the row down.
    UsersCode,
    /// A GRANT is missing. No SQLSTATE tells this from a policy's denial, so the catcher sets it.
    MissingGrant,
    /// A name means nothing, or the wrong kind of thing.
    Unresolved,
    /// One of this extension's budgets, or `temp_file_limit`, is used up.
    OverBudget,
    /// Another transaction has written a row's history since an upload read it. The upload sets this
    /// itself, and tries again.
    LostRace,
    /// A conflict, a time-out, a lack of resources or a system error. The same call may pass later.
    Circumstances,
    Other,
}

impl Cause {
    /// Whether the same statement or expression may pass for a row with other values.
    pub fn depends_on_the_row(self) -> bool {
        matches!(self, Self::BadValue | Self::Constraint | Self::TooLarge | Self::UsersCode)
    }

    /// Whether it can be about a value that was passed, and quote that, as `pg_has_role` does for a missing role.
    pub fn may_come_of_a_value(self) -> bool {
        !self.is_transient() && self != Self::OverBudget
    }

    /// Whether it says nothing about what was being done.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::LostRace | Self::Circumstances)
    }
}
