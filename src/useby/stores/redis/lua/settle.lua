-- Returns the outcome, and the stamp of the entry that it replaced or removed.
local key, ticket, digest = ARGV[2], tonumber(ARGV[3]), ARGV[4]
local facts, ms, blob = ARGV[5], ARGV[6], ARGV[7]
local name, record = prefix .. 'entry:' .. key, facts and cjson.decode(facts)
open_history()

local lease, outcome = lease_of(key), 'superseded'
if lease and lease.since <= ticket and ticket <= lease.ticket then
  if ticket == lease.ticket then
    call('DEL', prefix .. 'lease:' .. key)
  elseif digest ~= '' then -- overlapping fills store in the order that they began
    put_lease(key, lease.ticket, ticket + 1, lease.ends, lease.holder)
  end
  outcome = not record and 'released' or is_outdated(record.tags, ticket) and 'invalidated' or 'stored'
end

local row = redis.pcall('HMGET', name, 'head', 'digest')
local old = decode(row[1]) or {}
if outcome == 'stored' then
  local head = string.format('{"epoch":%.0f,"stamp":%.0f,"stored":%.0f,', epoch, ticket, now) .. facts:sub(2)
  if row.err then call('UNLINK', name) end
  local check = {whole(epoch), ticket, now, next(record.pins) and record.pins or false, {}}
  for _, tag in ipairs(record.tags) do
    if #check[#check] == CHUNK then check[#check + 1] = {} end
    table.insert(check[#check], 't:' .. tag)
  end
  call('HSET', name, 'head', head, 'check', cmsgpack.pack(check), 'digest', digest, 'blob', blob)
  call('PEXPIRE', name, ms)
  local recent = prefix .. 'recent:' .. record.family
  call('LPUSH', recent, key)
  call('LTRIM', recent, 0, 63)
  keep_at_least(recent, ms)
elseif digest ~= '' and old.stamp and old.stamp < ticket and row[2] ~= digest then
  call('UNLINK', name)
else
  old = {}
end
return {outcome, old.stamp or 0}
