-- Places an order once, however often the request is repeated. KEYS: stock, orders. ARGV: order id, quantity.
-- Returns 'placed', 'duplicate' or 'sold out'.
--   redis-cli --eval examples/order.lua stock:42 orders:42 , order-1 2
local id, wanted = ARGV[1], tonumber(ARGV[2])
if not wanted or wanted < 1 then return redis.error_reply('ERR the quantity must be at least 1') end
if redis.call('HEXISTS', KEYS[2], id) == 1 then return 'duplicate' end
if (tonumber(redis.call('GET', KEYS[1])) or 0) < wanted then return 'sold out' end
redis.call('DECRBY', KEYS[1], wanted)
redis.call('HSET', KEYS[2], id, wanted)
return 'placed'
