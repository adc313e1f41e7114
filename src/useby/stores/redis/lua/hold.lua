local owner, tags, ms = ARGV[2], cjson.decode(ARGV[3]), ARGV[4]
open_history()
local holds = read_holds()
if holds[owner] then end_hold(holds, owner) end
for _, tag in ipairs(tags) do call('HINCRBY', history, 'p:' .. tag, 1) end
call('HSET', history, 'h:' .. owner, ARGV[3])
holds[owner] = now + ms
write_holds(holds)
mark(tags)
return clock
