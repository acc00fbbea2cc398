#!lua name=delayed_queue
-- A queue whose jobs become due after a delay. Each job goes to exactly one worker.
--   redis-cli -x FUNCTION LOAD < examples/delayed_queue.lua
--   redis-cli FCALL queue_add 1 jobs send-mail-17 5000
--   redis-cli FCALL queue_take 1 jobs
--   redis-cli FCALL_RO queue_due 1 jobs

local function now()
  local clock = redis.call('TIME')
  return clock[1] * 1000 + math.floor(clock[2] / 1000)
end

-- args: job, delay in milliseconds. Returns 0 if the job is queued already.
redis.register_function('queue_add', function(keys, args)
  return redis.call('ZADD', keys[1], 'NX', now() + args[2], args[1])
end)

-- Returns the job that has been due longest, or null.
redis.register_function('queue_take', function(keys)
  local job = redis.call('ZRANGE', keys[1], '-inf', now(), 'BYSCORE', 'LIMIT', 0, 1)[1]
  if job then redis.call('ZREM', keys[1], job) end
  return job
end)

redis.register_function{
  function_name = 'queue_due',
  callback = function(keys) return redis.call('ZCOUNT', keys[1], '-inf', now()) end,
  flags = {'no-writes'},
}
