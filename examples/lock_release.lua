-- Releases a lock, if the caller still holds it. ARGV: owner.
--   redis-cli --eval examples/lock_release.lua lock:report , worker-1
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])
