"""From the loop IR of a task to that of a GPU's threads, and on to LLVM IR for NVPTX."""
