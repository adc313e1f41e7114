-- A hit. It shares nothing with the other scripts, since even defining their functions takes time.
local history, call = KEYS[1], redis.call
local entries = history:sub(1, -#'history' - 1) .. 'entry:'
local name, held = entries .. ARGV[2], ARGV[3] + 0
local text = redis.pcall('HGET', name, 'head')
if not text then return nil end
local ok, head = pcall(cjson.decode, text)
if not ok or type(head) ~= 'table' or not head.tags then return nil end

local tags, stamp, time = head.tags, head.stamp, call('TIME')
local reply = {stamp ~= held and call('HGET', name, 'blob') or '', stamp, time[1] * 1000 + time[2] / 1000 - head.stored}
for first = 0, #tags, 4000 do
  local fields = {'epoch', 'clock', 'floor'}
  for index = 1, math.min(4000, #tags - first) do fields[index + 3] = 't:' .. tags[first + index] end
  local marks = redis.pcall('HMGET', history, unpack(fields))
  local epoch, clock, floor = tonumber(marks[1]), tonumber(marks[2]), tonumber(marks[3])
  if epoch ~= head.epoch or not (clock and floor) or clock < ARGV[1] + 0 or stamp <= floor then return nil end
  for index = 4, #marks do
    if marks[index] and marks[index] + 0 > stamp then reply[#reply + 1] = tags[first + index - 3] end
  end
end
for key, digest in pairs(head.pins) do
  if redis.pcall('HGET', entries .. key, 'digest') ~= digest then reply[#reply + 1] = key end
end
return reply
