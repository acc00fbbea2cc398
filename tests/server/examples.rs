//! Each file in examples/, run by concurrent clients against its invariant.

use crate::support::{Server, eventually};

macro_rules! example {
    ($name:literal) => {
        include_str!(concat!("../../examples/", $name, ".lua"))
    };
}

#[test]
fn an_order_that_every_client_repeats_is_placed_once() {
    let server = Server::start(&[]);
    server.connect().run::<()>("SET stock 31");
    let placed = server.in_parallel(10, |_, client| {
        let mut place =
            |id| client.script::<String>(example!("order"), "stock orders", &format!("order-{id} 2"));
        (0..20).filter(|id| place(*id) == "placed").count()
    });
    let mut client = server.connect();
    assert_eq!(
        (placed.iter().sum::<usize>(), client.run("HLEN orders"), client.run("GET stock")),
        (15, 15, 1)
    );
}

#[test]
fn a_lock_has_one_holder_and_rising_tokens() {
    let server = Server::start(&[]);
    server.in_parallel(8, |number, client| {
        let lease = format!("owner-{number} 600000");
        for _ in 0..10 {
            let mut attempts = std::iter::repeat_with(|| {
                client.script::<i64>(example!("lock_acquire"), "lock fence", &lease)
            });
            let token = attempts.find(|&token| token > 0).unwrap();
            assert_eq!(client.run::<Option<i64>>(&format!("GETSET last {token}")).unwrap_or(0), token - 1);
            assert_eq!(client.script::<i64>(example!("lock_renew"), "lock", "stranger 1"), 0);
            assert_eq!(client.script::<i64>(example!("lock_release"), "lock", "stranger"), 0);
            assert_eq!(client.script::<i64>(example!("lock_renew"), "lock", &lease), 1);
            assert_eq!(client.script::<i64>(example!("lock_release"), "lock", &lease), 1);
        }
    });
    assert_eq!(server.connect().run::<i64>("GET last"), 80);
}

#[test]
fn compare_and_set_loses_no_update() {
    let server = Server::start(&[]);
    server.connect().run::<()>("SET n 0");
    server.in_parallel(8, |_, client| {
        let mut done = 0;
        while done < 20 {
            let seen: i64 = client.run("GET n");
            done += client.script::<i64>(example!("compare_and_set"), "n", &format!("{seen} {}", seen + 1));
        }
    });
    assert_eq!(server.connect().run::<i64>("GET n"), 160);
}

#[test]
fn each_limiter_admits_its_limit_and_then_recovers() {
    let server = Server::start(&[]);
    let limiters = [
        (example!("fixed_window"), "50 3600000", "1 20"),
        (example!("sliding_window"), "50 3600000", "1 20"),
        (example!("token_bucket"), "50 0.0001", "1 50"),
    ];
    for (source, slow, quick) in limiters {
        server.connect().run::<()>("FLUSHALL");
        let admitted = server.in_parallel(10, |number, client| {
            (0..20)
                .map(|request| client.script::<i64>(source, "slow", &format!("{slow} {number}-{request}")))
                .sum::<i64>()
        });
        assert_eq!(admitted.iter().sum::<i64>(), 50);
        let mut client = server.connect();
        for request in 0..3 {
            eventually(|| client.script(source, "quick", &format!("{quick} {request}")));
        }
    }
}

#[test]
fn a_delayed_queue_gives_each_due_job_to_one_worker() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.call::<()>(&["FUNCTION", "LOAD", example!("delayed_queue")]);
    for job in 0..120 {
        client.run::<()>(&format!("FCALL queue_add 1 jobs {job} {}", if job < 100 { 10 } else { 3_600_000 }));
    }
    eventually(|| client.run::<i64>("FCALL_RO queue_due 1 jobs") == 100);
    let taken = server.in_parallel(8, |_, client| {
        std::iter::from_fn(|| client.run::<Option<i64>>("FCALL queue_take 1 jobs")).collect::<Vec<_>>()
    });
    let mut taken = taken.concat();
    taken.sort_unstable();
    assert!(taken.into_iter().eq(0..100));
}
