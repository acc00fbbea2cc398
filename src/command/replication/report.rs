//! ROLE, and replication in INFO.

use crate::command::info::Report;
use crate::command::prelude::*;
use crate::number::Digits;
use crate::replication::{Link, Upstream};

fn seconds_since(cx: &Context, then: u64) -> i64 {
    ((cx.clock.last() - then) / 1_000_000_000) as i64
}

pub fn role(cx: &mut Context, _: Args) -> Outcome {
    let (state, reply) = (&cx.replication, &mut cx.reply);
    let offset = state.history.offset() as i64;
    if let Some(upstream) = &state.upstream {
        reply.array(5);
        reply.bulk("slave");
        reply.bulk(&upstream.address.0);
        reply.int(upstream.address.1.into());
        reply.bulk(upstream.link_name());
        return Ok(reply.int(upstream.client().map_or(-1, |_| offset)));
    }
    reply.array(3);
    reply.bulk("master");
    reply.int(offset);
    let replied = reply.array(state.online().count());
    for replica in state.online() {
        let (host, port) = &replica.address;
        reply.bulks([host.as_bytes(), &Digits::int(*port), &Digits::int(replica.applied)]);
    }
    Ok(replied)
}

pub fn info(cx: &Context, report: &mut Report) {
    let (state, history) = (&cx.replication, &cx.replication.history);
    report.field("role", if state.is_replica() { "slave" } else { "master" });
    state.upstream.iter().for_each(|upstream| describe_link(cx, upstream, report));
    report.field("connected_slaves", state.replicas.len());
    if cx.config.min_replicas_to_write > 0 && cx.config.replication.min_replicas_max_lag > 0 {
        report.field("min_slaves_good_slaves", cx.good_replicas());
    }
    for (index, replica) in state.replicas.iter().enumerate() {
        let ((host, port), stage, offset) = (&replica.address, replica.stage_name(), replica.applied);
        let lag = if stage == "online" { seconds_since(cx, replica.heard_at) } else { 0 };
        report.field(
            format_args!("slave{index}"),
            format_args!("ip={host},port={port},state={stage},offset={offset},lag={lag}"),
        );
    }
    let failover = match state.failover {
        None => "no-failover",
        Some(_) if state.is_replica() => "failover-in-progress",
        Some(_) => "waiting-for-sync",
    };
    let (parent, end) = history.parent.clone().map_or(("0".repeat(40), -1), |(id, end)| (id, end as i64 + 1));
    report.field("master_failover_state", failover);
    report.field("master_replid", &history.id);
    report.field("master_replid2", parent);
    report.field("master_repl_offset", history.offset());
    report.field("second_repl_offset", end);
    report.field("repl_backlog_active", u8::from(history.is_kept()));
    report.field("repl_backlog_size", cx.config.replication.backlog_size);
    report.field("repl_backlog_first_byte_offset", if history.is_kept() { history.start() + 1 } else { 0 });
    report.field("repl_backlog_histlen", history.held());
}

fn describe_link(cx: &Context, upstream: &Upstream, report: &mut Report) {
    let (settings, offset, client) =
        (&cx.config.replication, cx.replication.history.offset(), upstream.client());
    report.field("master_host", &upstream.address.0);
    report.field("master_port", upstream.address.1);
    report.field("master_link_status", client.map_or("down", |_| "up"));
    report.field(
        "master_last_io_seconds_ago",
        client.map_or(-1, |it| seconds_since(cx, cx.clients[it].active_at)),
    );
    report.field("master_sync_in_progress", u8::from(matches!(upstream.link, Link::Syncing(..))));
    let unapplied = upstream.unfinished.len() + client.map_or(0, |client| cx.clients[client].unread);
    report.field("slave_read_repl_offset", offset + unapplied as u64);
    report.field("slave_repl_offset", offset);
    match &upstream.link {
        Link::Syncing(read, total) => {
            report.field("master_sync_total_bytes", total.unwrap_or(0));
            report.field("master_sync_read_bytes", read);
        }
        Link::Stopped(cause) => report.field("master_link_error", cause),
        _ => {}
    }
    if client.is_none() {
        report.field(
            "master_link_down_since_seconds",
            upstream.lost_at.map_or(-1, |then| seconds_since(cx, then)),
        );
    }
    // Sentinel must not promote a replica that is known to have diverged.
    report.field("slave_priority", if let Link::Stopped(_) = upstream.link { 0 } else { settings.priority });
    report.field("slave_read_only", u8::from(settings.read_only));
    report.field("replica_announced", u8::from(settings.announced));
}

pub fn stats(cx: &Context, report: &mut Report) {
    let counters = &cx.replication.counters;
    report.field("sync_full", counters.full_syncs);
    report.field("sync_partial_ok", counters.partial_syncs);
    report.field("sync_partial_err", counters.refused_partial_syncs);
    report.field("total_net_repl_input_bytes", counters.input_bytes);
    report.field("total_net_repl_output_bytes", counters.output_bytes);
}
