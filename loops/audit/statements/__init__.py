"""Check the writes against a statement, which is the service's own list of what it paid.

The gate cannot stop a payment that goes round it, but the statement shows one. `table` finds the rows of a CSV file,
`amounts` reads the numbers in a column, and `checking` gives each row its verdict.
"""
