"""Sum per-pair terms on CUDA in one pass. Importing this module registers the kernel."""

import torch

from weighin.backends.torch.devices import can_run_kernels, to_tensor
from weighin.backends.torch.kernels import accumulate_pairs
from weighin.core.arrays import FloatArray
from weighin.evaluation.reducers.pair_summation import (
    PairSummation,
    PairSums,
    TermChange,
    sum_single_term,
)

_BLOCK_ROW_COUNT = 256


@sum_single_term.register
def _sum_with_triton(
    terms: torch.Tensor,
    summation: PairSummation,
    donors: torch.Tensor,
    change: TermChange | None,
    weights: FloatArray | None,
) -> PairSums:
    if not can_run_kernels(terms.device):
        return sum_single_term.dispatch(object)(terms, summation, donors, change, weights)
    feature_count, row_count, repeat_count = donors.shape
    block_count = -(-row_count // _BLOCK_ROW_COUNT)
    by_row, by_donor = terms.new_zeros((2, feature_count, row_count))
    squares = terms.new_empty((feature_count, block_count, 3))
    with torch.cuda.device_of(terms):
        accumulate_pairs[block_count, feature_count](
            terms.contiguous(),
            change and change.baseline.contiguous(),
            change.sign if change else 1.0,
            change and change.scales,
            None if weights is None else summation.load_array(weights, terms),
            to_tensor(donors, terms.device).contiguous(),
            by_row,
            by_donor,
            squares,
            row_count,
            repeat_count,
            _BLOCK_ROW_COUNT,
        )
    donor_squares = by_donor.square() @ summation.load_array(summation.inverse_donor_counts, terms)
    units = summation.load_array(summation.sampling_units, terms)
    by_unit = terms.new_zeros((feature_count, summation.unit_count))
    by_unit.index_add_(1, units, by_donor.add_(by_row))
    sums = torch.hstack([squares.sum(dim=1), donor_squares[:, None], by_unit]).cpu().numpy()
    return PairSums(by_row, sums[:, 4:], sums[:, [0, 1, 3, 2]].T)
