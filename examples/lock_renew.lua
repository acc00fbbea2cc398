-- Extends a lock's lease, if the caller still holds it. ARGV: owner, lease in milliseconds.
--   redis-cli --eval examples/lock_renew.lua lock:report , worker-1 10000
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
