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

import numpy as np

from fusers.native import (
    Floats,
    IntRows,
    Ints,
    Struct,
    bits,
    choose,
    compiled,
    compiled_apart,
    from_bits,
    seldom,
    unsigned,
)
from fusers.native.specialising import array_at, on_stack

CELL = 4  # words in a cell: its place (0 while empty), then its limbs from low to high
MAX_TERMS = 2**31 - 1  # more could overflow a limb

_LIMB = 2**32 - 1
_OFFSET = 57  # puts the terms from 2**-24 to 2**8 at one place, which is the fast case
_NOT_FINITE = 127
_USUAL, _HIGH_OF_ONE = 33, 2**12  # that place, and the high limb of 1.0
_MANY_TERMS = 8
_FEW_CELLS, _FEW_COUNTS = 5, 84  # Up to so many, vector passes over the terms beat scattering them.
# Terms that are 0 or 1 are counted, for several cells at once, in fields of one word.
_FIELD, _FIELD_MASK, _FIELDS = 9, 2**9 - 1, 7
# Other terms are kept in two words. One has the low limb, room for that to grow, and what fits of
# the high limb. The other has the middle limb, which grows into the high limb above it.
_WIDE, _WIDE_MASK = 40, 2**40 - 1
_PACKED = 256  # So many terms can be added before a field overflows, in either form.
_UNSPLIT, _BINARY, _SPLIT, _MOSTLY_SPLIT = range(4)
# In a message, a cell's first word has its place, a flag and its index. With the flag, its limbs
# follow. Without, it has only a small high limb, as a count has, which lies above the index.
_PLACE_MASK, _HAS_LIMBS, _INDEX_AT, _HIGH_AT = 127, 128, 8, 40
_MANY_CELLS = 1024  # Among so many, most are empty or else the terms cost more than the cells.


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
    """Add a term to cell `index`.

    Sums in one dimension are plain floats, for a caller that knows its additions to be exact.
    """
    if sums.ndim == 1:
        for i in range(len(sums)):  # This lets them stay in registers, which have no index.
            sums[i] += term if i == index else 0.0
    else:
        place, low, middle, high = _split(term)
        _combine(sums, index, place, low, middle, high)


@compiled
def _combine(sums: IntRows, index: int, place: int, low: int, middle: int, high: int) -> None:
    i = unsigned(index)
    held = sums[i, 0]
    # Neither is empty, and their places differ. LLVM would test each signed factor on its own.
    if seldom(unsigned(held) * unsigned(place) * unsigned(held ^ place) != 0):
        _combine_apart(sums, index, place, low, middle, high)
    else:
        sums[i, 0] = held | place
        sums[i, 1] += low
        sums[i, 2] += middle
        sums[i, 3] += high


@compiled_apart
def _combine_apart(sums: IntRows, i: int, place: int, low: int, middle: int, high: int) -> None:
    """Move whichever of a cell and a term is at the lower place up to the other's, and add."""
    if place > sums[i, 0]:
        sums[i, 0], place = place, sums[i, 0]
        sums[i, 1], sums[i, 2], sums[i, 3], low, middle, high = (
            low, middle, high, sums[i, 1], sums[i, 2], sums[i, 3]
        )  # fmt: skip
    gap = sums[i, 0] - place
    sums[i, 1] += middle if gap == 1 else high if gap == 2 else 0
    sums[i, 2] += high if gap == 1 else 0


class Terms(Struct):
    """A block of terms, split once so that it can be added by index to many vectors."""

    values: Floats
    count: int
    limbs: IntRows  # two words for each term at the usual place, and zeros for any other
    form: int
    low: int  # These are the totals of the limbs.
    middle: int
    high: int


@compiled
def _usual_shift(word: int) -> int:
    """The exponent of the float with these bits, counted from the lowest at the usual place."""
    return (unsigned(word) >> unsigned(52)) + unsigned(_OFFSET - 32 * _USUAL)


@compiled
def _is_usual(word: int) -> bool:
    """Whether the float with these bits is positive, and at the usual place."""
    return _usual_shift(word) < unsigned(32)


@compiled
def split(terms: Terms, count: int, total: IntRows) -> None:
    """Take the first `count` of `terms.values`, and add them all to the first cell of `total`."""
    terms.count, values, limbs = count, terms.values, terms.limbs
    ones, odd = 0, int(count < _MANY_TERMS or values[0] * (1 - values[0]) != 0)
    for j in range(0 if odd else count):
        limbs[0, j] = one = int(values[j] == 1)
        ones, odd = ones + one, odd | (0 if one else bits(values[j]))
    if odd:
        _split_any(terms, total)
    else:
        terms.form = _BINARY
        _add_count(total, 0, ones)


@compiled_apart
def _split_any(terms: Terms, total: IntRows) -> None:
    values, limbs, terms.form = terms.values, terms.limbs, _UNSPLIT
    if terms.count >= _MANY_TERMS:
        low = high = odd = 0
        uppers = unsigned(0)
        for j in range(terms.count):
            word = bits(values[j])
            usual, shift = _is_usual(word), _usual_shift(word) & unsigned(31)
            mantissa = unsigned((word & (2**52 - 1) | 2**52) & -int(usual))
            upper = int(np.int64(mantissa >> (unsigned(32) - shift)))
            a, c = int(np.int64(mantissa << shift)) & _LIMB, upper >> 32
            limbs[0, j], limbs[1, j] = a | c << _WIDE, upper
            low, uppers, high = low + a, uppers + unsigned(upper), high + c
            odd |= 0 if usual else word
        terms.low, terms.middle, terms.high = low, uppers - unsigned(high << 32), high
        terms.form = _MOSTLY_SPLIT if odd else _SPLIT
        _add_limbs(total, 0, terms.low, terms.middle, terms.high)
    for j in range(terms.count if terms.form != _SPLIT else 0):
        if terms.form == _UNSPLIT or not _is_usual(bits(values[j])):
            add(total, 0, values[j])


@compiled
def add_terms(sums: IntRows, indices: Ints, terms: Terms) -> None:
    """Add each term to the cell that its index names. It gives the same bits as `add`."""
    if sums.ndim == 1 or terms.count == 1:
        add(sums, indices[0], terms.values[0])
    elif terms.form == _BINARY and len(sums) <= _FEW_COUNTS:
        _count_ones(sums, indices, terms, 0)
    elif terms.form == _SPLIT and len(sums) <= _FEW_CELLS and terms.count <= _PACKED:
        _gather_limbs(sums, indices, terms)
    else:
        _scatter(sums, indices, terms)


@compiled
def add_counts(sums: IntRows, indices: Ints, terms: Terms) -> None:
    """Like `add_terms`, with 1 in place of every term."""
    if sums.ndim == 1 or terms.count == 1:
        add(sums, indices[0], 1.0)
    elif terms.count >= _MANY_TERMS and len(sums) <= _FEW_COUNTS:
        _count_ones(sums, indices, terms, 1)
    else:
        for j in range(terms.count):
            add(sums, indices[j], 1.0)


@compiled
def _count_ones(sums: IntRows, indices: Ints, terms: Terms, every: int) -> None:
    first, start, ones = 0, 0, terms.limbs[0]
    while start < terms.count:
        counts = unsigned(0)
        for j in range(unsigned(start), unsigned(min(start + _PACKED, terms.count))):
            # What lands beyond the last whole field is never read.
            one, shift = unsigned(every or ones[j]), unsigned(_FIELD * (indices[j] - first))
            counts += unsigned(choose(shift < unsigned(64), one << shift, 0))
        for cell in range(first, min(first + _FIELDS, len(sums))):
            _add_count(sums, cell, int(np.int64(counts)) & _FIELD_MASK)
            counts >>= unsigned(_FIELD)
        first += _FIELDS
        if first >= len(sums):
            first, start = 0, start + _PACKED


@compiled_apart
def _gather_limbs(sums: IntRows, indices: Ints, terms: Terms) -> None:
    """Go over the terms once for each cell. The last one gets what is left of the totals."""
    low, middle, high = terms.low, terms.middle, terms.high
    for i in range(len(sums) - 1):
        a = b = 0
        for j in range(terms.count):
            own = -int(indices[j] == i)
            a, b = a + (terms.limbs[0, j] & own), b + (terms.limbs[1, j] & own)
        a, b, c = _limbs(a, b)
        _add_limbs(sums, i, a, b, c)
        low, middle, high = low - a, middle - b, high - c
    _add_limbs(sums, len(sums) - 1, low, middle, high)


@compiled_apart
def _scatter(sums: IntRows, indices: Ints, terms: Terms) -> None:
    packed = terms.form in (_SPLIT, _MOSTLY_SPLIT) and len(sums) <= min(terms.count, _PACKED)
    words = on_stack(np.int64, 2, _PACKED)
    for start in range(0, terms.count if packed else 0, _PACKED):
        for i in range(len(sums)):
            words[0, i] = words[1, i] = 0
        for j in range(unsigned(start), unsigned(min(start + _PACKED, terms.count))):
            own = unsigned(indices[j])
            words[0, own] += terms.limbs[0, j]
            words[1, own] += terms.limbs[1, j]
        for i in range(len(sums)):
            low, middle, high = _limbs(words[0, i], words[1, i])
            _add_limbs(sums, i, low, middle, high)
    for j in range(0 if packed and terms.form == _SPLIT else terms.count):
        if not (packed and _is_usual(bits(terms.values[j]))):
            add(sums, indices[j], terms.values[j])


@compiled
def _limbs(a: int, b: int) -> tuple[int, int, int]:
    """The totals of some terms' limbs, from those of their two words."""
    middle = (b - (a >> _WIDE << 32)) & _WIDE_MASK
    return a & _WIDE_MASK, middle, (b - middle) >> 32


@compiled
def _add_limbs(sums: IntRows, i: int, low: int, middle: int, high: int) -> None:
    """Add to a cell the totals of some terms at the usual place, of which there may be none."""
    _combine(sums, i, _USUAL * (middle | high != 0), low, middle, high)


@compiled
def _add_count(sums: IntRows, i: int, count: int) -> None:
    _add_limbs(sums, i, 0, 0, count * _HIGH_OF_ONE)


@compiled
def merge(sums: IntRows, other: IntRows) -> None:
    """Add every cell of `other` to the same cell of `sums`."""
    for i in range(len(sums)):
        _combine(sums, i, other[i, 0], other[i, 1], other[i, 2], other[i, 3])


@compiled
def pack(sums: IntRows, message: Ints) -> None:
    """Write the cells that are not empty, in one word more than `sums` has at most.

    The time to reach another core grows with the words, and the first says how many there are.
    """
    end = 1
    for i in range(len(sums)):
        place, at = sums[i, 0], unsigned(end)
        if len(sums) > _MANY_CELLS and not place:
            continue
        head, low, middle, high = i << _INDEX_AT | place, sums[i, 1], sums[i, 2], sums[i, 3]
        if low | middle | high >> (63 - _HIGH_AT) | head >> _HIGH_AT:
            message[at], message[end + 1] = head | _HAS_LIMBS, low
            message[end + 2], message[end + 3] = middle, high
            end += CELL
        else:
            message[at] = high << _HIGH_AT | head
            end += place != 0  # Among few cells, a branch on this would be mispredicted.
    message[0] = end


@compiled
def merge_packed(sums: IntRows, message: Ints) -> None:
    """Like `merge`, for cells that `pack` has written."""
    at, end = 1, message[0]
    while at < end:
        head = message[unsigned(at)]
        if head & _HAS_LIMBS:
            low, middle, high = message[at + 1], message[at + 2], message[at + 3]
            at += CELL
        else:
            low, middle, high, head = 0, 0, head >> _HIGH_AT, head & (2**_HIGH_AT - 1)
            at += 1
        _combine(sums, head >> _INDEX_AT, head & _PLACE_MASK, low, middle, high)


@compiled
def evaluate(sums: IntRows, totals: Floats) -> None:
    """Round every cell to a float."""
    for i in range(len(totals)):
        totals[i] = _value(sums, i)


@compiled
def drain(sums: IntRows, totals: Floats) -> None:
    """Round every cell to a float, and leave it empty."""
    cells = array_at(sums, len(sums), CELL)  # LLVM then knows how far apart they are.
    for i in range(len(totals)):
        if len(totals) > _MANY_CELLS and not cells[i, 0]:
            totals[i] = 0.0
            continue
        totals[i] = _value(cells, i)
        for k in range(CELL):
            cells[i, k] = 0


@compiled
def _value(sums: IntRows, i: int) -> float:
    place, limbs = sums[i, 0], sums[i, 3] * 2.0**64 + sums[i, 2] * 2.0**32 + sums[i, 1]
    # The low limb's unit is 2**(32 place - _OFFSET - 1075). Its square root is always normal.
    root = from_bits((16 * place - (_OFFSET + 1075) // 2 + 1023) << 52)
    return math.nan if place == _NOT_FINITE else limbs * root * root
