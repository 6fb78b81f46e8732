CREATE TABLE customers (id int PRIMARY KEY, name text, email text);
CREATE TABLE orders (id int PRIMARY KEY, customer_id int, placed_on date, total numeric(10, 2));

INSERT INTO customers VALUES (1, 'North depot', 'north@example.com'), (2, 'South depot', 'south@example.com');
INSERT INTO orders VALUES (10, 1, '2026-03-01', 19.90), (11, 1, '2026-03-02', 5.00), (12, 2, '2026-03-02', 120.45);
