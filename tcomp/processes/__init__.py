"""The processes that work on one tensor: a single one, or those of an MPI communicator; and their helper threads."""
