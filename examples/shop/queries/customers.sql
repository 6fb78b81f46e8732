-- The address stays in the source.
SELECT id, name FROM customers
