"""Tables: Parquet, text files and data frames.

Every format describes its columns in a Header. `choosing` makes a Selection from that, and
`decoding` turns Arrow batches of the selected columns into blocks, less the rows that `filtering`
leaves out.
"""
