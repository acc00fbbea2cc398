-- Moves an amount between two accounts, and adds the transfer's id to their journal.
redis.call('DECRBY', KEYS[1], ARGV[2])
redis.call('INCRBY', KEYS[2], ARGV[2])
return redis.call('RPUSH', KEYS[3], ARGV[1])
