local key, tags, seen, is_forced, ms, holder = ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5] == '1', ARGV[6] + 0, ARGV[7]
open_history()
if due and due <= now then
  local holds = read_holds()
  for owner, ends in pairs(holds) do
    if ends <= now then end_hold(holds, owner) end
  end
  write_holds(holds)
end
local lease = lease_of(key)
if not is_forced then
  local head = head_of(key)
  if head and head.stamp ~= seen then return {'changed', 0} end
  -- A lease that ends too far ahead was dated before the server's clock was set back.
  local is_live = lease and now < lease.ends and lease.ends <= now + 2 * ms + 60000
  if is_live and lease.holder ~= holder and not is_outdated(cjson.decode(tags), lease.ticket) then
    return {'busy', lease.ticket}
  end
end
local ticket = tick()
put_lease(key, ticket, lease and lease.since or ticket, now + ms, holder)
return {'granted', ticket}
