//! The one error type that users see.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("ERROR {state}: {message}")]
pub struct Error {
    #[serde(rename = "sqlstate")]
    pub state: SqlState,
    pub message: String,
}

impl Error {
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        Self { state, message: message.into() }
    }

    /// Refuses `feature` by name.
    pub fn unsupported(feature: impl fmt::Display) -> Self {
        Self::new(SqlState::FEATURE_NOT_SUPPORTED, format!("{feature} is not supported"))
    }

    /// A fault of Mayfly's, not of the user's.
    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::new(SqlState::INTERNAL_ERROR, format!("internal error: {cause}"))
    }

    /// A failed read or write of `subject`, such as a file's name.
    pub fn io(subject: impl fmt::Display, cause: &std::io::Error) -> Self {
        use std::io::ErrorKind::*;
        let state = match cause.kind() {
            NotFound => SqlState::UNDEFINED_FILE,
            PermissionDenied | ReadOnlyFilesystem => SqlState::INSUFFICIENT_PRIVILEGE,
            StorageFull | QuotaExceeded | FileTooLarge => SqlState::DISK_FULL,
            _ => SqlState::IO_ERROR,
        };
        Self::new(state, format!("{subject}: {cause}"))
    }

    /// Whether the same step may succeed if it is run again.
    pub fn is_transient(&self) -> bool {
        self.state == SqlState::IO_ERROR
    }
}

/// The innermost cause, which is the one that says what happened.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// A five-character error code, with Postgres's meanings.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct SqlState([u8; 5]);

impl SqlState {
    pub const SUCCESSFUL_COMPLETION: Self = Self(*b"00000");
    pub const CONNECTION_DOES_NOT_EXIST: Self = Self(*b"08003");
    pub const CONNECTION_FAILURE: Self = Self(*b"08006");
    pub const PROTOCOL_VIOLATION: Self = Self(*b"08P01");
    pub const FEATURE_NOT_SUPPORTED: Self = Self(*b"0A000");
    pub const CASE_NOT_FOUND: Self = Self(*b"20000");
    pub const CARDINALITY_VIOLATION: Self = Self(*b"21000");
    pub const DATA_EXCEPTION: Self = Self(*b"22000");
    pub const NULL_VALUE_NOT_ALLOWED: Self = Self(*b"22004");
    pub const STRING_DATA_RIGHT_TRUNCATION: Self = Self(*b"22001");
    pub const NUMERIC_VALUE_OUT_OF_RANGE: Self = Self(*b"22003");
    pub const INVALID_DATETIME_FORMAT: Self = Self(*b"22007");
    pub const DATETIME_FIELD_OVERFLOW: Self = Self(*b"22008");
    pub const SUBSTRING_ERROR: Self = Self(*b"22011");
    pub const DIVISION_BY_ZERO: Self = Self(*b"22012");
    pub const INVALID_REGULAR_EXPRESSION: Self = Self(*b"2201B");
    pub const CHARACTER_NOT_IN_REPERTOIRE: Self = Self(*b"22021");
    pub const INVALID_PARAMETER_VALUE: Self = Self(*b"22023");
    pub const INVALID_TEXT_REPRESENTATION: Self = Self(*b"22P02");
    pub const INVALID_BINARY_REPRESENTATION: Self = Self(*b"22P03");
    pub const BAD_COPY_FILE_FORMAT: Self = Self(*b"22P04");
    pub const NOT_NULL_VIOLATION: Self = Self(*b"23502");
    pub const ACTIVE_SQL_TRANSACTION: Self = Self(*b"25001");
    pub const READ_ONLY_SQL_TRANSACTION: Self = Self(*b"25006");
    pub const NO_ACTIVE_SQL_TRANSACTION: Self = Self(*b"25P01");
    pub const IN_FAILED_SQL_TRANSACTION: Self = Self(*b"25P02");
    pub const INVALID_SQL_STATEMENT_NAME: Self = Self(*b"26000");
    pub const INVALID_GRANT_OPERATION: Self = Self(*b"0LP01");
    pub const INVALID_AUTHORIZATION_SPECIFICATION: Self = Self(*b"28000");
    pub const INVALID_PASSWORD: Self = Self(*b"28P01");
    pub const DEPENDENT_OBJECTS_STILL_EXIST: Self = Self(*b"2BP01");
    pub const INVALID_TRANSACTION_TERMINATION: Self = Self(*b"2D000");
    pub const INVALID_CURSOR_NAME: Self = Self(*b"34000");
    pub const EXTERNAL_ROUTINE_EXCEPTION: Self = Self(*b"38000");
    pub const INVALID_SAVEPOINT_SPECIFICATION: Self = Self(*b"3B001");
    pub const INVALID_CATALOG_NAME: Self = Self(*b"3D000");
    pub const INVALID_SCHEMA_NAME: Self = Self(*b"3F000");
    pub const SERIALIZATION_FAILURE: Self = Self(*b"40001");
    pub const STATEMENT_COMPLETION_UNKNOWN: Self = Self(*b"40003");
    pub const DEADLOCK_DETECTED: Self = Self(*b"40P01");
    pub const INSUFFICIENT_PRIVILEGE: Self = Self(*b"42501");
    pub const SYNTAX_ERROR: Self = Self(*b"42601");
    pub const DUPLICATE_COLUMN: Self = Self(*b"42701");
    pub const AMBIGUOUS_COLUMN: Self = Self(*b"42702");
    pub const UNDEFINED_COLUMN: Self = Self(*b"42703");
    pub const UNDEFINED_OBJECT: Self = Self(*b"42704");
    pub const DUPLICATE_OBJECT: Self = Self(*b"42710");
    pub const DUPLICATE_ALIAS: Self = Self(*b"42712");
    pub const DUPLICATE_FUNCTION: Self = Self(*b"42723");
    pub const AMBIGUOUS_FUNCTION: Self = Self(*b"42725");
    pub const GROUPING_ERROR: Self = Self(*b"42803");
    pub const DATATYPE_MISMATCH: Self = Self(*b"42804");
    pub const WRONG_OBJECT_TYPE: Self = Self(*b"42809");
    pub const CANNOT_COERCE: Self = Self(*b"42846");
    pub const GENERATED_ALWAYS: Self = Self(*b"428C9");
    pub const UNDEFINED_FUNCTION: Self = Self(*b"42883");
    pub const RESERVED_NAME: Self = Self(*b"42939");
    pub const UNDEFINED_TABLE: Self = Self(*b"42P01");
    pub const UNDEFINED_PARAMETER: Self = Self(*b"42P02");
    pub const DUPLICATE_CURSOR: Self = Self(*b"42P03");
    pub const DUPLICATE_DATABASE: Self = Self(*b"42P04");
    pub const DUPLICATE_PREPARED_STATEMENT: Self = Self(*b"42P05");
    pub const DUPLICATE_SCHEMA: Self = Self(*b"42P06");
    pub const DUPLICATE_TABLE: Self = Self(*b"42P07");
    pub const INVALID_COLUMN_REFERENCE: Self = Self(*b"42P10");
    pub const INVALID_FUNCTION_DEFINITION: Self = Self(*b"42P13");
    pub const INVALID_TABLE_DEFINITION: Self = Self(*b"42P16");
    pub const INVALID_OBJECT_DEFINITION: Self = Self(*b"42P17");
    pub const INSUFFICIENT_RESOURCES: Self = Self(*b"53000");
    pub const WINDOWING_ERROR: Self = Self(*b"42P20");
    pub const DISK_FULL: Self = Self(*b"53100");
    pub const OUT_OF_MEMORY: Self = Self(*b"53200");
    pub const TOO_MANY_CONNECTIONS: Self = Self(*b"53300");
    pub const CONFIGURATION_LIMIT_EXCEEDED: Self = Self(*b"53400");
    /// Our own, which no user sees: the statement waits in its workgroup's queue, and is to be planned again.
    pub const QUEUED: Self = Self(*b"53Q00");
    pub const PROGRAM_LIMIT_EXCEEDED: Self = Self(*b"54000");
    pub const STATEMENT_TOO_COMPLEX: Self = Self(*b"54001");
    pub const TOO_MANY_COLUMNS: Self = Self(*b"54011");
    pub const OBJECT_NOT_IN_PREREQUISITE_STATE: Self = Self(*b"55000");
    pub const OBJECT_IN_USE: Self = Self(*b"55006");
    pub const LOCK_NOT_AVAILABLE: Self = Self(*b"55P03");
    pub const QUERY_CANCELED: Self = Self(*b"57014");
    pub const ADMIN_SHUTDOWN: Self = Self(*b"57P01");
    pub const IDLE_SESSION_TIMEOUT: Self = Self(*b"57P05");
    pub const SYSTEM_ERROR: Self = Self(*b"58000");
    pub const IO_ERROR: Self = Self(*b"58030");
    pub const UNDEFINED_FILE: Self = Self(*b"58P01");
    pub const DUPLICATE_FILE: Self = Self(*b"58P02");
    pub const SNAPSHOT_TOO_OLD: Self = Self(*b"72000");
    /// What a database or a broker outside has refused.
    pub const FDW_ERROR: Self = Self(*b"HV000");
    pub const RAISE_EXCEPTION: Self = Self(*b"P0001");
    pub const NO_DATA_FOUND: Self = Self(*b"P0002");
    pub const TOO_MANY_ROWS: Self = Self(*b"P0003");
    pub const INTERNAL_ERROR: Self = Self(*b"XX000");
    pub const DATA_CORRUPTED: Self = Self(*b"XX001");
}

impl fmt::Display for SqlState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for SqlState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<SqlState> for String {
    fn from(state: SqlState) -> Self {
        state.to_string()
    }
}

impl TryFrom<String> for SqlState {
    type Error = std::array::TryFromSliceError;

    fn try_from(code: String) -> Result<Self, Self::Error> {
        code.as_bytes().try_into().map(Self)
    }
}
