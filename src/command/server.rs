//! Commands on the server as a whole.

use super::Action;
use super::prelude::*;
use crate::number::Digits;

/// What only the engine can do.
#[derive(Clone, Copy)]
pub enum Control {
    Save,
    BackgroundSave,
    Rewrite,
    Shutdown,
}

#[rustfmt::skip]
pub fn commands() -> Vec<Command> {
    vec![
        Command::new("time", 1, time).flags(LOADING | STALE | FAST).tips("nondeterministic_output")
            .since("2.6.0").about("Gives the server's Unix time in seconds and microseconds."),
        Command::interpreted("shutdown [NOSAVE|SAVE] [NOW] [FORCE] [ABORT]", -1, Action::Control(Control::Shutdown))
            .flags(ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI | ALLOW_BUSY)
            .since("1.0.0").about("Stops the server."),
    ]
}

fn time(cx: &mut Context, _: Args) -> Outcome {
    let now = cx.db.unit.now_us();
    cx.reply.array(2);
    cx.reply.bulk(&*Digits::int(now / 1_000_000));
    Ok(cx.reply.bulk(&*Digits::int(now % 1_000_000)))
}
