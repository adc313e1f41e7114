-- What the other scripts share. Each takes the history as its key, then the highest number that its caller has seen.
--
-- The history is one hash, so it is either whole or gone, and an entry counts only under the epoch that stored it.
--   epoch          when the server last could not vouch for the past
--   clock, floor   the store's counter, and its value at the last bump
--   erased         its value at the last erase
--   server, opens  whose history this is, and when a new primary may be used
--   t:TAG, p:TAG   a tag's last invalidation, and how many holds keep it pending
--   holds, h:OWNER each hold's end, and one hold's tags; `due` is the earliest end
local history = KEYS[1]
local prefix = history:sub(1, -#'history' - 1)
local call = redis.call
local LONGEST_MS = 400 * 86400000
local LEASE_KEPT_MS = 3600000
local CHUNK = 2000 -- Lua's stack holds about 8,000 arguments

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local epoch, clock, floor, erased, due

-- Lua would print only 14 digits.
local function whole(number) return string.format('%.0f', number) end

local function tick()
  clock = call('HINCRBY', history, 'clock', 1)
  return clock
end

-- Changes when the server restarts or is promoted.
local function identity()
  return call('INFO', 'server'):match('run_id:(%x+)') .. ' ' .. call('INFO', 'replication'):match('master_replid:(%x+)')
end

-- Starting from the time in microseconds keeps the numbers rising even when the last one was lost.
local function start_epoch()
  clock = math.max(time[1] * 1000000 + time[2], clock or 0, tonumber(ARGV[1])) + 1
  epoch, floor = clock, clock
  call('HSET', history, 'epoch', whole(epoch), 'clock', whole(clock), 'floor', whole(floor), 'server', identity())
  call('PEXPIRE', history, LONGEST_MS)
end

local function open_history()
  local row = redis.pcall('HMGET', history, 'epoch', 'clock', 'floor', 'erased', 'due')
  if row.err and row.err:find('WRONGTYPE') then call('UNLINK', history) end
  epoch, clock, floor = tonumber(row[1]), tonumber(row[2]), tonumber(row[3])
  erased, due = tonumber(row[4]) or 0, tonumber(row[5])
  if not (epoch and clock and floor) or clock < tonumber(ARGV[1]) then start_epoch() end
end

local function decode(text)
  local ok, value = pcall(cjson.decode, text)
  return ok and type(value) == 'table' and value or nil
end

-- An entry's head, if it can be read and belongs to this history.
local function head_of(key)
  local head = decode(redis.pcall('HGET', prefix .. 'entry:' .. key, 'head'))
  return head and head.epoch == epoch and head.stamp > floor and head or nil
end

local function lease_of(key)
  local lease = decode(redis.pcall('GET', prefix .. 'lease:' .. key))
  return lease and lease.epoch == epoch and lease.since > erased and lease or nil
end

local function put_lease(key, ticket, since, ends, holder)
  local form = '{"epoch":%.0f,"ticket":%.0f,"since":%.0f,"ends":%.0f,"holder":"%s"}'
  call('SET', prefix .. 'lease:' .. key, form:format(epoch, ticket, since, ends, holder), 'PX', LEASE_KEPT_MS)
end

-- Whether a fill under `ticket` is too old to store, or one of its tags is pending.
local function is_outdated(tags, ticket)
  if ticket < floor then return true end
  for first = 1, #tags, CHUNK do
    local fields = {}
    for index = first, math.min(first + CHUNK - 1, #tags) do
      fields[#fields + 1] = 't:' .. tags[index]
      fields[#fields + 1] = 'p:' .. tags[index]
    end
    local row = call('HMGET', history, unpack(fields))
    for index = 1, #row, 2 do
      if row[index + 1] or (row[index] and tonumber(row[index]) > ticket) then return true end
    end
  end
  return false
end

local function mark(tags)
  local stamp = whole(tick())
  for first = 1, #tags, CHUNK do
    local pairs_ = {}
    for index = first, math.min(first + CHUNK - 1, #tags) do
      pairs_[#pairs_ + 1] = 't:' .. tags[index]
      pairs_[#pairs_ + 1] = stamp
    end
    call('HSET', history, unpack(pairs_))
  end
end

local function read_holds() return decode(call('HGET', history, 'holds')) or {} end

local function write_holds(holds)
  due = nil
  for _, ends in pairs(holds) do due = math.min(due or ends, ends) end
  if due then
    call('HSET', history, 'holds', cjson.encode(holds), 'due', whole(due))
  else
    call('HDEL', history, 'holds', 'due')
  end
end

local function end_hold(holds, owner)
  local tags = decode(call('HGET', history, 'h:' .. owner)) or {}
  for _, tag in ipairs(tags) do
    if call('HINCRBY', history, 'p:' .. tag, -1) <= 0 then call('HDEL', history, 'p:' .. tag) end
  end
  call('HDEL', history, 'h:' .. owner)
  holds[owner] = nil
  mark(tags)
end

-- Past `most` tags, forget the oldest quarter. The floor rises with it, so no entry outlives what ended it.
local function bound_tags(most, added)
  local cursor = call('HGET', history, 'forgetting')
  if not cursor then
    if call('HLEN', history) <= most then return end
    local sample, stamps = call('HRANDFIELD', history, 64, 'WITHVALUES'), {}
    for index = 1, #sample, 2 do
      if sample[index]:sub(1, 2) == 't:' then stamps[#stamps + 1] = tonumber(sample[index + 1]) end
    end
    table.sort(stamps)
    floor = math.max(floor, stamps[math.ceil(#stamps / 4)] or 0)
  end
  local page = call('HSCAN', history, cursor or 0, 'MATCH', 't:*', 'COUNT', 100 + 8 * added)
  for index = 1, #page[2], 2 do
    if tonumber(page[2][index + 1]) <= floor then call('HDEL', history, page[2][index]) end
  end
  call('HSET', history, 'floor', whole(floor), 'forgetting', page[1])
  if page[1] == '0' then call('HDEL', history, 'forgetting') end
end

local function keep_at_least(name, ms)
  if call('PTTL', name) < tonumber(ms) then call('PEXPIRE', name, ms) end
end

-- The length makes the name unambiguous, whatever the space and key hold.
local function note_name(space, key) return prefix .. 'note:' .. space .. ':' .. key .. ':' .. #key end
