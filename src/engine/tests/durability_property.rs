//! Snapshots and the log, checked for every write command in the table.

use std::path::Path;

use super::dataset;
use super::generator::{Generator, write_commands};
use crate::config::Config;
use crate::engine::testing::TestEngine;

fn open(folder: &Path, appendonly: bool, elapsed_ms: u64) -> TestEngine {
    let mut config = Config::default();
    (config.dir, config.appendonly, config.save) = (folder.into(), appendonly, Vec::new());
    let mut db = TestEngine::with_config(config, 0);
    db.advance_ms(elapsed_ms);
    db.load().unwrap();
    db
}

/// The data, apart from the orders that differ from one server to the next.
pub fn contents(db: &mut TestEngine) -> Vec<(String, Vec<String>)> {
    let mut all = dataset::dump(db);
    for (_, elements) in all.iter_mut().filter(|(name, _)| name.contains(" set ") || name.contains(" hash "))
    {
        elements.sort();
    }
    all.sort();
    all
}

/// A few random writes: bare, in a transaction, or in one that is undone.
pub fn write_something(db: &mut TestEngine, generator: &mut Generator, flushes: bool) {
    let (mut commands, way) = (write_commands(), generator.random.u8(..4));
    commands.retain(|command| flushes || way == 0 || !command.name.starts_with("flush"));
    db.run(if way == 0 { "CLIENT ROLLBACK ON" } else { "CLIENT ROLLBACK OFF" }).is("OK");
    if way < 2 {
        db.run("MULTI").is("OK");
    }
    for _ in 0..4 {
        let command = generator.random.choice(&commands).unwrap();
        if db.call(&generator.command(command)).0.is_empty() {
            // It blocks, and may be served by what follows.
            db.set_aside("main");
        }
    }
    if way < 2 {
        db.run("SELECT -1").is("QUEUED");
        db.run("EXEC");
    }
}

#[test]
fn a_snapshot_taken_during_random_writes_equals_the_data_at_its_start() {
    fastrand::seed(6);
    let mut generator = Generator::new(6);
    for round in 0..6 {
        let folder = tempfile::tempdir().unwrap();
        let mut db = open(folder.path(), false, 0);
        generator.fill(&mut db);
        // Enough keys for the walk to take several steps, and a first snapshot to leave its marks behind.
        db.run("EVAL \"for i = 1, 4000 do redis.call('SET', i, i, 'PX', 100 + i) end\" 0").is_null();
        db.run("BGSAVE").is("Background saving started");
        (0..20).for_each(|_| write_something(&mut db, &mut generator, false));
        db.finish_disk_work();
        let (at_start, elapsed_ms) = (contents(&mut db), db.elapsed_ms());
        db.run("BGSAVE").is("Background saving started");
        for step in 0..5 {
            (0..60).for_each(|_| write_something(&mut db, &mut generator, step > 0 && round % 2 == 0));
            db.run(&format!("EVAL \"for i = 1, 900 do redis.call('APPEND', i * {step} + 2500, i) end\" 0"));
            db.advance_ms(300);
            db.tick();
            db.with(|cx| cx.db.advance_snapshot());
        }
        db.finish_disk_work();
        drop(db);
        assert!(contents(&mut open(folder.path(), false, elapsed_ms)) == at_start, "round {round}");
    }
}

#[test]
fn replaying_the_log_later_reproduces_the_data() {
    fastrand::seed(7);
    let mut generator = Generator::new(7);
    for round in 0..25 {
        let folder = tempfile::tempdir().unwrap();
        let mut db = open(folder.path(), true, 0);
        generator.fill(&mut db);
        for step in 0..120 {
            write_something(&mut db, &mut generator, step % 40 == 7);
            db.advance_ms(generator.random.u64(..400));
            match step % 50 {
                20 if round % 3 == 0 => drop(db.run("BGREWRITEAOF")),
                30 => db.finish_disk_work(),
                40 => db.tick(),
                _ => {}
            }
        }
        db.advance_ms(1000);
        let (at_end, elapsed_ms) = (contents(&mut db), db.elapsed_ms());
        db.finish_disk_work();
        drop(db);
        let replayed = contents(&mut open(folder.path(), true, elapsed_ms));
        let difference = replayed.iter().zip(&at_end).find(|(replayed, original)| replayed != original);
        assert!(replayed == at_end, "round {round}: {:.2000}", format!("{difference:?}"));
    }
}
