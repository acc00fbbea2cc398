//! What the pops that can wait share: the timeout, the wait, and their form in the log.

use super::{Context, Error};
use crate::client::{Wait, Wake};
use crate::keyspace::Keyspace;
use crate::number::{Digits, Extended, parse_int};
use crate::resp::{Replied, Reply};
use crate::value::Kind;

/// Reads seconds, and rounds them up to milliseconds.
pub fn timeout(text: &[u8], now: i64) -> Result<i64, Error> {
    // Both conversions saturate, so a huge number fails the addition.
    let whole = parse_int(text).map(|seconds| seconds.saturating_mul(1000));
    let span = whole.or_else(|| Extended::parse(text).map(Extended::thousandths));
    match span.ok_or(Error::Fixed("ERR timeout is not a float or out of range"))? {
        ..0 => Err(Error::Fixed("ERR timeout is negative")),
        span => span.checked_add(now).map(|_| span).ok_or(Error::Fixed("ERR timeout is out of range")),
    }
}

/// Waits until one of `keys` holds a value of this kind.
pub fn wait(cx: &mut Context, keys: &[&[u8]], kind: Kind, timeout: i64) -> Replied {
    let keys = keys.iter().map(|key| key.to_vec()).collect();
    cx.wait_for(Wait {
        keys,
        wake: Wake::Value(kind),
        timeout,
        on_timeout: Reply::null_array,
        rewritten: None,
    })
}

/// Logs a pop from one of several keys as the plain command `name` on the key that it chose.
pub fn log_pop(db: &mut Keyspace, name: &[u8], key: &[u8], count: Option<usize>) {
    match (db.log_instead(), count) {
        (Some(log), Some(count)) => log.command(&[name, key, &Digits::int(count)]),
        (Some(log), None) => log.command(&[name, key]),
        (None, _) => {}
    }
}
