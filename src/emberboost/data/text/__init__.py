"""Numbers, dates and times that are written as text, in a file or in a frame."""
