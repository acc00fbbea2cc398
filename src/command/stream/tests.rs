use crate::engine::testing::{START_MS, TestEngine};

/// DUMP in Redis 8.8, of five entries of which the consumer `c` in the group `g` has read three.
const FROM_REDIS: &str = "1b011000000000000000010000000000000001c34040404911490000002000050100010101816102000102200a\
    400c000420090001200900022009400540130581620203010620120003200e00042001801c0005200900ff050501010100000501016703\
    01030300000000000000010000000000000001275b4baea20100000100000000000000020000000000000001275b4baea2010000010000\
    0000000000030000000000000001275b4baea201000001010163275b4baea2010000275b4baea201000003000000000000000100000000\
    00000001000000000000000200000000000000010000000000000003000000000000000100406440640000000e007570b522554f1888";

/// The stream `s`, with the ids 1-0 to `len`-0, and the group `g` at its start.
fn with_entries(len: usize) -> TestEngine {
    let mut db = TestEngine::new();
    db.run("XGROUP CREATE s g 0 MKSTREAM").is("OK");
    (1..=len).for_each(|id| db.run(&format!("XADD s {id} n {id}")).is(&format!("{id}-0")));
    db
}

#[test]
fn ids_rise_whatever_the_clock_says() {
    let mut db = TestEngine::new();
    db.run("XADD s 0-* a 1").is("0-1");
    db.run("XADD s * a 1").is(&format!("{START_MS}-0"));
    db.run("XADD s * a 1").is(&format!("{START_MS}-1"));
    db.run("XADD s 5-* a 1")
        .is_error("ERR The ID specified in XADD is equal or smaller than the target stream top item");
    db.run("XADD s 99999999999999-18446744073709551615 a 1");
    db.run("XADD s * a 1").is("100000000000000-0");
    db.run("XADD other NOMKSTREAM * a 1").is_null();
    db.run("EXISTS other").is("0");
}

#[test]
fn entries_keep_their_own_fields_and_the_spelling_of_numbers() {
    let mut db = TestEngine::new();
    db.run("XADD s 1 a 007 b 9223372036854775807");
    db.run("XADD s 2 a -5");
    db.run("XADD s 3 a 1 b 2 c 3");
    db.run("XREVRANGE s + -").is("[[3-0 [a 1 b 2 c 3]] [2-0 [a -5]] [1-0 [a 007 b 9223372036854775807]]]");
}

#[test]
fn ranges_cross_nodes_and_skip_deleted_entries() {
    let mut db = with_entries(250);
    db.run("XDEL s 100 101 101 999").is("2");
    db.run("XRANGE s (98 102").is("[[99-0 [n 99]] [102-0 [n 102]]]");
    db.run("XREVRANGE s 102 - COUNT 2").is("[[102-0 [n 102]] [99-0 [n 99]]]");
    db.run("XREAD STREAMS s +").is("[[s [[250-0 [n 250]]]]]");
}

#[test]
fn an_approximate_trim_takes_whole_nodes_and_an_empty_stream_stays() {
    let mut db = with_entries(250);
    db.run("XTRIM s MAXLEN ~ 0 LIMIT 99").is("0");
    db.run("XTRIM s MAXLEN ~ 60").is("100");
    db.run("XTRIM s MINID 231").is("130");
    db.run("XTRIM s MAXLEN 0").is("20");
    db.run("TYPE s").is("stream");
}

#[test]
fn acked_spares_what_a_group_awaits_and_delref_clears_its_references() {
    let mut db = with_entries(4);
    db.run("XREADGROUP GROUP g ann COUNT 3 STREAMS s >");
    db.run("XACK s g 2").is("1");
    db.run("XTRIM s MAXLEN 0 ACKED").is("1");
    db.run("XDELEX s ACKED IDS 3 1 2 4").is("[2 -1 2]");
    db.run("XACKDEL s g ACKED IDS 2 1 4").is("[1 -1]");
    db.run("XDELEX s DELREF IDS 1 3").is("[1]");
    db.run("XPENDING s g").is("[0 nil nil nil]");
}

#[test]
fn idle_entries_can_be_claimed_and_deleted_ones_are_dropped() {
    let mut db = with_entries(4);
    db.run("XREADGROUP GROUP g ann COUNT 3 STREAMS s >");
    db.run("XDEL s 2").is("1");
    db.run("XCLAIM s g bob 50 1").is("[]");
    db.advance_ms(50);
    db.run("XAUTOCLAIM s g bob 50 - COUNT 2").is("[3-0 [[1-0 [n 1]]] [2-0]]");
    db.run("XREADGROUP GROUP g cy CLAIM 50 STREAMS s >").is("[[s [[3-0 [n 3] 50 1] [4-0 [n 4] 0 0]]]]");
    db.run("XPENDING s g - + 9").is("[[1-0 bob 0 2] [3-0 cy 0 2] [4-0 cy 0 1]]");
}

#[test]
fn lag_is_unknown_while_a_deleted_entry_lies_ahead() {
    let mut db = with_entries(4);
    db.run("XREADGROUP GROUP g ann COUNT 1 NOACK STREAMS s >");
    db.run("XINFO GROUPS s")
        .is("[[name g consumers 1 pending 0 last-delivered-id 1-0 entries-read 1 lag 3]]");
    db.run("XDEL s 3").is("1");
    db.run("XINFO GROUPS s")
        .is("[[name g consumers 1 pending 0 last-delivered-id 1-0 entries-read 1 lag nil]]");
}

#[test]
fn waiters_get_the_next_entry_or_hear_that_their_group_is_gone() {
    let mut db = with_entries(0);
    db.run_as("tail", "XREAD BLOCK 0 STREAMS s $").is_pending();
    db.run_as("ann", "XREADGROUP GROUP g ann BLOCK 0 STREAMS s >").is_pending();
    db.run_as("bob", "XREADGROUP GROUP g bob BLOCK 0 STREAMS s >").is_pending();
    db.run("XADD s 1 a b").is("1-0");
    db.receive("tail").is("[[s [[1-0 [a b]]]]]");
    db.receive("ann").is("[[s [[1-0 [a b]]]]]");
    db.receive("bob").is_pending();
    db.run("XGROUP DESTROY s g").is("1");
    db.receive("bob")
        .is_error("NOGROUP No such key 's' or consumer group 'g' in XREADGROUP with GROUP option");
}

#[test]
fn reading_and_acknowledging_abort_no_watch() {
    let mut db = with_entries(1);
    db.run_as("watcher", "WATCH s").is("OK");
    db.run("XREADGROUP GROUP g ann STREAMS s >");
    db.run("XACK s g 1").is("1");
    db.feed("watcher", b"MULTI\r\nEXEC\r\n").is("OK []");
}

#[test]
fn undo_restores_the_nodes_and_the_times_of_consumers() {
    let mut db = with_entries(200);
    db.run("XREADGROUP GROUP g ann COUNT 1 STREAMS s >");
    let before = db.run("XINFO STREAM s FULL").text();
    db.advance_ms(10);
    db.run("CLIENT ROLLBACK ON").is("OK");
    db.run("MULTI").is("OK");
    for line in ["XADD s MAXLEN 50 * a b", "XREADGROUP GROUP g ann CLAIM 0 STREAMS s >", "SELECT -1"] {
        db.run(line).is("QUEUED");
    }
    assert!(db.run("EXEC").text().starts_with("-EXECABORT"));
    db.run("XINFO STREAM s FULL").is(&before);
}

#[test]
fn a_payload_from_redis_is_restored_and_dumped_again() {
    let mut db = TestEngine::new();
    db.call(&[b"RESTORE", &b"s"[..], b"0", &hex::decode(FROM_REDIS).unwrap()]).is("OK");
    db.run("XRANGE s 2 3").is("[[2-1 [a 2]] [3-1 [b 3]]]");
    db.run("XINFO GROUPS s")
        .is("[[name g consumers 1 pending 3 last-delivered-id 3-1 entries-read 3 lag 2]]");
    db.run("EVAL \"return redis.call('RESTORE', 't', 0, redis.call('DUMP', 's'))\" 0").is("OK");
    assert_eq!(db.run("XINFO STREAM t FULL").text(), db.run("XINFO STREAM s FULL").text());
}

#[test]
fn a_damaged_payload_is_refused_or_safe_to_use() {
    let (mut db, mut payload, mut accepted) = (TestEngine::new(), hex::decode(FROM_REDIS).unwrap(), 0);
    let end = payload.len() - 8;
    payload[end..].fill(0);
    for (at, byte) in (0..end).flat_map(|at| [0, 1, 3, 0x7f, 0x81, 0xff].map(|byte| (at, byte))) {
        let mut damaged = payload.clone();
        damaged[at] = byte;
        if db.call(&[b"RESTORE", &b"s"[..], b"0", &damaged]).text() == "OK" {
            accepted += 1;
            for line in ["XINFO STREAM s FULL", "XREADGROUP GROUP g d CLAIM 0 STREAMS s >", "XADD s * a 1"] {
                db.run(line);
            }
            let len = db.run("XLEN s").text();
            db.run("XTRIM s MAXLEN 0 DELREF").is(&len);
            db.run("DEL s").is("1");
        }
    }
    assert!((1..end * 6).contains(&accepted));
}
