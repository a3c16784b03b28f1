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

from fusers.native import Floats, IntRows, Ints, Struct, bits, compiled, from_bits, unsigned

CELL = 4  # words in a cell: its place (0 while empty), then its limbs from low to high
MAX_TERMS = 2**31 - 1  # more could overflow a limb

_LIMB = 2**32 - 1
_OFFSET = 57  # puts the terms from 2**-24 to 2**8 at one place, which is the fast case
_NOT_FINITE = 127
_MANY_TERMS, _FEW_CELLS = 16, 16


@compiled
def _split(term: float) -> tuple[int, int, int, int]:
    """A term's place, and its limbs."""
    word = bits(term)
    exponent = (word >> 52) & 0x7FF
    mantissa = (word & (2**52 - 1)) | (min(exponent, 1) << 52)
    position = max(exponent, 1) + _OFFSET
    place = _NOT_FINITE if exponent == 0x7FF else (position >> 5) & -int(mantissa != 0)
    shift, sign = position & 31, word >> 63
    upper = mantissa >> (32 - shift)
    low = ((mantissa & _LIMB) << shift) & _LIMB
    return place, _signed(low, sign), _signed(upper & _LIMB, sign), _signed(upper >> 32, sign)


@compiled
def _signed(limb: int, sign: int) -> int:
    return (limb ^ sign) - sign


@compiled
def add(sums: IntRows, index: int, term: float) -> None:
    """Add a term to cell `index`."""
    place, low, middle, high = _split(term)
    _combine(sums, index, place, low, middle, high)


@compiled
def _combine(sums: IntRows, index: int, place: int, low: int, middle: int, high: int) -> None:
    cell = sums[unsigned(index)]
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


class Terms(Struct):
    """A block of terms, split once so that it can be added by index to many vectors."""

    values: Floats
    count: int
    limbs: IntRows
    place: int  # that all the non-zero terms share; 0 if they do not, or if any is negative
    coarse: int  # whether only high limbs are used, as by the terms 0 and 1


@compiled
def split(terms: Terms, count: int) -> None:
    """Take the first `count` of `terms.values`."""
    terms.count, terms.place = count, 0
    if count < _MANY_TERMS:
        return
    lows, middles, highs = terms.limbs[0], terms.limbs[1], terms.limbs[2]
    highest = signs = fine = 0
    lowest = _NOT_FINITE
    for j in range(count):
        place, low, middle, high = _split(terms.values[j])
        lows[j], middles[j], highs[j] = low, middle, high
        highest, lowest = max(highest, place), min(lowest, (place - 1) & _NOT_FINITE)
        signs, fine = signs | bits(terms.values[j]), fine | low | middle
    terms.place, terms.coarse = highest * (highest == lowest + 1 and signs >= 0), fine == 0


@compiled
def add_terms(sums: IntRows, indices: Ints, terms: Terms) -> None:
    """Add each term to the cell that its index names. It gives the same bits as `add`."""
    if not terms.place or len(sums) > _FEW_CELLS:
        for j in range(terms.count):
            add(sums, indices[j], terms.values[j])
        return
    for i in range(len(sums)):  # a vector pass for each cell beats scattered stores
        low = middle = 0
        high = _pick(terms.limbs[2], indices, i, terms.count)
        if not terms.coarse:
            low = _pick(terms.limbs[0], indices, i, terms.count)
            middle = _pick(terms.limbs[1], indices, i, terms.count)
        _combine(sums, i, terms.place * ((low | middle | high) != 0), low, middle, high)


@compiled
def _pick(limbs: Ints, indices: Ints, index: int, count: int) -> int:
    total = 0
    for j in range(count):
        total += limbs[j] & -int(indices[j] == index)
    return total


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
        limbs = sums[i, 3] * 2.0**64 + sums[i, 2] * 2.0**32 + sums[i, 1]
        # The low limb's unit is 2**(32 place - _OFFSET - 1075). Its square root is always normal.
        root = from_bits((16 * place - (_OFFSET + 1075) // 2 + 1023) << 52)
        totals[i] = math.nan if place == _NOT_FINITE else limbs * root * root
