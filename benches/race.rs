//! Races the built server against the redis-server and valkey-server on the PATH, and prints the ratios:
//! `cargo bench --bench race [filter]`.
//!
//! The load generator often saturates before a server does, so the figure is the server's processor time
//! for each request, as its own INFO reports it: the median of interleaved rounds on 50 connections.

#[allow(dead_code, reason = "shared with the tests")]
#[path = "../tests/server/support.rs"]
mod support;

use std::io::{BufRead, BufReader, Write};
use std::process::Command;
use std::sync::Arc;

use support::{Client, INDIVIS, Server};

const ROUNDS: usize = 3;
const CONNECTIONS: usize = 50;

struct Load {
    name: &'static str,
    /// The source behind the word SHA.
    script: &'static str,
    /// Commands separated by ` ; `. `{}` is a random number below `keys`, and `{n}` the request's number.
    request: &'static str,
    keys: usize,
    requests: usize,
    pipeline: usize,
}

const fn load(name: &'static str, script: &'static str, request: &'static str) -> Load {
    Load { name, script, request, keys: 10_000, requests: 200_000, pipeline: 32 }
}

const LOADS: &[Load] = &[
    load("stock script", include_str!("../examples/stock.lua"), "EVALSHA SHA 1 stock 1"),
    load("lock script", include_str!("../examples/lock_acquire.lua"), "EVALSHA SHA 2 lock:{} fence me 20"),
    load(
        "fixed window script",
        include_str!("../examples/fixed_window.lua"),
        "EVALSHA SHA 1 rate:{} 100 60000",
    ),
    load(
        "sliding window script",
        include_str!("../examples/sliding_window.lua"),
        "EVALSHA SHA 1 rate:{} 50 60000 {n}",
    ),
    load("token bucket script", include_str!("../examples/token_bucket.lua"), "EVALSHA SHA 1 rate:{} 100 10"),
    load("transaction", "", "WATCH a:{} ; MULTI ; DECR a:{} ; INCR b:{} ; EXEC"),
    Load { keys: 1_000_000, requests: 1_000_000, ..load("SET", "", "SET key:{} vvvvvvvvvvvvvvvv") },
    Load { keys: 100_000, ..load("ZADD", "", "ZADD board {n} member:{}") },
    Load { pipeline: 1, requests: 50_000, ..load("SET, no pipeline", "", "SET key:{} vvvvvvvvvvvvvvvv") },
];

/// Each is filled with this many keys or members, and weighed in resident bytes for each.
const SHAPES: &[(&str, &str)] = &[
    ("memory: strings", "SET key:{n} vvvvvvvvvvvvvvvv"),
    ("memory: counters with a TTL", "SET rate:{n} 7 EX 3600"),
    ("memory: small hashes", "HSET user:{n} name user-{n} city Lisbon visits 12"),
    ("memory: sorted-set members", "ZADD board {} player:{n}"),
];
const SHAPE_SIZE: usize = 500_000;

fn start(program: &str) -> Server {
    Server::start_in(program, Arc::new(tempfile::tempdir().unwrap()), &[])
}

fn skip_reply(reader: &mut impl BufRead, line: &mut String) {
    line.clear();
    reader.read_line(line).unwrap();
    match (line.as_bytes()[0], line[1..].trim_end().parse::<usize>()) {
        (b'-', _) => panic!("the server refused a request: {line}"),
        (b'*', Ok(len)) => (0..len).for_each(|_| skip_reply(reader, line)),
        (b'$', Ok(_)) => drop(reader.read_line(line)),
        _ => {}
    }
}

fn generate(server: &Server, load: &Load, sha: &str) {
    let mut connections: Vec<_> = (0..CONNECTIONS).map(|_| BufReader::new(server.socket().0)).collect();
    let (mut random, mut line, template) =
        (fastrand::Rng::with_seed(1), String::new(), load.request.replace(" SHA ", sha));
    let encode = |number: usize| {
        let text = template
            .replace("{}", &format!("{:012}", random.usize(..load.keys)))
            .replace("{n}", &format!("{number:012}"));
        let commands = text.split(" ; ").map(|command| {
            redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).get_packed_command()
        });
        commands.collect::<Vec<_>>().concat()
    };
    let requests: Vec<Vec<u8>> = (0..load.requests).map(encode).collect();
    for wave in requests.chunks(CONNECTIONS * load.pipeline) {
        for (connection, batch) in connections.iter_mut().zip(wave.chunks(load.pipeline)) {
            connection.get_mut().write_all(&batch.concat()).unwrap();
        }
        for (connection, batch) in connections.iter_mut().zip(wave.chunks(load.pipeline)) {
            (0..batch.len() * template.split(" ; ").count()).for_each(|_| skip_reply(connection, &mut line));
        }
    }
}

/// How much the sum of some INFO fields grows for each request of the load.
fn growth(program: &str, load: &Load, fields: &[&str]) -> f64 {
    let server = start(program);
    let mut client = server.connect();
    client.run::<()>("SET stock 1000000000");
    let sha: String = client.call(&["SCRIPT", "LOAD", load.script]);
    let read = |client: &mut Client| {
        // Redis samples its resident size on a timer.
        std::thread::sleep(std::time::Duration::from_millis(200));
        fields.iter().map(|field| client.info(field).parse::<f64>().unwrap()).sum::<f64>()
    };
    let before = read(&mut client);
    generate(&server, load, &format!(" {sha} "));
    (read(&mut client) - before) / load.requests as f64
}

/// Prints one row: each server's median cost, and the best peer's over ours.
fn race(name: &str, unit: &str, programs: &[&str], rounds: usize, cost: impl Fn(&str) -> f64) {
    if std::env::args().skip(1).any(|filter| !filter.starts_with('-') && !name.contains(&filter)) {
        return;
    }
    let mut costs = vec![Vec::new(); programs.len()];
    for _ in 0..rounds {
        costs.iter_mut().zip(programs).for_each(|(costs, program)| costs.push(cost(program)));
    }
    costs.iter_mut().for_each(|costs| costs.sort_by(f64::total_cmp));
    let medians: Vec<f64> = costs.iter().map(|costs| costs[rounds / 2]).collect();
    let cells: String = medians.iter().map(|cost| format!("{cost:15.1}")).collect();
    let lead =
        medians[1..].iter().copied().reduce(f64::min).map(|best| format!("{:6.2}x", best / medians[0]));
    println!("{name:<30}{cells} {unit:<6}{}", lead.unwrap_or_default());
}

fn main() {
    let is_installed = |program: &&str| Command::new(program).arg("--version").output().is_ok();
    let peers: Vec<_> = ["redis-server", "valkey-server"].into_iter().filter(is_installed).collect();
    if peers.is_empty() {
        println!("Neither redis-server nor valkey-server is on the PATH, so there are no ratios.");
    }
    println!(
        "{:30}{:>15}{}          lead",
        "",
        "indivis",
        peers.iter().map(|peer| format!("{peer:>15}")).collect::<String>()
    );
    let programs = [&[INDIVIS], &*peers].concat();
    for load in LOADS {
        race(load.name, "ns", &programs, ROUNDS, |program| {
            growth(program, load, &["used_cpu_user", "used_cpu_sys"]) * 1e9
        });
    }
    for (name, request) in SHAPES {
        let load = Load { keys: 1_000_000, requests: SHAPE_SIZE, ..load(name, "", request) };
        race(name, "bytes", &programs, 1, |program| growth(program, &load, &["used_memory_rss"]));
    }
}
