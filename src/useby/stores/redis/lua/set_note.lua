local space, key, ms, blob, expected = ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local name, index = note_name(space, key), prefix .. 'notes:' .. space
if expected and (call('GET', name) or '') ~= expected then return 0 end
if ms == '0' then
  call('UNLINK', name)
  call('ZREM', index, key)
  return 1
end
open_history()
-- Notes expire on their own. Checking a few at each write keeps the index in proportion to those that are left.
for _, other in ipairs(call('ZRANDMEMBER', index, 3)) do
  if call('EXISTS', note_name(space, other)) == 0 then call('ZREM', index, other) end
end
call('SET', name, blob, 'PX', ms)
call('ZADD', index, whole(tick()), key)
keep_at_least(index, ms)
return 1
