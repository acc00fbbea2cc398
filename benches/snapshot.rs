//! Saving and loading 5 million keys of 100 bytes, beside the redis-server on the PATH:
//! `cargo bench --bench snapshot`.
//!
//! BGSAVE runs while one connection overwrites random keys at a steady rate. A stall is the longest wait of
//! a second connection that sends PING after PING. Memory is the proportional set size of the server and of
//! any child, so it needs Linux.

#[allow(dead_code, reason = "shared with the tests")]
#[path = "../tests/server/support.rs"]
mod support;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use support::{INDIVIS, Server};

const KEYS: usize = 5_000_000;
const BATCH: usize = 100;
/// 50,000 writes a second.
const BATCH_PERIOD: Duration = Duration::from_millis(2);

fn sets(keys: impl Iterator<Item = usize>, random: &mut fastrand::Rng) -> Vec<u8> {
    // Half of each value compresses and half does not.
    let mut set = |key| {
        let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(50).collect();
        format!("*3\r\n$3\r\nSET\r\n$16\r\nkey:{key:012}\r\n$100\r\n{noise:.<100}\r\n").into_bytes()
    };
    keys.flat_map(&mut set).collect()
}

fn memory(process: &str) -> f64 {
    let read = |file: &str| std::fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default();
    let own = read("smaps_rollup")
        .lines()
        .find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next()?.parse().ok());
    own.unwrap_or(0.0) + read(&format!("task/{process}/children")).split_whitespace().map(memory).sum::<f64>()
}

/// Sends `start`, and returns the seconds until the save has ended, the longest stall in milliseconds, and
/// the extra memory in percent.
fn save_under_load(server: &Server, start: &str, keys: usize) -> [f64; 3] {
    let (mut client, is_done) = (server.connect(), AtomicBool::new(false));
    let process = client.info("process_id");
    let before = memory(&process);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut socket, mut random, mut due) =
                (server.socket(), fastrand::Rng::with_seed(2), Instant::now());
            while !is_done.load(Relaxed) {
                let chosen: Vec<_> = (0..BATCH).map(|_| random.usize(..keys)).collect();
                socket.send(sets(chosen.into_iter(), &mut random));
                socket.expect("+OK\r\n".repeat(BATCH));
                due += BATCH_PERIOD;
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
            }
        });
        let stall = scope.spawn(|| {
            let (mut socket, mut longest) = (server.socket(), Duration::ZERO);
            while !is_done.load(Relaxed) {
                let sent = Instant::now();
                socket.send("PING\r\n");
                socket.expect("+PONG\r\n");
                longest = longest.max(sent.elapsed());
                std::thread::sleep(Duration::from_micros(500));
            }
            longest.as_secs_f64() * 1e3
        });
        std::thread::sleep(Duration::from_millis(100));
        let (started, mut socket, mut peak) = (Instant::now(), server.socket(), before);
        socket.ask(start);
        for turn in 0.. {
            std::thread::sleep(Duration::from_millis(20));
            // Reading the figure holds up the server's page faults, so it is not read often.
            peak = if turn % 25 == 24 { peak.max(memory(&process)) } else { peak };
            if client.info("rdb_bgsave_in_progress") == "0" {
                break;
            }
        }
        is_done.store(true, Relaxed);
        [started.elapsed().as_secs_f64(), stall.join().unwrap(), (peak / before - 1.0) * 100.0]
    })
}

fn measure(program: &str) -> Vec<f64> {
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let server = Server::start_in(program, folder.clone(), &[]);
    let (mut socket, mut random) = (server.socket(), fastrand::Rng::with_seed(1));
    for first in (0..KEYS).step_by(5000) {
        socket.send(sets(first..first + 5000, &mut random));
        socket.expect("+OK\r\n".repeat(5000));
    }
    let mut figures = save_under_load(&server, "BGSAVE", KEYS).to_vec();
    let started = Instant::now();
    assert_eq!(socket.ask("SAVE"), "+OK");
    figures.push(started.elapsed().as_secs_f64());
    drop(server);

    let started = Instant::now();
    let server = Server::start_in(program, folder, &[]);
    figures.push(started.elapsed().as_secs_f64());
    let mut client = server.connect();
    assert_eq!(client.run::<usize>("DBSIZE"), KEYS);
    drop(server);

    let server = Server::start_in(program, Arc::new(tempfile::tempdir().unwrap()), &[]);
    server.connect().script::<()>(
        "for i = 1, 1e6 do redis.call('HSET', 'big', 'field:' .. i, i) end",
        "",
        "",
    );
    figures.push(save_under_load(&server, "BGSAVE\r\nHSET big field:1 new", 1000)[1]);
    figures
}

fn main() {
    let names = [
        "BGSAVE under load, s",
        "  longest stall, ms",
        "  extra memory, %",
        "SAVE, s",
        "start and load, s",
        "stall, million-field hash written, ms",
    ];
    let has_redis = std::process::Command::new("redis-server").arg("--version").output().is_ok();
    let (ours, theirs) = (measure(INDIVIS), has_redis.then(|| measure("redis-server")));
    println!("{:40}{:>10}{:>14}", "", "indivis", "redis-server");
    for (row, name) in names.iter().enumerate() {
        let peer = theirs.as_ref().map_or("not installed".into(), |theirs| format!("{:.2}", theirs[row]));
        println!("{name:40}{:10.2}{peer:>14}", ours[row]);
    }
}
