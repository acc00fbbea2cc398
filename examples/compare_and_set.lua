-- Replaces a string only if it is as expected. ARGV: expected, new. Returns 1 if it did.
--   redis-cli --eval examples/compare_and_set.lua version , 7 8
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL')
return 1
