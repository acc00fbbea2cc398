//! Limits on connections.

use std::io::{Read, Write};
use std::sync::Arc;

use crate::support::{INDIVIS, Server, eventually};

#[test]
fn a_client_past_maxclients_is_told_so_until_another_leaves() {
    let server = Server::start(&["--maxclients", "2"]);
    let (mut first, mut second) = (server.connect(), server.socket());
    assert_eq!(second.ask("PING"), "+PONG");
    assert_eq!(server.socket().read_line(), "-ERR max number of clients reached");
    assert_eq!(first.info("rejected_connections"), "1");
    drop(second);
    eventually(|| first.info("connected_clients") == "1");
    assert_eq!(server.socket().ask("PING"), "+PONG");
    let refusal = first.try_call::<()>(&["CONFIG", "SET", "maxclients", "4000000000"]).unwrap_err();
    assert!(refusal.to_string().contains("not able to handle the specified number of clients"));
}

#[test]
fn an_idle_client_is_closed_unless_it_waits_for_others() {
    let server = Server::start(&[]);
    let [mut blocked, mut subscriber, mut idle] = [(); 3].map(|()| server.socket());
    blocked.send("BLPOP list 0\r\n");
    subscriber.send("SUBSCRIBE c\r\n");
    subscriber.expect("*3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:1\r\n");
    eventually(|| server.connect().info("blocked_clients") == "1");
    assert_eq!(idle.ask("CONFIG SET timeout 1"), "+OK");
    idle.expect_closed();
    assert_eq!(server.socket().ask("PUBLISH c m"), ":1");
    assert_eq!(server.socket().ask("RPUSH list x"), ":1");
    assert_eq!(blocked.read_line(), "*2");
}

#[test]
fn a_subscriber_that_never_reads_is_dropped_while_others_are_served() {
    for limit in ["pubsub 1mb 0 0", "pubsub 0 1kb 0"] {
        let server = Server::start(&["--client-output-buffer-limit", limit]);
        let (mut publisher, mut deaf, mut reader) = (server.connect(), server.socket(), server.socket());
        for subscriber in [&mut deaf, &mut reader] {
            subscriber.send("SUBSCRIBE c\r\n");
            subscriber.expect("*3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:1\r\n");
        }
        let message = "m".repeat(20_000);
        eventually(|| {
            let audience: u32 = publisher.call(&["PUBLISH", "c", &message]);
            reader.expect(format!("*3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$20000\r\n{message}\r\n"));
            audience == 1
        });
        assert_eq!(publisher.info("client_output_buffer_limit_disconnections"), "1");
    }
}

#[test]
fn replies_past_the_hard_limit_close_the_connection_and_a_transaction_still_runs_whole() {
    let server = Server::start(&["--client-output-buffer-limit", "normal 1mb 0 0"]);
    let (mut client, mut greedy) = (server.connect(), server.socket());
    client.run::<u32>("SETRANGE big 500000 x");
    assert_eq!(greedy.ask("MULTI"), "+OK");
    for command in ["GET big"; 50].into_iter().chain(["SET after 1"]) {
        assert_eq!(greedy.ask(command), "+QUEUED");
    }
    greedy.send("EXEC\r\n");
    greedy.expect_closed();
    assert_eq!(client.run::<u32>("GET after"), 1);
}

#[test]
fn a_queued_transaction_counts_as_input() {
    let server = Server::start(&["--client-query-buffer-limit", "1mb"]);
    let (mut client, line) = (server.socket(), format!("SET k {}\r\n", "v".repeat(50_000)));
    assert_eq!(client.ask("MULTI"), "+OK");
    let queued = (0..30).take_while(|_| {
        client.0.write_all(line.as_bytes()).is_ok() && client.0.read_exact(&mut [0; 9]).is_ok()
    });
    assert_eq!(queued.count(), 20);
    assert_eq!(server.connect().info("client_query_buffer_limit_disconnections"), "1");
}

#[test]
fn the_largest_evictable_client_goes_at_maxmemory_clients() {
    let server = Server::start(&["--maxmemory-clients", "1mb"]);
    let [mut exempt, mut large, mut small] = [(); 3].map(|()| server.socket());
    assert_eq!(exempt.ask("CLIENT NO-EVICT on"), "+OK");
    for (client, commands) in [(&mut exempt, 30), (&mut large, 14), (&mut small, 10)] {
        assert_eq!(client.ask("MULTI"), "+OK");
        (0..commands)
            .for_each(|_| assert_eq!(client.ask(&format!("SET k {}", "v".repeat(50_000))), "+QUEUED"));
    }
    large.expect_closed();
    assert_eq!((small.ask("EXEC"), exempt.ask("EXEC")), ("*10".into(), "*30".into()));
    assert_eq!(server.connect().info("evicted_clients"), "1");
}

#[test]
fn only_small_requests_are_read_before_login() {
    let server = Server::start(&["--requirepass", "secret"]);
    assert_eq!(server.socket().ask("*11"), "-ERR Protocol error: unauthenticated multibulk length");
    assert_eq!(server.socket().ask("*1\r\n$16385"), "-ERR Protocol error: unauthenticated bulk length");
    let mut client = server.socket();
    client.send(format!(
        "*2\r\n$4\r\nAUTH\r\n$6\r\nsecret\r\n*2\r\n$6\r\nSTRLEN\r\n$20000\r\n{}\r\n",
        "k".repeat(20_000)
    ));
    client.expect("+OK\r\n:0\r\n");
}

#[test]
fn few_file_descriptors_lower_maxclients_and_leave_room_to_save() {
    let folder = Arc::new(tempfile::TempDir::new().unwrap());
    let script = folder.path().join("limited.sh");
    std::fs::write(&script, format!("ulimit -n 64 && exec '{INDIVIS}' \"$@\"")).unwrap();
    let server = Server::start_in("sh", folder, &[script.to_str().unwrap()]);
    let mut client = server.connect();
    assert_eq!(client.info("maxclients"), "32");
    let mut crowd: Vec<_> = (0..200).map(|_| server.socket()).collect();
    assert_eq!(crowd[199].read_line(), "-ERR max number of clients reached");
    assert_eq!(client.run::<String>("SAVE"), "OK");
    drop(crowd);
    eventually(|| client.info("connected_clients") == "1");
    assert_eq!(server.socket().ask("PING"), "+PONG");
}

#[test]
fn a_pipeline_of_slow_commands_lets_other_clients_in() {
    let server = Server::start(&[]);
    let (mut flooder, mut other) = (server.socket(), server.connect());
    // The flood would last for a minute, and only the other client's write makes it quick.
    let slow = "local n = 0 while n < 1e5 and redis.call('EXISTS', 'relief') == 0 do n = n + 1 end return 1";
    let sha: String = other.call(&["SCRIPT", "LOAD", slow]);
    flooder.send(format!("EVALSHA {sha} 0\r\n").repeat(500) + "EXISTS relief\r\n");
    flooder.expect(":1\r\n");
    other.run::<()>("SET relief 1");
    flooder.expect(":1\r\n".repeat(500));
}
