-- Write one field of a rebuild's draft, on a full server too. With the last, put the draft in force and void the lease,
-- so that the next owner loads the calibrator and finds it.
-- KEYS: draft, rebuild, lease.
-- ARGV: field, value. With the last, also how many fields there are, and the seconds that it may wait or 0 for any.
-- It returns 0 if the draft has lost fields, as to an eviction or a failover.
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('EXPIRE', KEYS[1], 600)
if not ARGV[3] then return 1 end
if redis.call('HLEN', KEYS[1]) ~= tonumber(ARGV[3]) then return 0 end

redis.call('RENAME', KEYS[1], KEYS[2])
if ARGV[4] == '0' then redis.call('PERSIST', KEYS[2]) else redis.call('EXPIRE', KEYS[2], ARGV[4]) end
redis.pcall('HDEL', KEYS[3], 'token', 'expires')
return 1
