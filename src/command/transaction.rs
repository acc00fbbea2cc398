//! The commands around a transaction. EXEC itself is the engine's.

use super::Action;
use super::prelude::*;

#[rustfmt::skip]
pub fn commands() -> Vec<Command> {
    let common = NOSCRIPT | LOADING | STALE | FAST | ALLOW_BUSY;
    vec![
        Command::new("multi", 1, multi).flags(common | UNQUEUED)
            .since("1.2.0").about("Starts queuing commands for EXEC."),
        Command::interpreted("exec", 1, Action::Exec).flags(NOSCRIPT | LOADING | STALE | SKIP_SLOWLOG | UNQUEUED)
            .since("1.2.0").about("Runs the queued commands as one unit, unless a watched key has changed."),
        Command::new("discard", 1, discard).flags(common | UNQUEUED)
            .since("2.0.0").about("Drops the queued commands."),
        Command::new("watch @key...", -2, watch).flags(common | UNQUEUED).keys(Keys::at(1).through(-1), RO)
            .since("2.2.0").about("Makes the next EXEC depend on keys staying as they are."),
        Command::new("unwatch", 1, unwatch).flags(common)
            .since("2.2.0").about("Stops watching every key."),
    ]
}

fn multi(cx: &mut Context, _: Args) -> Outcome {
    if std::mem::replace(&mut cx.client().session.transaction.open, true) {
        return Err(Error::Fixed("ERR MULTI calls can not be nested"));
    }
    Ok(cx.reply.ok())
}

fn discard(cx: &mut Context, _: Args) -> Outcome {
    if !cx.client().session.transaction.open {
        return Err(Error::Fixed("ERR DISCARD without MULTI"));
    }
    cx.end_transaction();
    Ok(cx.reply.ok())
}

fn watch(cx: &mut Context, args: Args) -> Outcome {
    let client = &mut cx.clients[cx.caller];
    if client.session.transaction.open {
        return Err(Error::Fixed("ERR WATCH inside MULTI is not allowed"));
    }
    // The keys of a script that is half done may yet go back to a state that this watch never saw.
    if cx.scripting.overrun.as_ref().is_some_and(|script| script.wrote) {
        client.watchlist.spoil();
        return Ok(cx.reply.ok());
    }
    for key in args.rest(1) {
        cx.watches.add(&mut client.watchlist, &cx.db, key);
    }
    cx.note_listeners();
    Ok(cx.reply.ok())
}

fn unwatch(cx: &mut Context, _: Args) -> Outcome {
    cx.watches.clear(&mut cx.clients[cx.caller].watchlist);
    Ok(cx.reply.ok())
}
