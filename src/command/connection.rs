//! Commands that set up, test and end a connection.

use super::client::plain_name;
use super::prelude::*;
use crate::acl::DEFAULT;
use crate::client::{Replies, Role};
use crate::number::parse_int;
use crate::resp::Protocol;

#[rustfmt::skip]
pub fn commands() -> Vec<Command> {
    let always = NOSCRIPT | LOADING | STALE | FAST | NO_AUTH | ALLOW_BUSY;
    vec![
        Command::new("ping [message]", -1, ping).flags(FAST).tips("request_policy:all_shards response_policy:all_succeeded")
            .since("1.0.0").about("Answers PONG, or the message."),
        Command::new("echo message", 2, |cx, args| Ok(cx.reply.bulk(args[1]))).flags(LOADING | STALE | FAST)
            .since("1.0.0").about("Answers with the message."),
        Command::new("hello [#protover [AUTH username password] [SETNAME clientname]]", -1, hello).flags(always | FINAL)
            .since("6.0.0").about("Chooses the protocol version, and describes the server."),
        Command::new("auth [username] password", -2, auth).flags(always | FINAL)
            .since("1.0.0").about("Logs in as a user, or as the default user."),
        Command::new("select #index", 2, select).flags(LOADING | STALE | FAST)
            .since("1.0.0").about("Chooses the database that keys refer to."),
        Command::new("reset", 1, reset).flags(always | UNQUEUED)
            .since("6.2.0").about("Returns the connection to its first state."),
        Command::new("quit", -1, quit).flags(always | UNQUEUED)
            .since("1.0.0").about("Closes the connection."),
    ]
}

fn ping(cx: &mut Context, args: Args) -> Outcome {
    let is_subscriber =
        !cx.reply.is_resp3() && !cx.scripting.is_running && cx.client().subscriptions.is_some();
    match args.rest(1) {
        [] | [_] if is_subscriber => Ok(cx.reply.bulks([b"pong", args.get(1).copied().unwrap_or_default()])),
        [] => Ok(cx.reply.raw(b"+PONG\r\n")),
        [message] => Ok(cx.reply.bulk(message)),
        _ => Err(Error::arity("ping")),
    }
}

fn auth(cx: &mut Context, args: Args) -> Outcome {
    match args.rest(1) {
        [_] if cx.acl.default_user().needs_no_password => Err(Error::Fixed(
            "ERR AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?",
        )),
        [password] => cx.log_in(args[0], DEFAULT, password).map(|()| cx.reply.ok()),
        [user, password] => cx.log_in(args[0], user, password).map(|()| cx.reply.ok()),
        _ => Err(Error::Syntax),
    }
}

fn hello(cx: &mut Context, args: Args) -> Outcome {
    let protocol = match args.get(1).map(|version| parse_int(version)) {
        None => cx.reply.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(Error::Fixed("NOPROTO unsupported protocol version")),
        Some(None) => return Err(Error::Fixed("ERR Protocol version is not an integer or out of range")),
    };
    let (mut credentials, mut name, mut rest) = (None, None, args.rest(args.len().min(2)));
    loop {
        match rest {
            [] => break,
            [word, user, password, after @ ..] if word.eq_ignore_ascii_case(b"AUTH") => {
                (credentials, rest) = (Some((user, password)), after)
            }
            [word, given, after @ ..] if word.eq_ignore_ascii_case(b"SETNAME") => {
                (name, rest) = (Some(plain_name(given, "Client names")?), after);
            }
            [word, ..] => return Err(Error::quoting("ERR Syntax error in HELLO option '", word, "'")),
        }
    }
    credentials.map_or(Ok(()), |(user, password)| cx.log_in(args[0], user, password))?;
    if cx.needs_login() {
        return Err(Error::Fixed(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> \
             <pass> option can be used to authenticate the client and select the RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        cx.client().session.name = name;
    }
    let role = if cx.replication.is_replica() { "replica" } else { "master" };
    let (id, mode, reply) = (cx.client().id, cx.mode(), &mut cx.reply);
    reply.protocol = protocol;
    reply.map(7);
    for word in ["server", "redis", "version", crate::REDIS_VERSION, "proto"] {
        reply.bulk(word);
    }
    reply.int(if reply.is_resp3() { 3 } else { 2 });
    reply.bulk("id");
    reply.int(id as i64);
    for word in ["mode", mode, "role", role, "modules"] {
        reply.bulk(word);
    }
    Ok(reply.array(0))
}

fn select(cx: &mut Context, args: Args) -> Outcome {
    if args.int_in(1, i32::MIN.into()..=i32::MAX.into())? != 0 {
        cx.outside_cluster("ERR SELECT is not allowed in cluster mode")?;
    }
    cx.db.selected = super::database::index(cx, args[1])?;
    Ok(cx.reply.ok())
}

fn reset(cx: &mut Context, _: Args) -> Outcome {
    if cx.client().role != Role::Normal {
        return Err(Error::Fixed("ERR can only reset normal client connections"));
    }
    cx.stop_listening(cx.caller);
    if std::mem::take(&mut cx.client().session).replies == Replies::SkipThis {
        cx.client().session.replies = Replies::SkipThis;
    }
    cx.client().login = cx.acl.first_login();
    (cx.db.selected, cx.reply.protocol) = (0, Protocol::Resp2);
    Ok(cx.reply.status("RESET"))
}

fn quit(cx: &mut Context, _: Args) -> Outcome {
    cx.end_connection(cx.caller);
    Ok(cx.reply.ok())
}

#[cfg(test)]
mod tests {
    use crate::engine::testing::TestEngine;

    #[test]
    fn hello_switches_the_protocol_and_reset_switches_it_back() {
        let mut db = TestEngine::new();
        db.run("HELLO 4").is_error("NOPROTO unsupported protocol version");
        db.run("HELLO 3 AUTH default any SETNAME till")
            .is("{server redis version 7.4.0 proto 3 id 1 mode standalone role master modules []}");
        db.run("GET k").is_raw("_\r\n");
        db.run("CLIENT GETNAME").is("till");
        db.run("MULTI").is("OK");
        db.run("RESET").is("RESET");
        db.run("CLIENT GETNAME").is_raw("$-1\r\n");
    }
}
