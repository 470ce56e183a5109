//! Errors as a client sees them: a stable SQLSTATE, a cause and a hint.

mod sqlstate;

use std::ffi::CString;
use std::panic::Location;

pub use sqlstate::{Cause, SqlState};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(pub Box<Report>);

#[derive(Debug, Clone)]
pub struct Report {
    pub sqlstate: SqlState,
    pub cause: Cause,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// The context, schema, table, column, type and constraint of an error that PostgreSQL raised.
    pub origin: [Option<CString>; 6],
}

impl Error {
    #[cold]
    pub fn new(sqlstate: SqlState, message: impl Into<String>) -> Self {
        Self(Box::new(Report {
            sqlstate,
            cause: sqlstate.cause(),
            message: message.into(),
            detail: None,
            hint: None,
            origin: Default::default(),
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
        self.0.sqlstate == sqlstate
    }

    pub fn cause(&self) -> Cause {
        self.0.cause
    }

    pub fn caused_by(mut self, cause: Cause) -> Self {
        self.0.cause = cause;
        self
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

    /// The private tables hold something that the extension cannot have written (`XX001`).
    pub fn corrupt(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_DATA_CORRUPTED, message)
            .hint("Only the extension may change the objects in schema cloudsync_private.")
    }
}

/// For a value that this extension's own code has made sure of. If it is missing after all, the error
/// (`XX000`) says where in the source.
#[inline]
#[track_caller]
pub fn required<T>(value: Option<T>) -> Result<T> {
    let location = Location::caller();
    value.ok_or_else(|| broken_invariant(location))
}

#[cold]
fn broken_invariant(location: &Location) -> Error {
    Error::new(
        SqlState::ERRCODE_INTERNAL_ERROR,
        format!("cloudsync has missed a value at {location}"),
    )
    .hint("This is a bug in the extension. Please report it.")
}
