"""One reader for each family of files. Each returns listings of unchecked records."""
