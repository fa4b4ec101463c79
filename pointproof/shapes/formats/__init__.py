"""One module a file format. Each reader maps `(data: bytes, limits)` to a Shape that is yet to be checked."""
