SELECT (SELECT count(*) FROM previous.orders) AS was, (SELECT count(*) FROM orders) AS now
WHERE now * 2 < was
