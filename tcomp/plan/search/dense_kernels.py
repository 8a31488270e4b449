"""Steps for dense products that BLAS could run only on a permuted copy, such as the MTTKRP of a dense tensor.

They become register-tiled GEMMs that read the tensor in place.
"""

import math

import numpy as np

from tcomp.ir.algebra import Access, accesses
from tcomp.ir.pairwise import cheapest_stack, is_gemm
from tcomp.ir.plan import Step
from tcomp.ir.precision import doubled, safe_pair_terms
from tcomp.ir.values import Contraction
from tcomp.plan.cost.pricing import dense_product_cost, pairs_of
from tcomp.plan.problem import Problem
from tcomp.plan.search.devices import device_of

_WORTH_COMPILING = 10_000_000  # multiplications, over all the runs
_MUCH = 1 / 4  # of the time of all the dense products
_TILE_ROWS, _FEW_LANES = 8, 8
# BLAS copies a matrix into panels. Times so few columns, the copy of one so large takes longer than the product.
_SKINNY, _WORTH_SPARING = 32, 1 << 20
_LONG_RUN = 32  # An innermost sum of this many terms hides the work at its ends.
_BLOCK_BYTES = 2 << 20  # The most of a tensor that a thread fetches ahead, or reads again for each tile of columns.
_LONGEST_RUN = 4096  # The most terms in the innermost sum. With more, the rows that it reads leave the cache.


def core_of(problem: Problem, contraction: Contraction) -> Access | None:
    """Return the operand that has every summed index, if this is a product that generated code should run."""
    graph, used = problem.graph, accesses(*contraction.factors)
    if not graph.is_dense_product(contraction) or contraction.type.dtype not in ("float32", "float64"):
        return None
    if not contraction.summed or not contraction.indices or contraction.type.shape[-1] < 2:
        return None
    if math.prod(graph.lengths(used).values()) * problem.preferences.runs < _WORTH_COMPILING:
        return None
    lane, tensors = contraction.indices[-1], [access for access in used if len(access.indices) > 2]
    if not tensors and len(used) == 2 and contraction.type.shape[-1] <= _SKINNY:
        tensors = [one for one in used if lane not in one.indices and graph.type_of(one).block_bytes >= _WORTH_SPARING]
    if len(tensors) > 1:
        tensors = [access for access in tensors if not _is_stack_of_factors(access, contraction)]
    if len(tensors) != 1 or any(access.free != access.indices or lane in access.indices[:-1] for access in used):
        return None
    holders = [access for access in used if len(access.indices) > 1 and set(contraction.summed) <= set(access.indices)]
    core = max(holders, key=lambda held: (lane not in held.indices, graph.type_of(held).block_bytes), default=None)
    # Operands that bring the result different indices make a chain of products, which one nest would do badly.
    brought = {frozenset(access.indices).difference(core.indices) for access in used} if core else set()
    return core if len(brought - {frozenset()}) <= 1 else None


def _is_stack_of_factors(access: Access, contraction: Contraction) -> bool:
    """Whether its first index only numbers blocks of columns, so that it comes wherever the last one does."""
    columns = {access.indices[0], contraction.indices[-1]}
    are_together = all(len(columns.intersection(other.indices)) != 1 for other in accesses(*contraction.factors))
    return len(access.indices) == 3 and len(columns) == 2 and columns <= set(contraction.indices) and are_together


def blas_type(problem: Problem, contraction: Contraction) -> str:
    """The type in which a product is added up: double precision if one of its sums is too long for single."""
    lengths, dtype = problem.graph.lengths(contraction.factors), contraction.type.dtype
    for pair in pairs_of(contraction, lengths):
        terms = math.prod(lengths[index] for index in pair.indices if index not in pair.kept)
        if terms > safe_pair_terms(set(pair.operands[0]), set().union(*pair.operands[1:]), set(pair.kept), lengths):
            return doubled(dtype)
    return dtype


def dense_steps(problem: Problem) -> dict[str, Step]:
    """Return steps for the dense products that generated code should run. The others are left to BLAS."""
    if not device_of(problem).compiles_dense_products:
        return {}
    products = [value for value in problem.graph.contractions if problem.graph.is_dense_product(value)]
    steps = {
        value.name: step
        for value in products
        if (step := _tiled_step(problem, value) or _streaming_step(problem, value))
    }
    times = {value.name: dense_product_cost(problem, value).time for value in products}
    # BLAS's threads and ours slow each other, so a program that needs BLAS anyway gives it all that it runs as well.
    needs_blas = sum(times[name] for name in steps) < (1 - _MUCH) * sum(times.values())
    return (
        {} if needs_blas and all(_is_one_gemm(problem, value) for value in products if value.name in steps) else steps
    )


def _is_one_gemm(problem: Problem, value: Contraction) -> bool:
    """Whether BLAS can run it in one call, with no permuted copy."""
    operands = [access.indices for access in value.accesses]
    if not is_gemm(operands, value.indices):
        return False
    stack = cheapest_stack(operands[0], operands[1], value.indices, problem.graph.lengths(value.factors))
    return not stack.outer and not any(stack.copied)


def _streaming_step(problem: Problem, contraction: Contraction) -> Step | None:
    """Make one pass over an operand that has every index, if a long sum would force BLAS to work in blocks."""
    graph, used = problem.graph, accesses(*contraction.factors)
    if len(used) > 2 or blas_type(problem, contraction) == contraction.type.dtype:
        return None
    lengths = graph.lengths(used)
    core = next((access for access in used if sorted(access.indices) == sorted(lengths)), None)
    if core is None or any(access.free != access.indices for access in used):
        return None
    if math.prod(lengths.values()) * problem.preferences.runs < _WORTH_COMPILING:
        return None
    lane = next(index for index in reversed(core.indices) if lengths[index] > 1)
    return Step(loops=(*(index for index in core.indices if index != lane), lane), lane=lane)


def _tiled_step(problem: Problem, contraction: Contraction) -> Step | None:
    if (core := core_of(problem, contraction)) is None:
        return None
    graph, (_, cache, last_cache) = problem.graph, problem.machine.caches
    lengths, lane = graph.lengths(contraction.factors), contraction.indices[-1]
    others = [access for access in accesses(*contraction.factors) if access is not core]
    in_cache = graph.type_of(core).block_bytes <= cache
    is_gemm = lane not in core.indices and len(others) == 1
    if not others or (is_gemm and not in_cache and graph.type_of(others[0]).block_bytes > last_cache / 2):
        return None  # a plain sum, or a GEMM that needs the cache blocking of BLAS
    columns = [index for index in contraction.indices if index not in core.indices and index != lane]
    rows = [index for index in core.indices if index in contraction.indices and index != lane]
    summed = [index for index in core.indices if index in contraction.summed]
    if is_gemm and not in_cache and not columns and len(rows) == len(summed) == 1 and core.indices[0] in summed:
        # A tile would read a strip of the matrix's columns. One pass along its rows suits only a few lanes.
        return Step(loops=(*core.indices, lane), lane=lane) if lengths[lane] <= _FEW_LANES else None
    if lane in core.indices or not rows:  # nothing is read twice, so stream through the tensor
        stored = [index for index in core.indices if index != lane]
        if graph.type_of(core).block_bytes <= last_cache / 2:  # any order reads it fast, so keep the sums in registers
            stored = [*(index for index in contraction.indices if index in rows), *summed]
        return Step(loops=(*stored, *columns, lane), lane=lane)

    jam = max(reversed(rows), key=lambda index: min(lengths[index], _TILE_ROWS))
    inner = max(reversed(summed), key=lambda index: lengths[index] if lengths[index] <= _LONGEST_RUN else 0)
    if in_cache:
        outer = sorted((index for index in core.indices if index not in (jam, inner)), key=summed.__contains__)
        kept = len(rows) - 1
        return Step(loops=(*columns, lane, *outer[:kept], jam, *outer[kept:], inner), lane=lane, jam=jam)

    # A few rows of the tensor stay in cache while every column passes over them.
    if core.indices[-1] in summed and _LONG_RUN <= lengths[core.indices[-1]] <= _LONGEST_RUN:
        inner = core.indices[-1]
    block = core.indices[min(core.indices.index(jam), core.indices.index(inner)) :]
    between = [index for index in block if index not in (jam, inner)]
    size = math.prod(_TILE_ROWS if index == jam == block[0] else lengths[index] for index in block)
    is_compact = set(between) <= set(summed) and size * np.dtype(contraction.type.dtype).itemsize <= _BLOCK_BYTES
    inside = (*between, inner) if is_compact else (inner,)
    outer = [index for index in core.indices if index not in (jam, *inside)]
    return Step(loops=(*outer, jam, *columns, lane, *inside), prefetch=(jam,) * is_compact, lane=lane, jam=jam)
