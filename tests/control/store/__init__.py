# Text that would break a query if it were not passed as a parameter.
AWKWARD = "O'Brien\"; DROP TABLE keys; -- 🦩 %s"
