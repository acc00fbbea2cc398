-- Takes a lock, waiting in line for it. ARGV: owner, lease and longest wait in milliseconds.
-- Returns OK, or null if the wait ran out. Release it with lock_release.lua.
--   redis-cli --eval examples/blocking_lock.lua lock:report , worker-1 10000 5000
return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) or redis.retry(ARGV[3])
