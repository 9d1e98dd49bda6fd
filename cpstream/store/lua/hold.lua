-- Hold the key `pause` or `keep` for a short while, on a full server too.
-- KEYS: that key.  ARGV: milliseconds.
redis.call('UNLINK', KEYS[1])
redis.call('HSET', KEYS[1], 'owner', 'a command')
redis.call('PEXPIRE', KEYS[1], ARGV[1])
