"""What the readers of file formats share: the table of formats, opening a path, and inferring dtypes."""
