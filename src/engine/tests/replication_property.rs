//! A replica against its primary, for every command in the table.

use super::durability_property::{contents, write_something};
use super::generator::{Generator, write_commands};
use crate::command::{self, Flags};
use crate::engine::Resync;
use crate::engine::testing::{Answer, TestEngine};
use crate::keyspace::Keyspace;
use crate::replication::Position;
use crate::replication::incoming::Incoming;

struct Pair {
    primary: TestEngine,
    replica: TestEngine,
}

impl Pair {
    /// A full sync, with `meanwhile` run on the primary once its snapshot has begun.
    fn sync(mut primary: TestEngine, meanwhile: impl FnOnce(&mut TestEngine)) -> Self {
        primary.run("CONFIG SET repl-diskless-sync-delay 0 repl-timeout 1000000 save ''").is("OK");
        primary.feed("replica", b"REPLCONF capa eof\r\nPSYNC ? -1\r\n").is("OK");
        primary.begin_disk_work();
        meanwhile(&mut primary);
        primary.finish_disk_work();
        let sent = primary.receive("replica").0;
        let mut parts = sent.trim_ascii_start().splitn(3, |&byte| byte == b'\n');
        let answer: Vec<_> = str::from_utf8(parts.next().unwrap()).unwrap().split_whitespace().collect();

        let mut replica = TestEngine::new();
        replica.advance_ms(primary.elapsed_ms());
        replica.feed("main", b"CONFIG SET repl-timeout 1000000\r\nREPLICAOF primary.test 1\r\n").is("OK OK");
        let mut incoming = Incoming::new(replica.with(|cx| Box::new(Keyspace::like(&cx.db))), u64::MAX);
        let (dataset, _) = incoming.feed(parts.nth(1).unwrap().to_vec().into()).unwrap().unwrap();
        let position = Position::parse(answer[1], answer[2], 0).unwrap();
        replica.link_up("primary", Resync::Full(position, Box::new(dataset)));
        Self { primary, replica }
    }

    fn advance_ms(&mut self, milliseconds: u64) {
        [&mut self.primary, &mut self.replica].into_iter().for_each(|db| db.advance_ms(milliseconds));
    }

    /// Passes the stream on in pieces of this size.
    #[track_caller]
    fn relay(&mut self, piece: usize) {
        for bytes in self.primary.run_as("replica", "REPLCONF ACK 0").0.chunks(piece) {
            self.replica.feed("primary", bytes);
        }
        let report = self.replica.run("INFO replication").text();
        assert!(report.contains("master_link_status:up"), "{report}");
    }

    #[track_caller]
    fn assert_equal(&mut self, round: usize) {
        self.relay(usize::MAX);
        let (found, expected) = (contents(&mut self.replica), contents(&mut self.primary));
        let difference = found.iter().zip(&expected).find(|(found, expected)| found != expected);
        assert!(found == expected, "round {round}: {:.2000}", format!("{difference:?}"));
    }
}

#[test]
fn a_replica_that_applies_the_stream_late_ends_with_the_primarys_data() {
    fastrand::seed(8);
    let (mut generator, commands) = (Generator::new(8), write_commands());
    for round in 0..12 {
        let mut primary = TestEngine::new();
        generator.fill(&mut primary);
        let mut pair =
            Pair::sync(primary, |db| (0..20).for_each(|_| write_something(db, &mut generator, false)));
        for step in 0..120 {
            write_something(&mut pair.primary, &mut generator, step == 90);
            // A command that fails must send nothing that fails again.
            let command = generator.random.choice(&commands).unwrap();
            let mut words = generator.command(command);
            generator.spoil(command, &mut words);
            if !command.is(Flags::BLOCKING) && !["setrange", "setbit", "bitfield"].contains(&command.name) {
                pair.primary.call(&words);
            }
            pair.advance_ms(generator.random.u64(..400));
            match step % 40 {
                10 => pair.primary.tick(),
                20 => pair.relay(generator.random.usize(1..3000)),
                39 => pair.assert_equal(round),
                _ => pair.replica.tick(),
            }
        }
    }
}

#[test]
fn reads_on_a_replica_neither_show_nor_remove_what_has_expired() {
    fastrand::seed(9);
    let mut generator = Generator::new(9);
    // These count what has expired, as in Redis, or describe how it is stored.
    let counts_expired = ["dbsize", "hlen", "dump", "memory|usage", "object|encoding", "object|idletime"];
    let reads: Vec<_> = command::all().iter().filter(|command| command.is(Flags::READONLY)).collect();
    for round in 0..3 {
        let mut primary = TestEngine::new();
        generator.fill(&mut primary);
        primary.run("HSETEX hash:missing PX 1 FIELDS 1 e1 expired").is("1");
        primary.run("HSET hash:missing e0 live").is("1");
        let mut pair = Pair::sync(primary, |_| ());
        pair.advance_ms([2, 10_000, 60_000][round]);
        let stored =
            |db: &mut TestEngine| (db.run("DBSIZE").text(), db.with(|cx| cx.db.counters.expired_fields));
        let (before, mut clean) = (stored(&mut pair.replica), pair.primary);
        (0..100).for_each(|_| clean.tick());
        assert!(stored(&mut clean).0 != before.0 && stored(&mut clean).1 > 0);

        for command in reads.iter().cycle().take(40 * reads.len()) {
            let words = generator.command(command);
            let [found, expected] = [&mut pair.replica, &mut clean].map(|db| match db.call(&words) {
                Answer(nothing) if nothing.is_empty() => (db.set_aside("main"), Vec::new()).1,
                answer => answer.strings(),
            });
            // Among unequal scores, such a range is not defined.
            let is_lexical = command.name.contains("lex") || words.contains(&b"BYLEX".into());
            let is_drawn = command.name.contains("rand") || command.name.ends_with("scan");
            if is_drawn {
                let fields =
                    clean.call(&[b"HKEYS".as_slice(), words.get(1).map_or(b"", |key| key)]).strings();
                let is_hidden = |it: &String| {
                    it.contains("expired")
                        || command.name.starts_with('h') && it.starts_with('e') && !fields.contains(it)
                };
                assert!(!found.iter().any(is_hidden), "{}: {found:?}", command.name);
            } else if !counts_expired.contains(&command.name) && !is_lexical {
                let [found, expected] = [found, expected].map(|mut strings| (strings.sort(), strings).1);
                let shown = words.join(&b' ').escape_ascii().to_string();
                assert!(found == expected, "{shown:.200}: {:.300}", format!("{found:?}\n{expected:?}"));
            }
            assert_eq!(stored(&mut pair.replica), before, "{}", command.name);
        }
    }
}

#[test]
fn a_write_that_fails_halfway_reaches_the_replica_as_what_it_did() {
    let mut pair = Pair::sync(TestEngine::new(), |_| ());
    pair.primary.run("PFADD whole a b c d e f g h i j k l").is("1");
    for command in ["PFADD cut a b c d e f g h i j k l", "PFMERGE cut whole"] {
        // Its runs cover only half of the registers.
        pair.primary
            .run(r#"SET cut "HYLL\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x80\x5f\xff""#)
            .is("OK");
        assert!(pair.primary.run(command).text().starts_with("-INVALIDOBJ"));
        pair.assert_equal(0);
    }
}

#[test]
fn a_lexical_range_over_unequal_scores_is_the_same_one_on_the_replica() {
    let (mut primary, mut generator) = (TestEngine::new(), Generator::new(10));
    generator.fill(&mut primary);
    let mut pair = Pair::sync(primary, |_| ());
    for start in 1..9 {
        pair.primary.run(&format!("ZRANGESTORE part{start} zset:large [e{start} + BYLEX"));
        pair.primary.run(&format!("ZREMRANGEBYLEX zset:large [e{start} (e{start}4"));
    }
    pair.assert_equal(0);
}
