"""Removes the units and offsets of features, so that one ℓ1 penalty suits them all."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._typing import BoolArray, FloatArray, IntArray
from .._validation import set_read_only
from ..problems.matrices import SPARSE_DENSITY, FeatureMatrix, convert_to_dense
from ..problems.transitions import Transitions

# The most by which a feature's scale may exceed its largest logged absolute value.
_MAX_EXTRAPOLATION = 30


def replace_features(
    data: Transitions, phi: FeatureMatrix, phi_next: FeatureMatrix
) -> Transitions:
    """Return the transitions of ``data`` with other features."""
    return Transitions(
        phi, phi_next, data.reward, data.gamma, data.ratio, data.terminated, data.truncated
    )


def _estimate_scale(
    magnitudes: FeatureMatrix, blocks: IntArray
) -> tuple[FloatArray, BoolArray]:
    """Return an estimate of each column's maximum over all states, logged or not.

    A radial basis function centred far from the logged states has a tiny logged maximum.
    Dividing by that would permit a huge weight, and huge values nearer the centre. Such a
    maximum is far above those of most ``blocks``, so it is multiplied by its ratio to the
    upper quartile of the blocks' maxima. Indicators are exempt: their maximum is known.

    Returns:
        The estimates, and a mask of the columns that are negligible in most blocks.
    """
    block_maxima = np.sort(
        [
            convert_to_dense(magnitudes[blocks == block].max(axis=0))
            for block in np.unique(blocks)
        ],
        axis=0,
    )
    maximum, upper_quartile = block_maxima[-1], block_maxima[3 * len(block_maxima) // 4]
    nonzero_count = (magnitudes != 0).sum(axis=0)
    is_indicator = np.isclose(magnitudes.sum(axis=0) / maximum, nonzero_count, rtol=1e-9)
    typical = np.where(is_indicator & (nonzero_count > 1), maximum, upper_quartile)
    floor = maximum / _MAX_EXTRAPOLATION
    return maximum * (maximum / np.maximum(typical, floor)), upper_quartile < floor


def _find_distinct_columns(phi: FeatureMatrix, phi_next: FeatureMatrix) -> IntArray:
    """Return the sorted indices of the columns that repeat no earlier one, up to sign.

    Columns are compared by random projections, rounded to single precision.
    """
    left, right = np.random.default_rng(0).standard_normal((2, 4, phi.shape[0]))
    fingerprints = np.abs(left @ phi + right @ phi_next).astype(np.float32)
    return np.sort(np.unique(fingerprints, axis=1, return_index=True)[1])


class StandardizedLog(NamedTuple):
    """Transitions with features (φ − offset · constant feature) / scale.

    Attributes:
        columns: The original index of each feature.
        has_constant: Whether the last feature is the constant one.
        is_uncertain: The features whose logged values do not determine their scale.
    """

    data: Transitions
    columns: IntArray
    has_constant: bool
    offset: FloatArray
    scale: FloatArray
    is_uncertain: BoolArray


def standardize_features(data: Transitions, blocks: IntArray) -> StandardizedLog:
    """Return the log with features (φ − offset) / scale, and any constant feature last.

    A feature is dropped if it is zero in every row, or a multiple of an earlier one. If
    there is a constant, a feature that never reaches zero is shifted until it does, which
    leaves sparse features sparse. ``blocks`` groups the rows for estimating the scales.
    """
    # The number of nonzeros decides, so that dense and sparse logs agree.
    is_sparse = (data.phi != 0).sum() < SPARSE_DENSITY * math.prod(data.phi.shape)
    convert = sparse.csr_array if is_sparse else convert_to_dense
    phi, phi_next = convert(data.phi), convert(data.phi_next)

    minimum, maximum = convert_to_dense(phi.min(axis=0)), convert_to_dense(phi.max(axis=0))
    constants = np.flatnonzero((minimum == maximum) & (maximum != 0))[:1]
    columns = np.append(np.flatnonzero(minimum < maximum), constants)
    if not columns.size:
        raise ValueError("data has no feature to select: phi is zero in every row")
    if not np.array_equal(columns, np.arange(data.n_features)):
        phi, phi_next = phi[:, columns], phi_next[:, columns]

    # In multiples of the constant feature, which may be zero in phi_next.
    offset = np.zeros(len(columns))
    if constants.size:
        offset[:-1] = np.clip(0, minimum, maximum)[columns[:-1]] / maximum[constants]
    if offset.any():
        multiples = convert(offset[None])
        phi, phi_next = (rows - rows[:, [-1]] @ multiples for rows in (phi, phi_next))

    scale, is_uncertain = _estimate_scale(abs(phi), blocks)
    phi, phi_next = (convert(rows * (1 / scale)) for rows in (phi, phi_next))
    distinct = _find_distinct_columns(phi, phi_next)
    if len(distinct) < len(columns):
        phi, phi_next = phi[:, distinct], phi_next[:, distinct]
    if not is_sparse:  # validation does not copy an array that the library owns
        phi, phi_next = set_read_only(phi), set_read_only(phi_next)
    return StandardizedLog(
        replace_features(data, phi, phi_next),
        columns[distinct],
        bool(constants.size),
        offset[distinct],
        scale[distinct],
        is_uncertain[distinct],
    )
