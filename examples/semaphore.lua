-- Takes one of a number of permits, waiting in line for it. ARGV: holder, permits, longest wait in milliseconds.
-- Returns how many are now in use, or null if the wait ran out. Give it back with SREM.
--   redis-cli --eval examples/semaphore.lua uploads , worker-1 3 5000
redis.call('SADD', KEYS[1], ARGV[1])
local holders = redis.call('SCARD', KEYS[1])
-- Retrying undoes the SADD.
if holders > tonumber(ARGV[2]) then redis.retry(ARGV[3]) end
return holders
