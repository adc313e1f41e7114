local tags, owner, most = cjson.decode(ARGV[2]), ARGV[3], tonumber(ARGV[4])
open_history()
if owner ~= '' then
  local holds = read_holds()
  end_hold(holds, owner)
  write_holds(holds)
end
mark(tags)
bound_tags(most, #tags)
return clock
