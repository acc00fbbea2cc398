use crate::engine::testing::{Answer, TestEngine};

const LOCK: &str = "return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', 1000) or redis.retry(ARGV[2])";

fn lock(db: &mut TestEngine, owner: &str, timeout: &str) -> Answer {
    db.call_as(owner, &["EVAL", LOCK, "1", "lock", owner, timeout])
}

#[test]
fn waiters_get_the_lock_in_order_of_arrival() {
    let mut db = TestEngine::new();
    lock(&mut db, "first", "0").is("OK");
    for owner in ["z", "gone", "a"] {
        lock(&mut db, owner, "0").is_pending();
    }
    db.disconnect("gone");
    db.run("PEXPIRE lock 900").is("1");
    db.feed("first", b"DEL lock\r\nSET lock jumped NX\r\nGET lock\r\n").is("1 nil z");
    db.receive("z").is("OK");
    db.receive("a").is_pending();
    db.run("FLUSHALL").is("OK");
    db.receive("a").is("OK");
    assert!(db.run("INFO clients").text().contains("blocked_clients:0\r\ntotal_blocking_keys:0"));
}

#[test]
fn an_expired_lock_goes_to_its_waiter_before_a_newcomer() {
    let mut db = TestEngine::new();
    lock(&mut db, "first", "0").is("OK");
    lock(&mut db, "second", "0").is_pending();
    db.advance_ms(1001);
    lock(&mut db, "third", "0").is_pending();
    db.receive("second").is("OK");
    db.advance_ms(1001);
    db.tick();
    db.receive("third").is("OK");
}

#[test]
fn the_timeout_counts_from_the_first_call_and_the_pipeline_then_goes_on() {
    let mut db = TestEngine::new();
    db.run("SET lock held").is("OK");
    lock(&mut db, "waiter", "100").is_pending();
    db.run_as("waiter", "PING").is_pending();
    db.advance_ms(60);
    db.run("SET lock still").is("OK");
    db.advance_ms(39);
    db.tick();
    db.receive("waiter").is_pending();
    db.advance_ms(2);
    db.tick();
    db.receive("waiter").is_raw("$-1\r\n+PONG\r\n");
}

#[test]
fn a_run_that_retries_leaves_no_trace_and_cannot_be_caught() {
    let mut db = TestEngine::new();
    let source = "local n = redis.call('INCR', KEYS[1]) if n < 5 then pcall(redis.retry, 0) return 'swallowed' end return n";
    db.run("WATCH n").is("OK");
    db.call_as("a", &["EVAL", source, "1", "n"]).is_pending();
    db.call_as("b", &["EVAL", source, "1", "n"]).is_pending();
    db.feed("main", b"MULTI\r\nGET n\r\nEXEC\r\n").is("OK QUEUED [nil]");
    assert!(db.run("SCRIPT STATS").text().contains("retries 2 commands 2"));
    db.run("SET n 4").is("OK");
    db.receive("a").is("5");
    db.receive("b").is("6");
}

#[test]
fn inside_multi_it_undoes_the_script_and_answers_null() {
    let mut db = TestEngine::new();
    db.feed("main", b"MULTI\r\nINCR n\r\n").is("OK QUEUED");
    db.call(&["EVAL", "redis.call('INCR', KEYS[1]) redis.retry(0)", "1", "n"]).is("QUEUED");
    db.feed("main", b"GET n\r\nEXEC\r\n").is("QUEUED [1 nil 1]");
}

#[test]
fn a_retry_that_could_not_work_is_an_error() {
    let mut db = TestEngine::new();
    db.run("CONFIG SET journal-max-memory 0").is("OK");
    let cases = [
        ("redis.retry(-1)", "1", "-ERR redis.retry() requires a timeout"),
        ("redis.retry()", "1", "-ERR redis.retry() requires a timeout"),
        ("redis.retry(0)", "0", "-ERR redis.retry() with no keys"),
        ("redis.call('SET', 'k', 1) redis.retry(0)", "1", "-ERR redis.retry() cannot undo"),
    ];
    for (source, keys, error) in cases {
        assert!(db.call(&["EVAL", source, keys, "k"]).text().starts_with(error), "{source}");
    }
    db.call(&["EVAL", "redis.call('GET', 'k') redis.retry(0)", "1", "k"]).is_pending();
}

#[test]
fn a_waiter_may_leave_while_its_own_rerun_overruns() {
    let mut db = TestEngine::with_config(Default::default(), 100);
    db.run("CONFIG SET busy-reply-threshold 5").is("OK");
    let source = "if redis.call('DEL', KEYS[1]) == 0 then redis.retry(0) end while true do end";
    db.call_as("waiter", &["EVAL", source, "1", "k"]).is_pending();
    db.run("SET k 1").is_pending();
    db.disconnect("waiter");
    db.run_as("admin", "SCRIPT KILL ROLLBACK").is("OK");
    db.resume("main").is("OK");
    db.run("GET k").is("1");
    assert!(db.run("INFO clients").text().contains("connected_clients:2\r\n"));
}
