-- The one fenced write. Lua has no rollback, so all that could fail is checked before anything is written.
-- KEYS: lease, state, window, pending, current, keep, rebuild, then any others that the operations name.
-- ARGV: token, scripts that have landed so far, 1 if the durable keys must be as we left them, `progress` for
--       `beat`, and the operations as MessagePack. operations.py says what each does.
-- It returns {'lost'}, {'damaged'}, {'paused'}, or {'held', the time, the sorted sets that were not as expected...}.
local lease = KEYS[1]
local held = redis.pcall('HMGET', lease, 'token', 'commits', 'fingerprint')
if held[1] ~= ARGV[1] or held[2] ~= ARGV[2] then return {'lost'} end
local operations = cmsgpack.unpack(ARGV[5])

-- Whether Redis still knows of the last entry that was read. A failover since the read may have lost it.
local function still_has(stream, cursor, count)
  if type_of(stream) ~= 'stream' then return false end
  if #redis.call('XRANGE', stream, cursor, cursor) == 1 then return true end
  return #redis.call('XRANGE', stream, '-', cursor, 'COUNT', 1) == 0 and stream_info(stream)['entries-added'] >= count
end

-- Each of our own operations that writes, with a command that stands for it when rights are checked.
local rights = {
  append = {'XADD', '*', 'f', 'v'}, trim = {'XTRIM', 'MAXLEN', '0'}, heartbeat = {'HSET', 'f', 'v'},
  expect_members = {'ZADD', '0', 'm'}, share_room = {'XTRIM', 'MAXLEN', '0'}, put = {'HSET', 'f', 'v'},
}
local allowed = {}
for _, operation in ipairs(operations) do
  local name, key = operation[1], operation[2]
  if name == 'wait_for' then
    if redis.call('EXISTS', key) == 1 then return {'paused'} end
  elseif name == 'expect_entry' then
    if not still_has(key, operation[3], operation[4]) then return {'lost'} end
  elseif name == 'expect_fields' then
    if redis.pcall('HLEN', key) ~= operation[3] then return {'damaged'} end
  elseif allowed[name] ~= key then
    local like = rights[name] or {name, unpack(operation, 3, math.min(#operation, 4))}
    if not redis.acl_check_cmd(like[1], key, unpack(like, 2)) then
      return redis.error_reply('NOPERM this user may not run ' .. like[1] .. ' on one of the keys')
    end
    allowed[name] = key
  end
end
if ARGV[3] == '1' and held[3] ~= fingerprint(KEYS[2], KEYS[3], KEYS[4]) then return {'damaged'} end

local reply, skipped, own = {'held', now()}, {}, {}

function own.wait_for() end
function own.expect_entry() end
function own.expect_fields() end

-- A ZADD that changes nothing shows that a member is there with that score, and needs no further right.
function own.expect_members(key, count, ...)
  local sound = redis.pcall('ZCARD', key) == count
  if sound and (count == 0 or redis.call('ZADD', key, 'CH', ...) == 0) then return end
  redis.call('UNLINK', key)
  skipped[key], reply[#reply + 1] = true, key
end

-- A stream that was replaced since it was read is left alone. A long trim is left for later commits to finish.
function own.trim(stream, cursor, count, keep)
  local length = type_of(stream) == 'stream' and redis.call('XLEN', stream) or 0
  if length <= keep then return end
  -- A rebuild that is being built, or that waits for its owner, needs every entry that comes after it.
  if redis.call('EXISTS', KEYS[6]) == 1 or redis.pcall('HEXISTS', KEYS[7], 'state:0') == 1 then return end
  local unread = stream_info(stream)['entries-added'] - count
  if unread >= 0 and #redis.call('XRANGE', stream, '-', cursor, 'COUNT', 1) == 1 then
    redis.call('XTRIM', stream, 'MAXLEN', string.format('%d', math.max(unread + keep, length - 500000)))
  end
end

function own.append(key, ...)
  if type(redis.pcall('XADD', key, ...)) == 'table' then  -- not a usable stream
    redis.call('UNLINK', key)
    redis.call('XADD', key, ...)
  end
end

function own.share_room(key, other, room)
  if type_of(key) ~= 'stream' then return end
  local taken = type_of(other) == 'stream' and redis.call('XLEN', other) or 0
  redis.call('XTRIM', key, 'MAXLEN', string.format('%d', math.max(room - taken, 0)))
end

-- The fields go into a hash that may have been replaced by something else.
function own.put(key, ...)
  if type(redis.pcall('HSET', key, ...)) == 'table' then
    redis.call('UNLINK', key)
    redis.call('HSET', key, ...)
  end
end

function own.heartbeat(key)
  beat(key, reply[2], ARGV[4])
end

-- If an operation fails after all, this voids the lease, so that the state is loaded and checked again.
redis.call('HSET', lease, 'commits', -1)
for _, operation in ipairs(operations) do
  if own[operation[1]] then
    own[operation[1]](unpack(operation, 2))
  elseif not skipped[operation[2]] then
    redis.call(unpack(operation))
  end
end
redis.call('HSET', lease, 'commits', string.format('%d', ARGV[2] + 1), 'fingerprint', fingerprint(KEYS[2], KEYS[3], KEYS[4]))
return reply
