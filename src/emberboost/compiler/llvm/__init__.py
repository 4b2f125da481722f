"""Turn plain Python functions of numbers, arrays and records into machine code, through LLVM."""
