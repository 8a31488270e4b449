"""The documented limits. They bound planning time and recursion depth; input that exceeds them is refused at once."""

MAX_ORDER = 16
MAX_OPERANDS = 256  # in one statement
MAX_NESTED_SUMS = 64  # around one operand, not counting the implicit sums of a statement that is a product
MAX_LOOPS = 64  # in one kernel
MAX_NESTING = 32
MAX_STATEMENTS = 256
MAX_SOURCE_CHARACTERS = 100_000
MAX_NAME_CHARACTERS = 100  # LLVM truncates long names, and escaping may turn one character into seven
MAX_LENGTH = 2**63 - 1  # of one axis; a shape's product may be larger
MAX_THREADS = 1024
MAX_TASKS_PER_THREAD = 16
MAX_TASKS = MAX_THREADS * MAX_TASKS_PER_THREAD
MAX_PROCESSES = 1 << 20  # in a forecast of a distributed decomposition
