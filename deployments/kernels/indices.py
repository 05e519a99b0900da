"""Lists of a matrix's rows or columns, by which some of them are read without the others."""

from collections.abc import Sequence

import torch


def as_slice(indices: torch.Tensor) -> slice | torch.Tensor:
    """A slice if the indices are neighbours, since a slice of a tensor copies nothing."""
    start = int(indices[0])
    stop = start + len(indices)
    if torch.equal(indices, torch.arange(start, stop, dtype=indices.dtype)):
        return slice(start, stop)
    return indices


def select(
    tensor: torch.Tensor, rows: torch.Tensor | None, columns: torch.Tensor | None
) -> torch.Tensor:
    """Touches no other element of the tensor. None stands for all the rows, or all the columns."""
    row_index = slice(None) if rows is None else as_slice(rows)
    if columns is None:
        return tensor[row_index]
    column_index = as_slice(columns)
    if isinstance(row_index, torch.Tensor) and isinstance(column_index, torch.Tensor):
        return tensor[row_index[:, None], column_index]
    return tensor[row_index, column_index]


def among(outer: torch.Tensor | None, inner: torch.Tensor | None) -> torch.Tensor | None:
    """The indices of a selection from a selection. None stands for all."""
    if outer is None or inner is None:
        return inner if outer is None else outer
    return outer[inner]


def by_part(
    lengths: Sequence[int], rows: torch.Tensor
) -> tuple[dict[int, torch.Tensor], torch.Tensor]:
    """Finds some rows of matrices that have these lengths and are joined end to end.

    Returns each part's own rows, and the order that puts them all back as they were asked for.
    """
    own_rows = {}
    places = []
    start = 0
    for part, length in enumerate(lengths):
        is_inside = (rows >= start) & (rows < start + length)
        if is_inside.any():
            own_rows[part] = rows[is_inside] - start
            places.append(is_inside.nonzero().flatten())
        start += length
    return own_rows, torch.cat(places).argsort()
