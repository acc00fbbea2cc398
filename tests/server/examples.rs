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

#[test]
fn a_hundred_clients_each_get_the_blocking_lock_once() {
    let server = Server::start(&[]);
    server.in_parallel(100, |number, client| {
        assert_eq!(
            client.script::<String>(example!("blocking_lock"), "lock", &format!("{number} 600000 0")),
            "OK"
        );
        let turns = client.run::<Option<i64>>("GET turns").unwrap_or(0);
        client.run::<()>(&format!("SET turns {}", turns + 1));
        assert_eq!(client.script::<i64>(example!("lock_release"), "lock", &number.to_string()), 1);
    });
    assert_eq!(server.connect().run::<i64>("GET turns"), 100);
}

#[test]
fn a_blocking_lock_passes_on_when_its_lease_ends_and_a_wait_can_run_out() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let mut take = |arguments| client.script::<Option<String>>(example!("blocking_lock"), "lock", arguments);
    assert!(take("crashed 30 0").is_some() && take("next 600000 0").is_some() && take("late 1 20").is_none());
}

#[test]
fn a_semaphore_never_has_more_holders_than_permits() {
    let server = Server::start(&[]);
    server.in_parallel(20, |number, client| {
        for _ in 0..10 {
            assert!(client.script::<i64>(example!("semaphore"), "permits", &format!("{number} 3 0")) <= 3);
            assert!(client.run::<i64>("INCR inside") <= 3);
            client.run::<()>("DECR inside");
            assert_eq!(client.run::<i64>(&format!("SREM permits {number}")), 1);
        }
    });
}

#[test]
fn a_bounded_queue_delivers_everything_and_stays_within_its_capacity() {
    let server = Server::start(&[]);
    server.connect().call::<()>(&["FUNCTION", "LOAD", example!("bounded_queue")]);
    let taken = server.in_parallel(10, |number, client| {
        let mut step = |item| {
            if number >= 5 {
                return Some(client.run::<usize>("FCALL bounded_take 1 work 0"));
            }
            assert!(client.run::<i64>(&format!("FCALL bounded_put 1 work {} 2 0", number * 40 + item)) <= 2);
            None
        };
        (0..40).filter_map(&mut step).collect::<Vec<_>>()
    });
    let mut taken = taken.concat();
    taken.sort_unstable();
    assert!(taken.into_iter().eq(0..200));
}
