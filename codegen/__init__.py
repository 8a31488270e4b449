"""The back end: a scheduled kernel is lowered to loop IR, and that is written out as LLVM IR."""
