"""Tables: Parquet, text files and data frames.

Every format describes its columns in a Header. `select` chooses the features from that, and
`decoding` turns Arrow batches of the chosen columns into blocks.
"""
