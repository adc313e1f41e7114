open_history()
call('HSET', history, 'floor', whole(tick()))
return clock
