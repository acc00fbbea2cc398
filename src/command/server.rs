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
    Reload,
    ReloadLog,
}

#[rustfmt::skip]
pub fn commands() -> Vec<Command> {
    vec![
        Command::new("time", 1, time).flags(LOADING | STALE | FAST).tips("nondeterministic_output")
            .since("2.6.0").about("Gives the server's Unix time in seconds and microseconds."),
        Command::new("lolwut [VERSION #version]", -1, lolwut).flags(READONLY | FAST)
            .since("5.0.0").about("Names the server and its version."),
        Command::container("module").since("4.0.0").about("Tells that no module is loaded. None can be."),
        Command::new("module|list", 2, |cx, _| Ok(cx.reply.array(0))).flags(ADMIN | NOSCRIPT).tips("nondeterministic_output_order")
            .since("4.0.0").about("Gives an empty list."),
        Command::help("module|help").since("5.0.0"),
        Command::interpreted("shutdown [NOSAVE|SAVE] [NOW] [FORCE] [ABORT]", -1, Action::Control(Control::Shutdown))
            .flags(ADMIN | NOSCRIPT | LOADING | STALE | NO_MULTI | ALLOW_BUSY)
            .since("1.0.0").about("Stops the server."),
    ]
}

fn lolwut(cx: &mut Context, _: Args) -> Outcome {
    Ok(cx.reply.verbatim(
        b"txt",
        format!("Indivis {}, as Redis ver. {}\n", env!("CARGO_PKG_VERSION"), crate::REDIS_VERSION),
    ))
}

fn time(cx: &mut Context, _: Args) -> Outcome {
    let now = cx.db.unit.now_us();
    cx.reply.array(2);
    cx.reply.bulk(&*Digits::int(now / 1_000_000));
    Ok(cx.reply.bulk(&*Digits::int(now % 1_000_000)))
}
