local owner, ms = ARGV[2], ARGV[3]
local holds = read_holds()
if not holds[owner] then return 0 end
holds[owner] = now + ms
write_holds(holds)
return 1
