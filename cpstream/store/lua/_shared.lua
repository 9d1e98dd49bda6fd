-- Put before every script.

-- Unix seconds as a decimal string. A Lua number would lose the last digits.
local function now()
  local time = redis.call('TIME')
  return (string.format('%s.%06d', time[1], time[2]):gsub('0+$', ''):gsub('%.$', ''))
end

-- Show life in a hash. `progress` has the `read_until` and the `held_for` of the owner's `Lease`.
local function beat(key, time, progress)
  local read_until, held_for = progress:match('(%S+) (%S+)')
  local lag = tonumber(read_until) > 0 and math.max(time - read_until, 0) or 0
  redis.call('HSET', key, 'heartbeat_at', time, 'lag', lag > 0 and string.format('%.3f', lag) or '0', 'held_for', held_for)
end

local function type_of(key)
  return redis.call('TYPE', key).ok
end

-- A fingerprint of the stored state, which shows whether anyone else has deleted or replaced a part.
local function fingerprint(state, window, pending)
  local parts = {}
  for i, key in ipairs({state, window, pending}) do
    local count = redis.pcall('HLEN', key)
    parts[i] = type(count) == 'number' and count .. '@' .. (redis.call('HGET', key, '\255commit') or '') or 'x'
  end
  return table.concat(parts, ' ')
end

local function stream_info(key)
  local flat, info = redis.call('XINFO', 'STREAM', key), {}
  for i = 1, #flat, 2 do info[flat[i]] = flat[i + 1] end
  return info
end

