-- A hit. It shares nothing with the other scripts, since even defining their functions takes time.
-- `check` is what settle.lua packed for it: the epoch, stamp, time stored and pins, then lists of the history's fields.
local call, name, held = redis.call, ARGV[2], ARGV[3]
local row = held and redis.pcall('HMGET', name, 'check') or redis.pcall('HMGET', name, 'check', 'blob')
if not row[1] then return nil end
local ok, check = pcall(cmsgpack.unpack, row[1])
if not ok or type(check) ~= 'table' or not check[5] then return nil end

local stamp, time = check[2], call('TIME')
local blob = row[2] or (held and stamp ~= held + 0 and call('HGET', name, 'blob')) or ''
local reply = {blob, stamp, time[1] * 1000 + time[2] / 1000 - check[3]}
for at = 5, #check do
  local fields = check[at]
  local marks = redis.pcall('HMGET', KEYS[1], 'epoch', 'clock', 'floor', unpack(fields))
  local clock, floor = tonumber(marks[2]), tonumber(marks[3])
  if marks[1] ~= check[1] or not (clock and floor) or clock < ARGV[1] + 0 or stamp <= floor then return nil end
  for index = 4, #marks do
    if marks[index] and marks[index] + 0 > stamp then reply[#reply + 1] = fields[index - 3]:sub(3) end
  end
end
if check[4] then
  local entries = KEYS[1]:sub(1, -#'history' - 1) .. 'entry:'
  for key, digest in pairs(check[4]) do
    if redis.pcall('HGET', entries .. key, 'digest') ~= digest then reply[#reply + 1] = key end
  end
end
return reply
