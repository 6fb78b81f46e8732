SELECT id, customer_id FROM orders ANTI JOIN (SELECT id AS customer_id FROM customers) USING (customer_id)
