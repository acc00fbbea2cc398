//! The ways a command fails, with Redis's text for each.

use std::fmt::Display;

use crate::keyspace::WrongType;
use crate::resp::Replied;

pub const OUT_OF_MEMORY: &str = "OOM command not allowed when used memory > 'maxmemory'.";
pub const PRIMARY_DOWN: &str =
    "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.";
pub const JOURNAL_FULL: &str = "ERR The undo journal grew past 'journal-max-memory'.";

/// On an error, whatever the handler had replied is discarded.
pub type Outcome = Result<Replied, Error>;

#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    WrongType,
    Syntax,
    NotInteger,
    NotFloat,
    Overflow,
    NoSuchKey,
    /// The whole text, starting with its code.
    Fixed(&'static str),
    /// The whole text, starting with its code.
    Text(Box<[u8]>),
    /// Passes on the failure of an inner command, which the statistics have counted already.
    Counted(Box<[u8]>),
}

impl Error {
    /// An error with the code `ERR`.
    pub fn new(message: impl Display) -> Self {
        Self::Text(format!("ERR {message}").into_bytes().into())
    }

    /// An error that quotes a client's bytes, up to any zero as Redis does. `before` starts with the code.
    pub fn quoting(before: &str, quoted: &[u8], after: &str) -> Self {
        let quoted = &quoted[..memchr::memchr(0, quoted).unwrap_or(quoted.len())];
        Self::Text([before.as_bytes(), quoted, after.as_bytes()].concat().into())
    }

    pub fn arity(command: &str) -> Self {
        Self::new(format_args!("wrong number of arguments for '{command}' command"))
    }

    pub fn irreversible(command: &str) -> Self {
        Self::new(format_args!(
            "'{command}' cannot be undone, so it is not allowed where rollback was asked for"
        ))
    }

    /// Its text on one line of printable characters.
    pub fn for_log(&self) -> String {
        self.text().escape_ascii().to_string().replace("\\'", "'")
    }

    pub fn text(&self) -> &[u8] {
        match self {
            Self::WrongType => b"WRONGTYPE Operation against a key holding the wrong kind of value",
            Self::Syntax => b"ERR syntax error",
            Self::NotInteger => b"ERR value is not an integer or out of range",
            Self::NotFloat => b"ERR value is not a valid float",
            Self::Overflow => b"ERR increment or decrement would overflow",
            Self::NoSuchKey => b"ERR no such key",
            Self::Fixed(text) => text.as_bytes(),
            Self::Text(text) | Self::Counted(text) => text,
        }
    }
}

impl From<WrongType> for Error {
    fn from(_: WrongType) -> Self {
        Self::WrongType
    }
}
