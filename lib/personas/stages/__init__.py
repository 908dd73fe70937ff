"""One module a stage: DataFrames in, DataFrames or fitted parts out."""
