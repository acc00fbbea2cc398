//! What a replica sends its primary: REPLCONF, and PSYNC or SYNC.

use crate::client::{Replies, Role};
use crate::command::prelude::*;
use crate::number::parse_int;
use crate::replication::{Contents, Offer, Replica, Stage};

pub fn replconf(cx: &mut Context, args: Args) -> Outcome {
    let (pairs, []) = args.rest(1).as_chunks() else { return Err(Error::Syntax) };
    for (index, [name, value]) in (1..).step_by(2).zip(pairs) {
        match &*args.keyword(index) {
            b"ACK" => return Ok(note_offsets(cx, args.rest(index + 1))),
            b"GETACK" => return Ok(cx.acknowledge()),
            option => describe(cx.replication.offers.entry(cx.caller).or_default(), option, name, value)?,
        }
    }
    Ok(cx.reply.ok())
}

fn describe(offer: &mut Offer, option: &[u8], name: &[u8], value: &[u8]) -> Result<(), Error> {
    let is = |word: &str| value.eq_ignore_ascii_case(word.as_bytes());
    let number = || parse_int(value).ok_or(Error::NotInteger);
    match option {
        b"LISTENING-PORT" => offer.port = number()?.try_into().map_err(|_| Error::NotInteger)?,
        b"IP-ADDRESS" if value.len() > 255 => {
            return Err(Error::new(format_args!(
                "REPLCONF ip-address provided by replica instance is too long: {} bytes",
                value.len()
            )));
        }
        // It goes into INFO, whose fields it must not break.
        b"IP-ADDRESS" => offer.host = Some(value.escape_ascii().to_string().replace([',', '='], "_")),
        b"CAPA" => {
            offer.takes_stream |= is("eof");
            offer.follows_new_ids |= is("psync2");
        }
        b"VERSION" => {
            offer.is_valkey = value.split(|&byte| byte == b'.').next().and_then(parse_int) >= Some(9)
        }
        b"RDB-ONLY" => offer.wants_snapshot_only = number()? != 0,
        b"RDB-FILTER-ONLY" if is("functions") => offer.contents = Contents::Functions,
        b"RDB-FILTER-ONLY" if is("") => offer.contents = Contents::Nothing,
        b"RDB-FILTER-ONLY" => {
            return Err(Error::quoting("ERR Unsupported rdb-filter-only option: ", value, ""));
        }
        _ => return Err(Error::quoting("ERR Unrecognized REPLCONF option: ", name, "")),
    }
    Ok(())
}

/// `offset [FACK offset]`, which has no reply.
fn note_offsets(cx: &mut Context, words: &[&[u8]]) -> Replied {
    let offset = |index: usize| u64::try_from(parse_int(words.get(index)?)?).ok();
    if let Some(replica) = cx.replication.replica(cx.caller) {
        replica.applied = replica.applied.max(offset(0).unwrap_or(0));
        (replica.synced, replica.has_acknowledged) = (replica.synced.max(offset(2)), true);
        if let Stage::Loading = replica.stage {
            replica.stage = Stage::Online;
        }
        cx.replication.has_news = true;
        cx.persistence.ring();
    }
    Replied
}

pub fn psync(cx: &mut Context, args: Args) -> Outcome {
    if cx.client().role != Role::Normal {
        return Ok(Replied);
    }
    if args.get(3).is_some_and(|word| word.eq_ignore_ascii_case(b"FAILOVER")) {
        if !cx.replication.is_replica() {
            return Err(Error::Fixed("ERR PSYNC FAILOVER can't be sent to a master."));
        }
        if !args[1].eq_ignore_ascii_case(cx.replication.history.id.as_bytes()) {
            return Err(Error::Fixed("ERR PSYNC FAILOVER replid must match my replid."));
        }
        cx.promote();
    }
    if cx.replication.failover.is_some() {
        return Err(Error::Fixed("NOMASTERLINK Can't SYNC while failing over"));
    }
    if cx.replication.is_stale() {
        return Err(Error::Fixed("NOMASTERLINK Can't SYNC while not connected with my master"));
    }
    let mut offer = cx.replication.offers.get(&cx.caller).cloned().unwrap_or_default();
    offer.is_legacy = args.len() == 1;
    offer.takes_stream &= cx.config.replication.diskless_sync;
    // A replica asks for the first byte that it lacks, counted from 1.
    let asked = if offer.is_legacy { None } else { args.int(2)?.checked_sub(1) };
    let (state, client) = (&mut cx.replication, &mut cx.clients[cx.caller]);
    let resumed = asked.and_then(|at| at.try_into().ok()).filter(|&at| state.history.can_resume(args[1], at));
    let resumed = resumed.filter(|_| !offer.wants_snapshot_only);
    match resumed {
        Some(_) if offer.follows_new_ids => {
            client.deliver(format!("+CONTINUE {}\r\n", state.history.id).as_bytes())
        }
        Some(_) => client.deliver(b"+CONTINUE\r\n"),
        None => state.counters.refused_partial_syncs += u64::from(!offer.is_legacy && args[1] != b"?"),
    }
    *if resumed.is_some() { &mut state.counters.partial_syncs } else { &mut state.counters.full_syncs } += 1;
    attach(cx, offer, resumed);
    Ok(Replied)
}

fn attach(cx: &mut Context, offer: Offer, resumed: Option<u64>) {
    cx.stop_listening(cx.caller);
    let client = cx.client();
    (client.role, client.session.replies) = (Role::Replica, Replies::Off);
    let host = offer.host.clone().unwrap_or_else(|| client.peer.host().to_owned());
    let how = if resumed.is_some() { "resumes" } else { "needs a full sync" };
    tracing::info!("The replica {host}:{} {how}", offer.port);
    cx.replication.offers.remove(&cx.caller);
    cx.replication.replicas.push(Replica {
        client: cx.caller,
        address: (host, offer.port),
        offer,
        stage: if resumed.is_some() { Stage::Online } else { Stage::Waiting },
        sent: resumed.unwrap_or(0),
        applied: 0,
        synced: None,
        has_acknowledged: false,
        unsent: 0,
        heard_at: cx.clock.last(),
    });
    cx.persistence.ring();
}
