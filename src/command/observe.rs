//! MONITOR, SLOWLOG and LATENCY: watching the commands that run.

use std::fmt::Write;

use super::acl::redacted;
use super::prelude::*;
use super::{Flags, table};
use crate::number::parse_int;
use crate::resp::Reply;
use crate::stats::{SlowEntry, Spikes};

#[rustfmt::skip]
pub fn commands() -> Vec<Command> {
    const GATHERED: &str = "nondeterministic_output request_policy:all_nodes response_policy:special";
    let open = ADMIN | LOADING | STALE;
    let latency = |usage, arity, handler| Command::new(usage, arity, handler).flags(open | NOSCRIPT).tips(GATHERED).since("2.8.13");
    vec![
        Command::new("monitor", 1, monitor).flags(open | NOSCRIPT | FINAL)
            .since("1.0.0").about("Streams every command that runs, also inside scripts."),

        Command::container("slowlog").since("2.2.12").about("Shows the commands that took longest."),
        Command::new("slowlog|get [#count]", -2, slowlog_get).flags(open).tips("request_policy:all_nodes nondeterministic_output")
            .since("2.2.12").about("Gives the latest slow commands: 10, this many, or all for -1."),
        Command::new("slowlog|len", 2, |cx, _| Ok(cx.reply.count(cx.slow.entries.len()))).flags(open)
            .tips("request_policy:all_nodes response_policy:agg_sum nondeterministic_output").since("2.2.12").about("Counts the entries."),
        Command::new("slowlog|reset", 2, slowlog_reset).flags(open | FINAL).tips("request_policy:all_nodes response_policy:all_succeeded")
            .since("2.2.12").about("Removes every entry."),
        Command::help("slowlog|help").since("6.2.0"),

        Command::container("latency").since("2.8.13").about("Shows how long commands take, and the spikes in that."),
        latency("latency|latest", 2, latest).about("Gives the latest and the highest spike of each kind of event."),
        latency("latency|history event", 3, history).about("Gives the spikes of one kind of event."),
        latency("latency|graph event", 3, graph).about("Draws the spikes of one kind of event."),
        latency("latency|doctor", 2, doctor).about("Sums up the spikes in words."),
        latency("latency|histogram [command]...", -2, histogram).since("7.0.0").about("Gives the distribution of each command's times."),
        latency("latency|reset [event]...", -2, reset).flags(open | NOSCRIPT | FINAL).tips("request_policy:all_nodes response_policy:agg_sum")
            .about("Forgets the spikes of some kinds of event, or of all."),
        Command::help("latency|help").since("2.8.13"),
    ]
}

impl Context {
    #[cold]
    pub fn feed_monitors(&mut self, command: &Command, args: Args) {
        let (client, now) = (&self.clients[self.caller], self.db.unit.now_us());
        // A blocked command was shown when it first ran.
        if command.is(Flags::ADMIN) || client.is_blocked() && !self.scripting.is_running {
            return;
        }
        let source = if self.scripting.is_running { "lua" } else { &client.peer.remote };
        let mut line = format!("+{}.{:06} [{} {source}]", now / 1_000_000, now % 1_000_000, self.db.selected);
        for word in redacted(args) {
            line += " \"";
            for &byte in word {
                match byte {
                    7 => line += "\\a",
                    8 => line += "\\b",
                    b'\'' => line += "'",
                    _ => line.extend(byte.escape_ascii().map(char::from)),
                }
            }
            line += "\"";
        }
        line += "\r\n";
        for &monitor in &self.monitors {
            self.clients[monitor].deliver(line.as_bytes());
        }
    }

    /// Takes note of a command that has passed the lower of the two thresholds.
    #[cold]
    pub(super) fn note_slow_command(&mut self, command: &Command, args: Args, microseconds: u64) {
        let (config, at) = (&self.config, self.clock.unix_us() / 1_000_000);
        if (1..=microseconds / 1000).contains(&config.latency_monitor_threshold) {
            let event = if command.is(Flags::FAST) { "fast-command" } else { "command" };
            self.slow.spikes.entry(event).or_default().record(at, microseconds / 1000);
        }
        if command.is(Flags::SKIP_SLOWLOG)
            || !(0..=microseconds as i64).contains(&config.slowlog_log_slower_than)
        {
            return;
        }
        let most_words = config.slowlog_entry_max_argc;
        let shown = if args.len() > most_words { most_words - 1 } else { args.len() };
        let clip = |word: &[u8]| match word.split_at_checked(config.slowlog_entry_max_string_len) {
            Some((kept, rest @ [_, ..])) => {
                [kept, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
            }
            _ => word.to_vec(),
        };
        let mut words: Vec<_> = redacted(Args(&args[..shown])).into_iter().map(clip).collect();
        words.extend(
            (shown < args.len()).then(|| format!("... ({} more arguments)", args.len() - shown).into_bytes()),
        );
        let client = &self.clients[self.caller];
        let (id, address, name) =
            (self.slow.next_id, client.peer.remote.clone(), client.session.name.clone());
        self.slow.next_id += 1;
        self.slow.entries.push_front(SlowEntry { id, at, microseconds, words, address, name });
        self.slow.entries.truncate(config.slowlog_max_len);
    }
}

fn monitor(cx: &mut Context, _: Args) -> Outcome {
    if cx.client().session.transaction.open {
        return Err(Error::Fixed("ERR MONITOR isn't allowed for DENY BLOCKING client"));
    }
    Ok(if cx.monitors.insert(cx.caller) { cx.reply.ok() } else { Replied })
}

fn slowlog_get(cx: &mut Context, args: Args) -> Outcome {
    let count = match args.rest(2) {
        [] => 10,
        [count] => parse_int(count)
            .filter(|&count| count >= -1)
            .ok_or(Error::Fixed("ERR count should be greater than or equal to -1"))?,
        _ => {
            return Err(Error::quoting(
                "ERR unknown subcommand or wrong number of arguments for '",
                args[1],
                "'. Try SLOWLOG HELP.",
            ));
        }
    };
    let (entries, reply) =
        (cx.slow.entries.iter().take(count.try_into().unwrap_or(usize::MAX)), &mut cx.reply);
    reply.array(entries.len());
    for entry in entries {
        reply.array(6);
        numbers(reply, &[entry.id, entry.at, entry.microseconds as i64]);
        reply.bulks(&entry.words);
        reply.bulk(&entry.address);
        reply.bulk(&entry.name);
    }
    Ok(Replied)
}

fn numbers(reply: &mut Reply, numbers: &[i64]) {
    for &number in numbers {
        reply.int(number);
    }
}

fn slowlog_reset(cx: &mut Context, _: Args) -> Outcome {
    cx.slow.entries.clear();
    Ok(cx.reply.ok())
}

fn latest(cx: &mut Context, _: Args) -> Outcome {
    cx.reply.array(cx.slow.spikes.len());
    for (event, spikes) in &cx.slow.spikes {
        let (at, milliseconds) = spikes.recent.back().copied().unwrap_or_default();
        cx.reply.array(4);
        cx.reply.bulk(event);
        numbers(&mut cx.reply, &[at, milliseconds as i64, spikes.highest as i64]);
    }
    Ok(Replied)
}

fn spikes_of<'a>(spikes: &'a std::collections::BTreeMap<&str, Spikes>, event: &[u8]) -> Option<&'a Spikes> {
    spikes.get(str::from_utf8(event).ok()?)
}

fn history(cx: &mut Context, args: Args) -> Outcome {
    let Some(spikes) = spikes_of(&cx.slow.spikes, args[2]) else { return Ok(cx.reply.array(0)) };
    cx.reply.array(spikes.recent.len());
    for &(at, milliseconds) in &spikes.recent {
        cx.reply.array(2);
        numbers(&mut cx.reply, &[at, milliseconds as i64]);
    }
    Ok(Replied)
}

fn graph(cx: &mut Context, args: Args) -> Outcome {
    let missing = || Error::quoting("ERR No samples available for event '", args[2], "'");
    let spikes = spikes_of(&cx.slow.spikes, args[2]).ok_or_else(missing)?;
    let times = || spikes.recent.iter().map(|(_, milliseconds)| *milliseconds);
    let (high, low, event) = (times().max().unwrap_or(1), times().min().unwrap_or(0), args[2].escape_ascii());
    let mut text = format!("{event} - high {high} ms, low {low} ms (all time high {} ms)\n", spikes.highest);
    for &(at, milliseconds) in &spikes.recent {
        let (age, bar) = (cx.db.now() / 1000 - at, "#".repeat((milliseconds * 50).div_ceil(high) as usize));
        let _ = writeln!(text, "{age:>6} s ago {bar} {milliseconds}");
    }
    Ok(cx.reply.verbatim(b"txt", text))
}

fn doctor(cx: &mut Context, _: Args) -> Outcome {
    let mut text = String::new();
    for (event, spikes) in &cx.slow.spikes {
        let (count, total) =
            (spikes.recent.len() as u64, spikes.recent.iter().map(|(_, time)| time).sum::<u64>());
        let _ = writeln!(
            text,
            "{event}: {count} latency spikes, {} ms on average and {} ms at worst.",
            total / count,
            spikes.highest
        );
    }
    text += match (text.is_empty(), cx.config.latency_monitor_threshold) {
        (false, _) => "SLOWLOG GET shows the commands, and SCRIPT STATS the scripts.\n",
        (true, 0) => {
            "Latency monitoring is off. Turn it on with CONFIG SET latency-monitor-threshold <milliseconds>.\n"
        }
        (true, _) => "No latency spike has been seen.\n",
    };
    Ok(cx.reply.verbatim(b"txt", text))
}

fn reset(cx: &mut Context, args: Args) -> Outcome {
    let is_named = |event: &&str, _: &mut Spikes| args.len() == 2 || args.rest(2).contains(&event.as_bytes());
    Ok(cx.reply.count(cx.slow.spikes.extract_if(.., is_named).count()))
}

fn histogram(cx: &mut Context, args: Args) -> Outcome {
    let is_named = |command: &Command| {
        let names = [command.name, command.name.split('|').next().unwrap_or_default()];
        args.len() == 2
            || args
                .rest(2)
                .iter()
                .any(|word| names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes())))
    };
    let all = table::all().iter().zip(&cx.stats.commands);
    let (chosen, reply): (Vec<_>, _) =
        (all.filter(|(command, stats)| stats.times.len() > 0 && is_named(command)).collect(), &mut cx.reply);
    reply.map(chosen.len());
    for (command, stats) in chosen {
        let steps = stats.times.cumulative();
        reply.bulk(command.name);
        reply.map(2);
        reply.bulk("calls");
        reply.int(stats.times.len() as i64);
        reply.bulk("histogram_usec");
        reply.map(steps.len());
        for (microseconds, calls) in steps {
            numbers(reply, &[microseconds as i64, calls as i64]);
        }
    }
    Ok(Replied)
}

#[cfg(test)]
mod tests {
    use crate::engine::testing::TestEngine;

    #[test]
    fn a_monitor_sees_scripts_and_their_commands_quoted_and_without_passwords() {
        let mut db = TestEngine::new();
        db.run_as("eye", "MONITOR").is("OK");
        db.run(r#"EVAL "redis.call('SET', 'k', ARGV[1])" 0 "a\r\n\xff""#).is_null();
        db.run("HELLO 2 AUTH default secret SETNAME auth");
        db.run("CONFIG GET hz");
        let lines = [
            r#"127.0.0.1:50000] "EVAL" "redis.call('SET', 'k', ARGV[1])" "0" "a\r\n\xff""#,
            r#"lua] "SET" "k" "a\r\n\xff""#,
            r#"127.0.0.1:50000] "HELLO" "2" "AUTH" "(redacted)" "(redacted)" "SETNAME" "auth""#,
        ];
        assert_eq!(db.receive("eye").strings(), lines.map(|line| format!("1800000000.000000 [0 {line}")));
    }

    #[test]
    fn slow_commands_are_logged_clipped_and_counted_as_spikes() {
        let mut db = TestEngine::with_config(Default::default(), 3000);
        db.run("CONFIG SET slowlog-log-slower-than 2000 slowlog-max-len 1 latency-monitor-threshold 2")
            .is("OK");
        db.run(&format!("SADD s {}{}", "x".repeat(130), " m".repeat(40))).is("2");
        let entry = db.run("SLOWLOG GET").strings();
        assert_eq!(entry[..4], ["1", "1800000000", "3000", "SADD"]);
        assert!(entry[5].ends_with("x... (2 more bytes)") && entry[34] == "... (12 more arguments)");
        db.run("LATENCY HISTORY fast-command").is("[[1800000000 3]]");
        db.run("LATENCY HISTOGRAM sadd").is("[sadd [calls 1 histogram_usec [4096 1]]]");
        db.run("LATENCY RESET fast-command").is("1");
    }
}
