//! MEMORY: what keys and the server take, as this server lays them out.

mod limit;

use std::sync::atomic::Ordering::Relaxed;

use super::info::Report;
use super::prelude::*;
use crate::keyspace::reclaim;
use crate::memory;
use crate::value::Entry;

const DEFAULT_SAMPLES: usize = 5;
/// Below this many bytes, the program itself outweighs the data, and ratios say nothing.
const WORTH_JUDGING: usize = 32 << 20;

#[rustfmt::skip]
pub fn commands() -> Vec<Command> {
    const PER_NODE: &str = "nondeterministic_output request_policy:all_shards response_policy:special";
    vec![
        Command::container("memory").since("4.0.0").about("Tells how memory is used."),
        Command::new("memory|usage @key [SAMPLES #count]", -3, usage).flags(READONLY).key(2, RO)
            .since("4.0.0").about("Gives the bytes that a key takes, judging a large value by some of its parts."),
        Command::new("memory|stats", 2, stats).tips(PER_NODE)
            .since("4.0.0").about("Breaks the memory in use down."),
        Command::new("memory|doctor", 2, doctor).tips(PER_NODE)
            .since("4.0.0").about("Points out memory that is held but not used."),
        Command::new("memory|purge", 2, purge).tips("request_policy:all_shards response_policy:all_succeeded")
            .since("4.0.0").about("Returns some unused memory to the system now."),
        Command::new("memory|malloc-stats", 2, malloc_stats).tips(PER_NODE)
            .since("4.0.0").about("Gives the allocator's totals."),
        Command::help("memory|help").since("4.0.0"),
    ]
}

pub fn info(cx: &Context, report: &mut Report) {
    let (used, resident, census) = (memory::used(), memory::resident(), &cx.scripting.census);
    report.bytes("used_memory", used);
    report.bytes("used_memory_rss", resident);
    report.bytes("used_memory_peak", cx.stats.peak_memory.max(used));
    report.bytes("used_memory_lua", census.eval_memory);
    report.field("used_memory_vm_eval", census.eval_memory);
    report.field("used_memory_vm_functions", census.functions_memory);
    report.bytes("used_memory_vm_total", census.eval_memory + census.functions_memory);
    report.field("number_of_cached_scripts", census.cached_scripts);
    report.field("number_of_functions", census.functions);
    report.field("number_of_libraries", census.libraries);
    report.bytes("maxmemory", cx.config.eviction.maxmemory);
    report.field("maxmemory_policy", cx.config.eviction.policy.name());
    report.field("mem_fragmentation_ratio", format_args!("{:.2}", resident as f64 / used.max(1) as f64));
    report.field("mem_fragmentation_bytes", resident as i64 - used as i64);
    report.field("mem_not_counted_for_evict", cx.uncounted_memory());
    let (held, backlog_size) = (cx.replication.history.held(), cx.config.replication.backlog_size);
    let (backlog, for_replicas) = (held.min(backlog_size), cx.replication.buffered(backlog_size));
    report.field("mem_replication_backlog", backlog);
    report.field("mem_total_replication_buffers", backlog + for_replicas);
    report.field("mem_clients_slaves", for_replicas);
    report.field("mem_aof_buffer", cx.log_buffers());
    report.field("mem_allocator", "slab+mimalloc");
    report.field("active_defrag_running", u8::from(cx.db.compactor.is_running()));
    report.field("lazyfree_pending_objects", reclaim::pending());
    report.field("lazyfreed_objects", reclaim::FREED.load(Relaxed));
}

/// The fields about eviction in the section Stats.
pub fn eviction_info(cx: &Context, report: &mut Report) {
    let (counters, current) = (&cx.db.counters, cx.excess_time());
    report.field("evicted_keys", counters.evicted);
    report.field("total_eviction_exceeded_time", (counters.excess_time + current) / 1_000_000);
    report.field("current_eviction_exceeded_time", current / 1_000_000);
    report.field("compacted_bytes", counters.compacted_bytes);
}

fn usage(cx: &mut Context, args: Args) -> Outcome {
    let (mut options, mut samples) = (args.options(3), DEFAULT_SAMPLES);
    while let Some(keyword) = options.keyword() {
        if *keyword != *b"SAMPLES" {
            return Err(Error::Syntax);
        }
        samples = match options.int()? {
            0 => usize::MAX,
            count => count.try_into().map_err(|_| Error::Syntax)?,
        };
    }
    Ok(match cx.db.current().live(args[2], cx.db.horizon()) {
        // The key also has a slot in its table.
        Some(entry) => cx.reply.count(entry.footprint(samples) + size_of::<Entry>()),
        None => cx.reply.null(),
    })
}

struct Totals {
    used: usize,
    peak: usize,
    resident: usize,
}

impl Totals {
    fn read(cx: &Context) -> Self {
        let used = memory::used();
        Self { used, peak: cx.stats.peak_memory.max(used), resident: memory::resident() }
    }

    fn findings(&self) -> Vec<String> {
        let Self { used, peak, resident } = *self;
        let (mut findings, megabytes) = (Vec::new(), |bytes: usize| bytes >> 20);
        if peak > WORTH_JUDGING && peak / 3 > used / 2 {
            findings.push(format!(
                "{} MB are in use, but the peak was {} MB. Leave room for that to happen again.\n",
                megabytes(used),
                megabytes(peak)
            ));
        }
        if resident > used + WORTH_JUDGING.max(used / 2) {
            findings.push(format!(
                "The process holds {} MB for {} MB in use. Compaction returns the difference within \
                 seconds, except from the pages of scripts, long lists and streams.\n",
                megabytes(resident),
                megabytes(used)
            ));
        }
        findings
    }
}

fn stats(cx: &mut Context, _: Args) -> Outcome {
    let Totals { used, peak, resident } = Totals::read(cx);
    let databases = cx.db.databases().iter().enumerate().filter(|(_, database)| database.len() > 0);
    let tables: Vec<_> = databases.map(|(index, database)| (index, database.table().footprint())).collect();
    let keys: usize = cx.db.databases().iter().map(|database| database.len()).sum();
    let lua = cx.scripting.census.eval_memory + cx.scripting.census.functions_memory;
    let overhead = lua + tables.iter().map(|(_, bytes)| bytes).sum::<usize>();
    let dataset = used.saturating_sub(overhead);
    let ratio = |part: usize, whole: usize| part as f64 / whole.max(1) as f64;

    let counts = [
        ("peak.allocated", peak),
        ("total.allocated", used),
        ("script.VMs", lua),
        ("overhead.total", overhead),
        ("keys.count", keys),
        ("keys.bytes-per-key", used.checked_div(keys).unwrap_or(0)),
        ("dataset.bytes", dataset),
        ("allocator.allocated", used),
        ("allocator.resident", resident),
        ("fragmentation.bytes", resident.saturating_sub(used)),
    ];
    let ratios = [
        ("dataset.percentage", 100.0 * ratio(dataset, used)),
        ("peak.percentage", 100.0 * ratio(used, peak)),
        ("fragmentation", ratio(resident, used)),
    ];
    let reply = &mut cx.reply;
    reply.map(counts.len() + ratios.len() + tables.len());
    for (name, count) in counts {
        reply.bulk(name);
        reply.count(count);
    }
    for (name, ratio) in ratios {
        reply.bulk(name);
        reply.double(ratio);
    }
    for (index, bytes) in tables {
        reply.bulk(format!("db.{index}"));
        reply.map(2);
        reply.bulk("overhead.hashtable.main");
        reply.count(bytes);
        // Deadlines are stored in their entries, and have no table.
        reply.bulk("overhead.hashtable.expires");
        reply.count(0);
    }
    Ok(Replied)
}

fn doctor(cx: &mut Context, _: Args) -> Outcome {
    let findings = Totals::read(cx).findings();
    let report =
        if findings.is_empty() { "No memory problems were found.\n".into() } else { findings.concat() };
    Ok(cx.reply.verbatim(b"txt", report))
}

fn purge(cx: &mut Context, _: Args) -> Outcome {
    while memory::collect() {}
    memory::purge_soon();
    while memory::return_some() {}
    Ok(cx.reply.ok())
}

fn malloc_stats(cx: &mut Context, _: Args) -> Outcome {
    let Totals { used, peak, resident } = Totals::read(cx);
    Ok(cx.reply.verbatim(b"txt", format!("Allocated: {used}\nPeak: {peak}\nResident: {resident}\n")))
}

#[cfg(test)]
mod tests {
    use super::Totals;
    use crate::engine::testing::TestEngine;

    #[test]
    fn usage_follows_the_size_of_a_value() {
        let mut db = TestEngine::new();
        db.call(&["EVAL", "for n = 1, 1000 do redis.call('HSET', 'h', n, ('x'):rep(100)) end", "0"])
            .is_null();
        for command in ["MEMORY USAGE h", "MEMORY USAGE h SAMPLES 0"] {
            let bytes: usize = db.run(command).text().parse().unwrap();
            assert!((110_000..150_000).contains(&bytes), "{bytes}");
        }
        db.run("MEMORY USAGE none").is_null();
        db.run("MEMORY USAGE h SAMPLES -1").is_error("ERR syntax error");
        assert!(db.run("MEMORY STATS").text().contains("keys.count 1 "));
    }

    #[test]
    fn the_doctor_speaks_only_of_large_gaps() {
        let findings = |used: usize, peak: usize, resident: usize| {
            Totals { used: used << 20, peak: peak << 20, resident: resident << 20 }.findings().len()
        };
        assert_eq!([findings(1, 9, 12), findings(500, 600, 550), findings(100, 600, 110)], [0, 0, 1]);
        assert_eq!(findings(100, 600, 400), 2);
    }
}
