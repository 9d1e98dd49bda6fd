-- Take a calibrator's lease, unless another worker has it or the stored revision is higher than ours.
-- A lease runs out at its field `expires`. The key has no TTL, since a full server may evict every key that does;
-- but `drop` holds it by a TTL.
-- KEYS: lease, state, window, pending.  ARGV: worker, token, seconds, revision.
local lease, time = KEYS[1], tonumber(now())
if type_of(lease) == 'hash' then
  local owner, expires = unpack(redis.call('HMGET', lease, 'owner', 'expires'))
  if owner ~= ARGV[1] and (redis.call('PTTL', lease) >= 0 or (tonumber(expires or '') or 0) > time) then return {'held'} end
end
local stored = redis.pcall('HGET', KEYS[2], 'revision')
if type(stored) == 'string' and (tonumber(stored) or 0) > tonumber(ARGV[4]) then return {'outranked', stored} end

redis.call('UNLINK', lease)
redis.call('HSET', lease, 'owner', ARGV[1], 'token', ARGV[2], 'expires', string.format('%.3f', time + ARGV[3]),
  'commits', 0, 'fingerprint', fingerprint(KEYS[2], KEYS[3], KEYS[4]))
return {'taken'}
