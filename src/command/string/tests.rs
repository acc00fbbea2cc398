use crate::engine::testing::TestEngine;

#[test]
fn set_stores_only_when_its_condition_holds() {
    let mut db = TestEngine::new();
    db.run("SET k a XX").is_null();
    db.run("SET k a IFEQ a").is_null();
    db.run("SET k a IFNE a").is("OK");
    db.run("SET k b NX GET").is("a");
    db.run("SET k b IFEQ a GET").is("a");
    let digest = db.run("DIGEST k").text();
    db.run(&format!("SET k c IFDNE {digest}")).is_null();
    db.run(&format!("SET k c IFDEQ {digest}")).is("OK");
    db.run("SET k d NX XX").is_error("ERR syntax error");
    db.run("DELEX k IFEQ b").is("0");
    db.run("DELEX k IFEQ c").is("1");
}

#[test]
fn only_a_replacement_drops_the_deadline() {
    let mut db = TestEngine::new();
    db.run("SET k 1 EX 10").is("OK");
    db.run("INCR k").is("2");
    db.run("APPEND k 0").is("2");
    db.run("SET k 5 KEEPTTL").is("OK");
    db.run("TTL k").is("10");
    db.run("GETEX k PX 3000").is("5");
    db.run("TTL k").is("3");
    db.run("GETSET k 6").is("5");
    db.run("TTL k").is("-1");
    db.run("SET k 1 EX 0").is_error("ERR invalid expire time in 'set' command");
    db.run("SET k 1 PXAT 1").is("OK");
    db.run("DBSIZE").is("0");
}

#[test]
fn a_string_grows_past_its_packed_form_and_stops_at_the_limit() {
    let mut db = TestEngine::new();
    db.run("SETRANGE k 3 ''").is("0");
    db.run("EXISTS k").is("0");
    db.run("SETRANGE k 2 ab").is("4");
    db.run("SETRANGE k 9000 yz").is("9002");
    db.run("APPEND k !").is("9003");
    db.run("GETRANGE k 1 3").is("\0ab");
    db.run("GETRANGE k -4 99999").is("\0yz!");
    db.run("SETRANGE k 536870912 x").is_error("ERR string exceeds maximum allowed size (proto-max-bulk-len)");
}

#[test]
fn counters_refuse_text_and_overflow() {
    let mut db = TestEngine::new();
    db.run("MSET empty '' top 9223372036854775807").is("OK");
    db.run("INCR empty").is_error("ERR value is not an integer or out of range");
    db.run("INCR top").is_error("ERR increment or decrement would overflow");
    db.run("DECRBY top -9223372036854775808").is_error("ERR decrement would overflow");
    db.run("INCRBYFLOAT f x").is_error("ERR value is not a valid float");
    db.run("MSETNX f 1 top 1").is("0");
    db.run("INCRBYFLOAT f 0.1").is("0.1");
    db.run("INCRBYFLOAT f 0.2").is("0.3");
}
