SELECT id, customer_id, placed_on, total FROM orders
