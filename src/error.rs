//! Errors as a client sees them: a stable SQLSTATE, a cause and a hint.

use std::ffi::CString;

use cloudsync_crdt::{CorruptEntry, TooManyBlocks};
use cloudsync_window::BudgetExceeded;
use cloudsync_wire::WireError;
pub use pgrx::PgSqlErrorCode as SqlState;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(pub Box<Report>);

#[derive(Debug, Clone)]
pub struct Report {
    /// As PostgreSQL packs it: user code may raise a code that `SqlState` does not list.
    pub sqlstate: i32,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// The context, schema, table, column, type and constraint of an error that PostgreSQL raised.
    pub origin: [Option<CString>; 6],
    /// Whether it is a denial for want of a GRANT, and not by a policy or a trigger.
    pub lacks_grant: bool,
}

impl Error {
    #[cold]
    pub fn new(sqlstate: SqlState, message: impl Into<String>) -> Self {
        Self(Box::new(Report {
            sqlstate: sqlstate as i32,
            message: message.into(),
            detail: None,
            hint: None,
            origin: Default::default(),
            lacks_grant: false,
        }))
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    /// Says what was being done, ahead of the cause.
    pub fn during(mut self, what: &str) -> Self {
        self.0.message = format!("{what}: {}", self.0.message);
        self
    }

    pub fn is(&self, sqlstate: SqlState) -> bool {
        self.0.sqlstate == sqlstate as i32
    }

    /// The SQLSTATE's five characters.
    pub fn code(&self) -> [u8; 5] {
        // PostgreSQL packs each character into six bits, with the first one lowest.
        std::array::from_fn(|place| b'0' + (self.0.sqlstate >> (6 * place) & 0x3f) as u8)
    }

    /// Whether the SQLSTATE starts with these two characters.
    pub fn is_in_class(&self, class: &[u8; 2]) -> bool {
        self.code().starts_with(class)
    }

    /// An expression may raise it for some values and not for others.
    pub fn may_come_of_a_value(&self) -> bool {
        let is_raised_denial =
            self.is(SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE) && !self.0.lacks_grant;
        is_raised_denial
            || [b"21", b"22", b"23", b"54", b"P0"].iter().any(|class| self.is_in_class(class))
    }

    /// A value did not fit its type, or broke a constraint.
    pub fn is_about_a_value(&self) -> bool {
        self.is_in_class(b"22")
            || self.is_in_class(b"23")
            || self.is(SqlState::ERRCODE_DATATYPE_MISMATCH)
    }

    /// The caller passed a value that makes no sense (`22023`).
    pub fn bad_argument(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_INVALID_PARAMETER_VALUE, message).hint(hint)
    }

    /// `22023`
    pub fn null_argument(name: &str) -> Self {
        Self::bad_argument(format!("{name} is NULL"), format!("Pass a value for {name}."))
    }

    /// Something else must be done before this call can work (`55000`).
    pub fn wrong_state(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message).hint(hint)
    }

    /// The extension cannot do what was asked (`0A000`).
    pub fn unsupported(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_FEATURE_NOT_SUPPORTED, message).hint(hint)
    }

    /// A privilege or a policy forbids it (`42501`).
    pub fn denied(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE, message).hint(hint)
    }

    /// The input is larger than the extension allows (`54000`).
    pub fn over_limit(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED, message).hint(hint)
    }

    /// A concurrent transaction got in the way, and trying again may succeed (`40001`).
    pub fn retry(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_T_R_SERIALIZATION_FAILURE, message)
            .hint("Retry in a new transaction.")
    }

    /// `XX001`, for something that the extension has stored and that cannot be missing.
    pub fn unexpected_null() -> Self {
        Self::corrupt("sync metadata holds an unexpected NULL")
    }

    /// The private tables hold something that the extension cannot have written (`XX001`).
    pub fn corrupt(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_DATA_CORRUPTED, message)
            .hint("Only the extension may change the objects in schema cloudsync_private.")
    }
}

impl From<BudgetExceeded> for Error {
    fn from(error: BudgetExceeded) -> Self {
        Self::new(SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, error.to_string())
            .detail(error.detail())
            .hint(format!("Ask for less at a time, or raise {}.", error.limit.source))
    }
}

impl From<WireError> for Error {
    fn from(error: WireError) -> Self {
        let message = error.to_string();
        match error {
            WireError::NoHeader(_) => Self::bad_argument(message, "Pass one whole payload."),
            WireError::TooLarge { .. } => {
                Self::over_limit(message, "Send the changes as several smaller payloads.")
            }
            WireError::NoRoomForFragment => {
                Self::over_limit(message, "Raise the setting payload_max_chunk_size.")
            }
            _ => Self::new(SqlState::ERRCODE_INVALID_BINARY_REPRESENTATION, message)
                .hint("The bytes were damaged on their way, or are not in sqlite-sync's format."),
        }
    }
}

impl From<CorruptEntry> for Error {
    fn from(error: CorruptEntry) -> Self {
        Self::corrupt(error.to_string())
    }
}

impl From<TooManyBlocks> for Error {
    fn from(error: TooManyBlocks) -> Self {
        Self::over_limit(
            error.to_string(),
            "Split the text over several rows, or choose a rarer delimiter.",
        )
    }
}
