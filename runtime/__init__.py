"""The runtime: machine code, buffers, task tables and the thread pool."""
