//! Commands on the server as a whole.

use super::prelude::*;
use crate::number::Digits;

#[rustfmt::skip]
pub fn commands() -> Vec<Command> {
    vec![
        Command::new("time", 1, time).flags(LOADING | STALE | FAST).tips("nondeterministic_output")
            .since("2.6.0").about("Gives the server's Unix time in seconds and microseconds."),
        Command::new("shutdown [NOSAVE|SAVE] [NOW] [FORCE] [ABORT]", -1, shutdown).flags(ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI | ALLOW_BUSY)
            .since("1.0.0").about("Stops the server."),
    ]
}

fn time(cx: &mut Context, _: Args) -> Outcome {
    let now = cx.db.unit.now_us();
    cx.reply.array(2);
    cx.reply.bulk(&*Digits::int(now / 1_000_000));
    Ok(cx.reply.bulk(&*Digits::int(now % 1_000_000)))
}

fn shutdown(cx: &mut Context, args: Args) -> Outcome {
    const OPTIONS: [&[u8]; 5] = [b"NOSAVE", b"SAVE", b"ABORT", b"NOW", b"FORCE"];
    let mut given = [false; OPTIONS.len()];
    for word in args.rest(1) {
        given[OPTIONS.iter().position(|option| option.eq_ignore_ascii_case(word)).ok_or(Error::Syntax)?] =
            true;
    }
    let [nosave, save, abort, now, force] = given;
    if nosave && save || abort && (nosave || save || now || force) {
        return Err(Error::Syntax);
    }
    if abort {
        return Err(Error::Fixed("ERR No shutdown in progress."));
    }
    if !nosave && let Some(busy) = cx.scripting.busy_error() {
        return Err(busy);
    }
    if save && !force {
        return Err(Error::Fixed("ERR Errors trying to SHUTDOWN. Check logs."));
    }
    cx.stopping = true;
    // The closed connection is the answer.
    Ok(Replied)
}
