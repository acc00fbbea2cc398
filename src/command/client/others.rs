//! The CLIENT subcommands that list, end, wake and pause other connections.

use super::by_id;
use crate::client::{Client, Handle, Mode, Phase, Role, Space};
use crate::command::persistence::timeout;
use crate::command::prelude::*;
use crate::number::parse_int;
use crate::resp::Protocol;

type Filter<'a> = Box<dyn Fn(&Client) -> bool + 'a>;

fn of_type(name: &[u8]) -> Result<Filter<'static>, Error> {
    match &*name.to_ascii_lowercase() {
        b"normal" => Ok(Box::new(|client| client.subscriptions.is_none() && client.role == Role::Normal)),
        b"pubsub" => Ok(Box::new(|client| client.subscriptions.is_some())),
        b"master" | b"primary" => Ok(Box::new(|client| client.role == Role::Primary)),
        b"replica" | b"slave" => Ok(Box::new(|client| client.role == Role::Replica)),
        _ => Err(Error::quoting("ERR Unknown client type '", name, "'")),
    }
}

/// In order of connection.
fn matching(cx: &Context, filters: &[Filter]) -> Vec<Handle> {
    let all = cx.connections().filter(|(_, client)| filters.iter().all(|filter| filter(client)));
    let mut handles: Vec<_> = all.map(|(handle, _)| handle).collect();
    handles.sort_by_key(|&handle| cx.clients[handle].id);
    handles
}

fn flags(cx: &Context, handle: Handle) -> String {
    let client = &cx.clients[handle];
    let tracker = client.tracker.as_deref();
    let letters = [
        ('O', cx.monitors.contains(&handle)),
        ('S', client.role == Role::Replica),
        ('M', client.role == Role::Primary),
        ('P', client.subscriptions.is_some()),
        ('x', client.session.transaction.open),
        ('b', client.is_blocked()),
        ('t', tracker.is_some()),
        ('R', tracker.is_some_and(|tracker| tracker.is_redirect_broken)),
        ('B', tracker.is_some_and(|tracker| tracker.mode == Mode::Broadcast)),
        ('d', !cx.watches.holds(&client.watchlist, cx.db.now())),
        ('c', client.phase == Phase::Closing),
        ('U', client.peer.is_unix()),
        ('r', client.session.route.reads_replicas),
        ('e', client.session.no_evict),
        ('T', client.session.no_touch),
    ];
    let flags: String = letters.iter().filter(|(_, holds)| *holds).map(|(letter, _)| letter).collect();
    if flags.is_empty() { "N".into() } else { flags }
}

/// A client's line in CLIENT LIST.
pub fn description(cx: &Context, handle: Handle) -> String {
    let seconds_since = |then: u64| (cx.clock.last() - then) / 1_000_000_000;
    let client = &cx.clients[handle];
    let Client { id, peer, session, library_name, library_version, unread, .. } = client;
    let [sub, psub, ssub] =
        Space::ALL.map(|space| client.subscriptions.as_ref().map_or(0, |own| own.count(space)));
    let queue = &session.transaction.queue;
    let (multi, queued) = (if session.transaction.open { queue.len() as i64 } else { -1 }, queue.size());
    let output = client.unsent + client.outbox.len();
    format!(
        "id={id} addr={} laddr={} fd={} name={} age={} idle={} flags={} db={} sub={sub} psub={psub} ssub={ssub} \
         multi={multi} watch={} qbuf={unread} qbuf-free=0 argv-mem=0 multi-mem={queued} rbs=0 rbp=0 obl=0 oll=0 \
         omem={output} tot-mem={} events={} cmd={} user={} redir={} resp={} lib-name={library_name} \
         lib-ver={library_version}",
        peer.remote,
        peer.local,
        peer.descriptor,
        session.name,
        seconds_since(client.connected_at),
        seconds_since(client.active_at),
        flags(cx, handle),
        session.db,
        client.watchlist.len(),
        size_of::<Client>() + unread + queued + output,
        if output > 0 { "rw" } else { "r" },
        client.last_command.unwrap_or("NULL"),
        String::from_utf8_lossy(client.login.name()),
        client.redirect(),
        if session.protocol == Protocol::Resp3 { 3 } else { 2 },
    )
}

fn describe(cx: &mut Context, handles: &[Handle]) -> Outcome {
    let text: String = handles.iter().map(|&handle| description(cx, handle) + "\n").collect();
    Ok(cx.reply.verbatim(b"txt", text))
}

pub fn info(cx: &mut Context, _: Args) -> Outcome {
    describe(cx, &[cx.caller])
}

pub fn list(cx: &mut Context, args: Args) -> Outcome {
    let handles = match args.rest(2) {
        [] => matching(cx, &[]),
        [word, name] if word.eq_ignore_ascii_case(b"TYPE") => matching(cx, &[of_type(name)?]),
        [word, ids @ ..] if word.eq_ignore_ascii_case(b"ID") && !ids.is_empty() => {
            let ids: Option<Vec<i64>> = ids.iter().map(|id| parse_int(id)).collect();
            let handles: foldhash::HashMap<_, _> =
                cx.connections().map(|(handle, client)| (client.id as i64, handle)).collect();
            ids.ok_or(Error::Fixed("ERR Invalid client ID"))?
                .iter()
                .filter_map(|id| handles.get(id).copied())
                .collect()
        }
        _ => return Err(Error::Syntax),
    };
    describe(cx, &handles)
}

pub fn kill(cx: &mut Context, args: Args) -> Outcome {
    if let [address] = args.rest(2) {
        let found = matching(cx, &[Box::new(|client| client.peer.remote.as_bytes() == *address)]);
        cx.end_connection(*found.first().ok_or(Error::Fixed("ERR No such client"))?);
        return Ok(cx.reply.ok());
    }
    let (mut filters, mut skips_caller, mut options, now) =
        (Vec::<Filter>::new(), true, args.options(2), cx.clock.last());
    while let Some(keyword) = options.keyword() {
        let value = options.value()?;
        match &*keyword {
            b"ID" => {
                let id = parse_int(value)
                    .filter(|&id| id > 0)
                    .ok_or(Error::Fixed("ERR client-id should be greater than 0"))?;
                filters.push(Box::new(move |client| client.id == id as u64));
            }
            b"MAXAGE" => match parse_int(value) {
                None => return Err(Error::Fixed("ERR maxage is not an integer or out of range")),
                Some(..=0) => return Err(Error::Fixed("ERR maxage should be greater than 0")),
                Some(age) => filters
                    .push(Box::new(move |client| (now - client.connected_at) / 1_000_000_000 >= age as u64)),
            },
            b"TYPE" => filters.push(of_type(value)?),
            b"ADDR" => filters.push(Box::new(move |client| client.peer.remote.as_bytes() == value)),
            b"LADDR" => filters.push(Box::new(move |client| client.peer.local.as_bytes() == value)),
            b"USER" if cx.acl.users.contains_key(value) => {
                filters.push(Box::new(move |client| client.login.name() == value))
            }
            b"USER" => return Err(Error::quoting("ERR No such user '", value, "'")),
            b"SKIPME" if value.eq_ignore_ascii_case(b"YES") => skips_caller = true,
            b"SKIPME" if value.eq_ignore_ascii_case(b"NO") => skips_caller = false,
            _ => return Err(Error::Syntax),
        }
    }
    let mut doomed = matching(cx, &filters);
    doomed.retain(|&handle| !skips_caller || handle != cx.caller);
    doomed.iter().for_each(|&handle| cx.end_connection(handle));
    Ok(cx.reply.count(doomed.len()))
}

pub fn unblock(cx: &mut Context, args: Args) -> Outcome {
    let as_error = match args.rest(3) {
        [] => false,
        [reason] if reason.eq_ignore_ascii_case(b"TIMEOUT") => false,
        [reason] if reason.eq_ignore_ascii_case(b"ERROR") => true,
        [_] => return Err(Error::Fixed("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
        _ => {
            return Err(Error::quoting(
                "ERR unknown subcommand or wrong number of arguments for '",
                args[1],
                "'. Try CLIENT HELP.",
            ));
        }
    };
    let Some(Phase::Waiting(ticket)) = by_id(cx, args.int(2)?).map(|it| cx.clients[it.handle].phase) else {
        return Ok(cx.reply.int(0));
    };
    if as_error {
        cx.fail_waiter(ticket, &Error::Fixed("UNBLOCKED client unblocked via CLIENT UNBLOCK"));
    } else {
        cx.time_out(ticket);
    }
    Ok(cx.reply.int(1))
}

pub fn pause(cx: &mut Context, args: Args) -> Outcome {
    let pauses_all = match args.rest(3) {
        [] => true,
        [mode] if mode.eq_ignore_ascii_case(b"ALL") => true,
        [mode] if mode.eq_ignore_ascii_case(b"WRITE") => false,
        [_] => return Err(Error::Fixed("ERR CLIENT PAUSE mode must be WRITE or ALL")),
        _ => {
            return Err(Error::quoting(
                "ERR unknown subcommand or wrong number of arguments for '",
                args[1],
                "'. Try CLIENT HELP.",
            ));
        }
    };
    let until = cx.db.now() + timeout(cx, args[2])?;
    cx.pause.writes_until = cx.pause.writes_until.max(until);
    if pauses_all {
        cx.pause.all_until = cx.pause.all_until.max(until);
    }
    Ok(cx.reply.ok())
}

pub fn unpause(cx: &mut Context, _: Args) -> Outcome {
    cx.pause.advance(i64::MAX, &mut cx.clients);
    Ok(cx.reply.ok())
}
