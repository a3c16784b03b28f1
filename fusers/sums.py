"""Sums of floats that come out the same in any order and any grouping.

This is binned summation (after Demmel and Nguyen's reproducible sums) on integers. The binary
number line is cut, at fixed places, into limbs of 32 bits. A float's 53 bits lie in three adjacent
limbs. A cell holds the place of the highest limb that any term has used, and an integer total for
that limb and the two below. Limbs never carry into each other, and a lower limb is dropped for all
terms alike, so a cell depends only on the set of its terms.

One term is kept exactly. With n terms the error is under n units in the last place of the largest,
over the whole range of floats. An infinite or NaN term makes the sum NaN.
"""

import math

from fusers.native import Floats, IntRows, bits, compiled, from_bits

CELL = 4  # words in a cell: its place (0 while empty), then its limbs from low to high
MAX_TERMS = 2**31 - 1  # more could overflow a limb

_LIMB = 2**32 - 1
_OFFSET = 57  # puts the terms from 2**-24 to 2**8 at one place, which is the fast case
_NOT_FINITE = 127


@compiled
def add(sums: IntRows, index: int, term: float) -> None:
    """Add a term to cell `index`."""
    word = bits(term)
    exponent = (word >> 52) & 0x7FF
    mantissa = (word & (2**52 - 1)) | (min(exponent, 1) << 52)
    position = max(exponent, 1) + _OFFSET
    place = (position >> 5) * (mantissa != 0)
    if exponent == 0x7FF:
        place = _NOT_FINITE
    shift, sign = position & 31, (word >> 63) | 1
    upper = mantissa >> (32 - shift)
    low = ((mantissa & _LIMB) << shift) & _LIMB
    _combine(sums, index, place, sign * low, sign * (upper & _LIMB), sign * (upper >> 32))


@compiled
def _combine(sums: IntRows, index: int, place: int, low: int, middle: int, high: int) -> None:
    cell = sums[index]
    held = cell[0]
    if held * place * (held - place) != 0:  # neither is empty, and their places differ
        for _ in range(min(held - place, 3)):
            low, middle, high = middle, high, 0
        for _ in range(min(place - held, 3)):
            cell[1], cell[2], cell[3] = cell[2], cell[3], 0
    cell[0] = max(held, place)
    cell[1] += low
    cell[2] += middle
    cell[3] += high


@compiled
def merge(sums: IntRows, other: IntRows) -> None:
    """Add every cell of `other` to the same cell of `sums`."""
    for i in range(len(sums)):
        _combine(sums, i, other[i, 0], other[i, 1], other[i, 2], other[i, 3])


@compiled
def evaluate(sums: IntRows, totals: Floats) -> None:
    """Round every cell to a float."""
    for i in range(len(totals)):
        place = sums[i, 0]
        limbs = (sums[i, 3] * 2.0**32 + sums[i, 2]) * 2.0**32 + sums[i, 1]
        # The low limb's unit is 2**(32 place - _OFFSET - 1075). Its square root is always normal.
        root = from_bits((16 * place - (_OFFSET + 1075) // 2 + 1023) << 52)
        totals[i] = math.nan if place == _NOT_FINITE else limbs * root * root
