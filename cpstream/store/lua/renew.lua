-- Extend a lease and the heartbeat, and look the keys over. With 0 seconds, release it.
-- KEYS: lease, state, window, pending, current.  ARGV: token, seconds, scripts known to have landed, `progress`.
local held = redis.pcall('HMGET', KEYS[1], 'token', 'commits', 'fingerprint')
-- Fewer commits than we made means that a failover or a restart has wound Redis back.
if held[1] ~= ARGV[1] or tonumber(held[2]) < tonumber(ARGV[3]) then return {'lost'} end
if ARGV[2] == '0' then
  redis.call('UNLINK', KEYS[1])
  return {'lost'}
end
local time = now()
redis.call('HSET', KEYS[1], 'expires', string.format('%.3f', time + ARGV[2]))
if held[2] == '0' then return {'held'} end

if held[3] ~= fingerprint(KEYS[2], KEYS[3], KEYS[4]) or redis.pcall('HEXISTS', KEYS[5], 'schema') ~= 1 then
  return {'damaged'}
end
beat(KEYS[5], time, ARGV[4])
return {'held', time}
