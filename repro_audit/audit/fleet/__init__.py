"""`fleet`: which machines of a Dask cluster disagree?"""
