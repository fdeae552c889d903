-- One replica's heartbeat, and its asks for any number of pools. `allowance.rs` has the terms.
--
-- KEYS: the living replicas, those of them that count for a share, the recalls, and then one for each pool.
-- ARGV: the replica, 'counts', 'idle' or 'gone', and the asks as JSON.

local LIFE_MS = 5000
-- A holder states its open calls anew every 30 s.
local HELD_MS = 90000
-- By then the control plane's total has long caught up.
local BUDGET_MS = 600000
local LONGEST_MS = 86400000
-- A batch is this part of what nobody holds, so batches shrink to nothing as a limit comes near.
local BATCH = 1 / 8
-- A replica that is short asks again well within this time.
local SHORT_MS = 250
local SLACK = 1e-6

local living, sharers, recalls = KEYS[1], KEYS[2], KEYS[3]
local me, presence = ARGV[1], ARGV[2]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function take_recalls(replica)
  local from, to = '[' .. replica .. ' ', '(' .. replica .. '!'
  local taken = redis.call('ZRANGEBYLEX', recalls, from, to)
  if #taken > 0 then redis.call('ZREMRANGEBYLEX', recalls, from, to) end
  return taken
end

local function renew(set)
  redis.call('ZADD', set, now + LIFE_MS, me)
  redis.call('PEXPIRE', set, LIFE_MS)
end

local is_alive = {}
local members = redis.call('ZRANGE', living, 0, -1, 'WITHSCORES')
for i = 1, #members, 2 do
  if tonumber(members[i + 1]) > now then
    is_alive[members[i]] = true
  else
    redis.call('ZREM', living, members[i])
    take_recalls(members[i])
  end
end
local was_known = is_alive[me] and 1 or 0

local function exchange(key, ask)
  local stored = redis.call('GET', key)
  local pool = stored and cmsgpack.unpack(stored) or { at = now, level = { 0, 0, 0 }, holders = {} }
  local level, holders, limits = pool.level, pool.holders, ask.limits
  local minutes = ask.is_budget and 0 or math.max(now - pool.at, 0) / 60000
  pool.at = now

  local others_open, others_spare = { 0, 0, 0 }, { 0, 0, 0 }
  -- What a recall brings back must not be leased again before the replica that is short returns for it.
  local gives_batch = ask.wants_batch
  for replica, held in pairs(holders) do
    if not is_alive[replica] then
      holders[replica] = nil
    elseif replica ~= me then
      gives_batch = gives_batch and (held.short_until or 0) <= now
      for i = 1, 3 do
        others_open[i] = others_open[i] + held.open[i]
        others_spare[i] = others_spare[i] + held.spare[i]
      end
    end
  end

  local takes_floor = ask.rejoins or next(holders) == nil
  local room, fits = {}, true
  for i = 1, 3 do
    level[i] = math.max(level[i] - limits[i] * minutes, takes_floor and ask.floor[i] or 0) + ask.spent[i]
    room[i] = math.floor(limits[i] - level[i] - others_open[i] - others_spare[i] - ask.open[i] + SLACK)
    fits = fits and math.max(room[i], 0) >= ask.least[i]
  end

  local spare, batch, short_until = {}, {}, nil
  for i = 1, 3 do
    batch[i] = fits and gives_batch and math.max(math.floor((room[i] - ask.need[i]) * BATCH), 0) or 0
    if ask.is_budget then batch[i] = math.min(batch[i], ask.largest_batch) end
    -- A part of what a call needs is of no use, and could keep another replica's call waiting too.
    spare[i] = math.max(ask.keep[i], fits and math.min(room[i], ask.need[i] + batch[i]) or 0)
    if room[i] < ask.need[i] then
      if ask.need[i] > 0 then short_until = now + SHORT_MS end
      for replica, held in pairs(holders) do
        if replica ~= me and held.spare[i] > 0 then
          redis.call('ZADD', recalls, 0, replica .. ' ' .. key)
          redis.call('PEXPIRE', recalls, LIFE_MS)
        end
      end
    end
  end
  holders[me] = not ask.leaves and { open = ask.open, spare = spare, short_until = short_until } or nil

  local life = ask.is_budget and BUDGET_MS or next(holders) and HELD_MS or 1
  if not ask.is_budget then
    for i = 1, 2 do life = math.max(life, math.ceil(level[i] * 60000 / math.max(limits[i], 1))) end
  end
  redis.call('SET', key, cmsgpack.pack(pool), 'PX', math.min(life, LONGEST_MS))
  return { level, spare, batch, others_open, others_spare }
end

-- As text, since a number would be cut to a whole one.
local answers = {}
for index, ask in ipairs(cjson.decode(ARGV[3])) do
  for _, amounts in ipairs(exchange(KEYS[3 + index], ask)) do
    for i = 1, 3 do answers[#answers + 1] = string.format('%.17g', amounts[i]) end
  end
end

redis.call('ZREMRANGEBYSCORE', sharers, '-inf', now)
redis.call('ZREM', sharers, me)
local other_sharers = redis.call('ZCARD', sharers)
if presence == 'counts' then renew(sharers) end
if presence == 'gone' then redis.call('ZREM', living, me) else renew(living) end

return { was_known, other_sharers, take_recalls(me), answers }
