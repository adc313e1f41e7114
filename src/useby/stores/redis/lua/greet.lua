-- Runs first on every connection, and every so often after. A restart or failover may have lost invalidations.
local quarantine_ms = ARGV[2] * 1000
if call('EXISTS', history) == 0 then
  -- A replica can be promoted before the history has reached it, while hosts still use the old primary's.
  local may_be_new = quarantine_ms > 0 and ARGV[1] == '0'
  if not (may_be_new and call('INFO', 'replication'):match('second_repl_offset:%d')) then return 0 end
end
local row = redis.pcall('HMGET', history, 'server', 'opens')
open_history()
local opens = tonumber(row[2]) or 0
if row[1] ~= identity() then
  start_epoch()
  opens = now + math.floor(quarantine_ms)
  call('HSET', history, 'opens', whole(opens))
end
if now < opens and opens <= now + quarantine_ms then
  return redis.error_reply('TRYAGAIN the primary is new, and waits until no host can be using the old one')
end
if call('PTTL', history) < LONGEST_MS - 86400000 then call('PEXPIRE', history, LONGEST_MS) end
return clock
