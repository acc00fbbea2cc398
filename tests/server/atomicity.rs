//! Many clients at once never see or cause half of a script or transaction.

use redis::Commands;

use crate::support::Server;

#[test]
fn fifty_clients_never_oversell_a_stock_by_script() {
    let server = Server::start(&[]);
    server.connect().run::<()>("SET stock 1000");
    let sold = server.in_parallel(50, |_, client| {
        let mut buy = || client.script::<i64>(include_str!("../../examples/stock.lua"), "stock", "3");
        (0..20).filter(|_| buy() >= 0).count()
    });
    assert_eq!((sold.iter().sum::<usize>(), server.connect().run::<i64>("GET stock")), (333, 1));
}

#[test]
fn fifty_clients_never_oversell_a_stock_by_watch() {
    let server = Server::start(&[]);
    server.connect().run::<()>("SET stock 120");
    let sold = server.in_parallel(50, |_, client| {
        let mut buy = || {
            redis::transaction(&mut client.0, &["stock"], |connection, pipeline| {
                let left: i64 = connection.get("stock")?;
                if left == 0 {
                    return Ok(Some(false));
                }
                Ok(pipeline.set("stock", left - 1).ignore().query::<Option<()>>(connection)?.map(|()| true))
            })
        };
        (0..4).filter(|_| buy().unwrap()).count()
    });
    assert_eq!((sold.iter().sum::<usize>(), server.connect().run::<i64>("GET stock")), (120, 0));
}

#[test]
fn no_reader_sees_half_a_transaction() {
    let server = Server::start(&[]);
    server.connect().run::<()>("MSET from 10000 to 0");
    server.in_parallel(20, |number, client| {
        for _ in 0..100 {
            if number % 2 == 0 {
                // One command at a time, so that readers get their turns in between.
                for line in ["MULTI", "DECRBY from 7", "INCRBY to 7", "EXEC"] {
                    client.run::<()>(line);
                }
            } else {
                let (from, to): (i64, i64) = client.run("MGET from to");
                assert_eq!(from + to, 10000);
            }
        }
    });
    assert_eq!(server.connect().run::<i64>("GET to"), 7000);
}
