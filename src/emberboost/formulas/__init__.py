"""What compiled code is written with, a user's loss included: `language` and `maths`."""
