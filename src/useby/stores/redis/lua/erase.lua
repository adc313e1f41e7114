-- One page of a scan. Returns the next cursor, how many it removed, and the key and stamp of each entry among them.
local cursor, start = ARGV[2], ARGV[3]
if cursor == '0' then
  open_history()
  call('HSET', history, 'erased', whole(tick()))
end
local page, count, entries = call('SCAN', cursor, 'MATCH', prefix .. '*', 'COUNT', 1000), 0, {}
local function is_under(text) return text:sub(1, #start) == start end
for _, name in ipairs(page[2]) do
  local kind, rest = name:sub(#prefix + 1):match('^(%a+):(.*)$')
  if kind == 'entry' then
    local head = decode(redis.pcall('HGET', name, 'head')) or {}
    if is_under(head.family or '') then
      count = count + call('UNLINK', name)
      entries[#entries + 1] = {rest, head.stamp or 0}
    end
  elseif kind == 'note' then
    local length = rest:match(':(%d+)$')
    if length and is_under(rest:sub(1, -length - #length - 3)) then count = count + call('UNLINK', name) end
  elseif (kind == 'notes' or kind == 'recent' or kind == 'space') and is_under(rest) then
    call('UNLINK', name)
  end
end
return {page[1], count, entries}
