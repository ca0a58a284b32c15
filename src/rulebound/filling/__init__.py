"""`fill`: completing a column of a sheet from the rows that have an answer."""
