"""Running PTX on a GPU. CuPy does the memory, the launches and BLAS, and is imported only here."""
