"""Steps for dense products that BLAS could run only on a permuted copy, such as the MTTKRP of a dense tensor.

They become register-tiled GEMMs that read the tensor in place.
"""

import math

from tcomp.ir.algebra import Access, accesses
from tcomp.ir.plan import Step
from tcomp.ir.precision import doubled, safe_pair_terms
from tcomp.ir.values import Contraction
from tcomp.plan.cost.pricing import pairwise_products
from tcomp.plan.problem import Problem
from tcomp.plan.search.devices import device_of

_WORTH_COMPILING = 10_000_000  # multiplications, over all the runs
_TILE_ROWS = 8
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
    if len(tensors) != 1 or any(access.free != access.indices or lane in access.indices[:-1] for access in used):
        return None
    holders = [access for access in used if len(access.indices) > 1 and set(contraction.summed) <= set(access.indices)]
    return max(holders, key=lambda held: (lane not in held.indices, graph.type_of(held).block_bytes), default=None)


def blas_type(problem: Problem, contraction: Contraction) -> str:
    """The type in which a product is added up: double precision if one of its sums is too long for single."""
    lengths, dtype = problem.graph.lengths(contraction.factors), contraction.type.dtype
    for first, second, kept in pairwise_products(contraction, lengths):
        terms = math.prod(lengths[index] for index in (first | second) - kept)
        if terms > safe_pair_terms(first, second, kept, lengths):
            return doubled(dtype)
    return dtype


def dense_step(problem: Problem, contraction: Contraction) -> Step | None:
    """Return a step that computes the product in generated code, or None to leave it to BLAS."""
    if not device_of(problem).compiles_dense_products:
        return None
    return _tiled_step(problem, contraction) or _streaming_step(problem, contraction)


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
    if lane in core.indices or not rows:  # nothing is read twice, so stream through the tensor
        stored = [index for index in core.indices if index != lane]
        if graph.type_of(core).block_bytes <= last_cache / 2:  # any order reads it fast, so keep the sums in registers
            stored = [*(index for index in contraction.indices if index in rows), *summed]
        return Step(loops=(*stored, *columns, lane), lane=lane)

    jam = max(reversed(rows), key=lambda index: min(lengths[index], _TILE_ROWS))
    inner = max(reversed(summed), key=lambda index: lengths[index] if lengths[index] <= _LONGEST_RUN else 0)
    outer = [index for index in core.indices if index not in (jam, inner)]
    if in_cache:
        outer.sort(key=summed.__contains__)
        kept = len(rows) - 1
        loops = (*columns, lane, *outer[:kept], jam, *outer[kept:], inner)
    else:  # a few fibres of the tensor stay in L1 while every column passes over them
        loops = (*outer, jam, *columns, lane, inner)
    return Step(loops=loops, lane=lane, jam=jam)
