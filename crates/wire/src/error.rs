use cloudsync_error::{Error, SqlState};

/// Why bytes could not be read or written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("the data ends inside a value")]
    Truncated,
    #[error("{0:#04x} is not a value tag")]
    BadTag(u8),
    #[error("an integer does not fit in 64 bits")]
    IntegerOverflow,
    #[error("field {0} of a change has the wrong type or range")]
    BadField(&'static str),
    #[error("the key is malformed: {0}")]
    BadKey(&'static str),
    #[error("{0} bytes are too few for a payload's 32-byte header")]
    NoHeader(usize),
    #[error("the payload does not start with the signature CLSY")]
    BadSignature,
    #[error("payload version {0} is not supported")]
    BadVersion(u8),
    #[error("the payload declares {0} fields per change instead of 9")]
    BadFieldCount(u16),
    #[error("the payload's checksum does not match its body")]
    BadChecksum,
    #[error("the payload declares {declared} changes, which {bytes} bytes cannot hold")]
    BadRowCount { declared: u32, bytes: usize },
    #[error("the payload holds more than the {0} changes that it declares")]
    UncountedRows(u32),
    #[error("the payload's {0} compression is corrupt")]
    BadCompression(&'static str),
    #[error("{size} bytes are over the limit of {limit}")]
    TooLarge { size: u64, limit: u64 },
    #[error("the fragment is malformed: {0}")]
    BadFragment(&'static str),
    #[error("the table name, key and column name leave no room for a value in a chunk")]
    NoRoomForFragment,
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
