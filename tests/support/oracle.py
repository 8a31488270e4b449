"""What an expression means, worked out on dense arrays by NumPy alone."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Term:
    """An expression as text, with its value over `indices` and where that value is present."""

    text: str
    indices: str
    value: np.ndarray
    present: np.ndarray
    sparse: frozenset
    all_sparse: bool

    def over(self, indices):
        """The value and its presence, transposed and padded so that they broadcast along `indices`."""
        own = "".join(index for index in indices if index in self.indices)
        missing = tuple(place for place, index in enumerate(indices) if index not in own)
        return [np.expand_dims(np.einsum(f"{self.indices}->{own}", a), missing) for a in (self.value, self.present)]

    def summed(self, index, explicit=True):
        axis = self.indices.index(index)
        text = f"sum({index}, {self.text})" if explicit else self.text
        value, present = self.value.sum(axis, dtype=self.value.dtype), self.present.any(axis)
        return Term(text, self.indices.replace(index, ""), value, present, self.sparse - {index}, self.all_sparse)

    def extremum(self, name, index, domain=None):
        """With a `domain`, the identity stands where there is no term, though the result is absent there."""
        whole = combine([domain, self], "+") if domain else self
        value, present = (np.broadcast_to(array, whole.value.shape) for array in self.over(whole.indices))
        present = np.broadcast_to(domain.over(whole.indices)[1], value.shape) if domain else present
        value, axis = value.astype(whole.value.dtype), whole.indices.index(index)
        limits = (
            (np.iinfo(value.dtype).min, np.iinfo(value.dtype).max) if value.dtype.kind == "i" else (-np.inf, np.inf)
        )
        found = getattr(np, name)(value, axis, initial=limits[name == "amin"], where=present if domain else True)
        text = f"{name}({index}{f' in {domain.text}' if domain else ''}, {self.text})"
        sparse = (domain or self).sparse - {index}
        return Term(text, whole.indices.replace(index, ""), found, present.any(axis), sparse, whole.all_sparse)

    def times(self, number):
        return replace(self, text=f"({number} * {self.text})", value=number * self.value)


def access(name, indices, value, present, sparse_axes):
    free = "".join(dict.fromkeys(indices))
    value, present = (np.einsum(f"{indices}->{free}", array) for array in (value, present))
    sparse = frozenset(indices[axis] for axis in sparse_axes)
    return Term(f"{name}({','.join(indices)})", free, value, present, sparse, bool(sparse_axes) or not indices)


def combine(terms, operator):
    indices = "".join(dict.fromkeys(index for term in terms for index in term.indices))
    value, present = terms[0].over(indices)
    for term in terms[1:]:
        other, other_present = term.over(indices)
        present = present & other_present if operator == "*" else present | other_present
        value = {"*": np.multiply, "+": np.add, "-": np.subtract}[operator](value, other)
        value = np.where(present, value, 0)
    sparse = (frozenset.union if operator == "*" else frozenset.intersection)(*(term.sparse for term in terms))
    text = f" {operator} ".join(term.text for term in terms)
    return Term(f"({text})", indices, value, present, sparse, all(term.all_sparse for term in terms))


def apply(text, function, terms, support):
    """`support` lists the terms of which one must be present for the result to be. With none, it always is."""
    indices = "".join(dict.fromkeys(index for term in terms for index in term.indices))
    values, presents = zip(*(term.over(indices) for term in terms), strict=True)
    value = np.asarray(function(*values))
    present = np.full(value.shape, not support)
    for place in support:
        present |= presents[place]
    sparse = frozenset.intersection(*(terms[place].sparse for place in support)) if support else frozenset()
    text, all_sparse = text.format(*(term.text for term in terms)), all(term.all_sparse for term in terms)
    return Term(f"({text})", indices, np.where(present, value, 0), present, sparse, all_sparse)


def contract_entries(tensor, indices, dense, result, lengths):
    """A sparse tensor of any shape times `dense`, pairs of an array and its indices, by one einsum over its entries."""
    at = dict(zip(indices, tensor.coords, strict=True))
    arrays, subscripts = [tensor.values], ["N"]
    for array, own in dense:
        stored, rest = [index for index in own if index in at], [index for index in own if index not in at]
        arrays.append(array.transpose([own.index(index) for index in stored + rest])[tuple(map(at.get, stored))])
        subscripts.append("N" * bool(stored) + "".join(rest))
    stored, rest = [index for index in result if index in at], [index for index in result if index not in at]
    terms = np.einsum(f"{','.join(subscripts)}->N{''.join(rest)}", *arrays)
    total = np.zeros([1, *(lengths[index] for index in stored + rest)], terms.dtype)
    np.add.at(total, (np.zeros(tensor.nnz, int), *map(at.get, stored)), terms)
    return total[0, ...].transpose([(stored + rest).index(index) for index in result])
