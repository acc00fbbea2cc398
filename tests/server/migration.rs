//! Files going both ways with real Redis and Valkey, which must be on the PATH.

use std::process::Command;
use std::sync::Arc;

use crate::durability::{LOG, finish_jobs};
use crate::support::{Client, INDIVIS, Server};

const FILL: &str = "for _, size in ipairs{3, 700} do
        local function key(kind) return ARGV[1] .. kind .. size end
        for i = 1, size do
            redis.call('APPEND', key('string'), 'compressible ' .. i)
            redis.call('RPUSH', key('list'), i, 'item ' .. i)
            redis.call('SADD', key('numbers'), i * 1000)
            redis.call('SADD', key('set'), 'member ' .. i)
            redis.call('ZADD', key('zset'), i / 8, 'member ' .. i)
            redis.call('HSET', key('hash'), 'field ' .. i, i)
        end
        redis.call('SPOP', key('set'))
        redis.call('HINCRBYFLOAT', key('hash'), 'field 1', 0.1)
        redis.call('EXPIRE', key('list'), 100000)
        redis.call('SET', key('lock'), 'me', 'NX', 'PX', 100000000)
    end";

const DESCRIBE: &str = "local all, keys = {}, redis.call('KEYS', '*')
    table.sort(keys)
    for _, key in ipairs(keys) do
        local kind = redis.call('TYPE', key).ok
        local read = {string = {'MGET', key}, list = {'LRANGE', key, 0, -1}, set = {'SMEMBERS', key},
                      zset = {'ZRANGE', key, 0, -1, 'WITHSCORES'}, hash = {'HGETALL', key}}
        local contents = redis.call(unpack(read[kind]))
        if kind == 'set' or kind == 'hash' then table.sort(contents) end
        all[#all + 1] = key .. ' ' .. redis.call('PEXPIRETIME', key) .. ' ' .. table.concat(contents, ',')
    end
    return all";

fn describe(client: &mut Client) -> Vec<String> {
    client.run::<()>("SELECT 2");
    client.script(DESCRIBE, "", "")
}

fn check(tool: &str, file: std::path::PathBuf) {
    let output = Command::new(tool).arg(file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
#[ignore = "needs real Redis programs"]
fn a_folder_passes_from_server_to_server_and_each_adds_to_it() {
    for arguments in [&[][..], &LOG] {
        for peer in ["redis-server", "valkey-server"] {
            let (folder, mut expected) = (Arc::new(tempfile::tempdir().unwrap()), Vec::new());
            for (turn, program) in [peer, INDIVIS, peer, INDIVIS].into_iter().enumerate() {
                let mut server = Server::start_in(program, folder.clone(), arguments);
                let mut client = server.connect();
                assert!(describe(&mut client) == expected, "{program} on turn {turn} with {arguments:?}");
                for earlier in 0..turn {
                    assert_eq!(client.run::<usize>(&format!("FCALL f{earlier} 0")), earlier);
                }
                client.script::<()>(FILL, "", &format!("base{turn}"));
                client.run::<()>("BGREWRITEAOF");
                finish_jobs(&mut client);
                client.script::<()>(FILL, "", &format!("increment{turn}"));
                client.call::<()>(&["SCRIPT", "LOAD", &format!("return {turn}")]);
                let library = format!(
                    "#!lua name=l{turn}\nredis.register_function('f{turn}', function() return {turn} end)"
                );
                client.call::<()>(&["FUNCTION", "LOAD", &library]);
                expected = describe(&mut client);
                server.socket().send("SHUTDOWN SAVE\r\n");
                assert!(server.wait_for_exit().success());
                if program == INDIVIS {
                    check("redis-check-rdb", server.path("dump.rdb"));
                    check("redis-check-aof", server.path("appendonlydir/appendonly.aof.manifest"));
                }
            }
        }
    }
}
