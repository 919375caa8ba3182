"""Operations on columns of strings and versions, computed once for each distinct value."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from policysched._compiler.scope import Value, is_missing, missing
from policysched._language import NUMERIC, Type, as_text
from policysched._model import Coded, Dictionary, Mask, Rows


class ResultDictionary:
    """Encodes one operation's results. It is reused, so that caches keyed by it stay valid."""

    def __init__(self) -> None:
        self._dictionary = Dictionary()

    def dictionary(self, rows: int, operands: Sequence[Value]) -> Dictionary:
        """Starts a new one once most of its entries must be out of use."""
        distinct = sum(len(each.dictionary) for each in operands if type(each) is Coded)
        if len(self._dictionary) > 2 * (rows + distinct) + 256:
            self._dictionary = Dictionary()
        return self._dictionary

    def choose(self, condition: Mask, then: Value, otherwise: Value) -> Coded:
        shared = self.dictionary(len(condition), (then, otherwise))
        codes = np.where(condition, _codes_in(shared, then), _codes_in(shared, otherwise))
        return Coded(codes, shared)

    def coalesce(self, value: Value, fallback: Value) -> Value:
        if type(value) is Coded:
            return self.choose(value.present(), value, fallback)
        return fallback if value is None else value

    def equal(self, left: Value, right: Value) -> Value:
        if type(left) is not Coded:
            if type(right) is not Coded:
                return left is not None and left == right
            left, right = right, left
        if type(right) is not Coded:
            code = left.dictionary.find(right)
            return code > 0 and left.codes == code
        shared = self.dictionary(len(left.codes), (left, right))
        return (_codes_in(shared, left) == _codes_in(shared, right)) & left.present()


def _codes_in(dictionary: Dictionary, value: Value) -> int | Rows:
    if type(value) is Coded:
        return value.map(dictionary, dictionary.encode, np.intp)
    return dictionary.encode(value)


def present(value: Value) -> Value:
    return value.present() if type(value) is Coded else value is not None


class Vectorized:
    """Extends a pure function of scalars to missing values, and to at most two columns."""

    def __init__(self, function: Callable[..., Value], result: Type) -> None:
        self._function = function
        self._missing = missing(result)
        self._dtype = np.bool_ if result is Type.BOOL else np.float64
        self._results = None if result is Type.BOOL or result in NUMERIC else ResultDictionary()

    def __call__(self, *operands: Value) -> Value:
        if Coded not in map(type, operands):
            return self._missing if None in operands else self._function(*operands)
        rows = next(len(each.codes) for each in operands if type(each) is Coded)
        if self._results is None:
            return self._spread(self, operands, self._dtype)
        results = self._results.dictionary(rows, operands)
        codes = self._spread(lambda *each: results.encode(self(*each)), operands, np.intp, results)
        return Coded(codes, results)

    def _spread(
        self, apply: Callable[..., Value], operands: Sequence[Value], dtype: type, *key: Hashable
    ) -> Value:
        places = [place for place, each in enumerate(operands) if type(each) is Coded]

        def with_values(*values: Value) -> Value:
            filled = list(operands)
            for place, value in zip(places, values, strict=True):
                filled[place] = value
            return apply(*filled)

        if len(places) == 1:
            scalars = [Coded if type(each) is Coded else each for each in operands]
            return operands[places[0]].map((self, *key, *scalars), with_values, dtype)
        return _by_pair(with_values, operands[places[0]], operands[places[1]], dtype)


def _by_pair(apply: Callable[..., Value], left: Coded, right: Coded, dtype: type) -> Value:
    width = len(right.dictionary)
    pairs, inverse = np.unique(
        left.codes.astype(np.int64) * width + right.codes, return_inverse=True
    )
    lefts, rights = left.dictionary.values, right.dictionary.values
    results = [apply(lefts[pair // width], rights[pair % width]) for pair in pairs.tolist()]
    return np.array(results, dtype).take(inverse)


def text_of(of: Type) -> Callable[[Value], Value]:
    """The function `string`, for values of one type."""
    if of is Type.STRING:
        return lambda value: value
    if of is Type.VERSION:
        return Vectorized(lambda parts: ".".join(map(str, parts)) or "0", Type.STRING)
    results = ResultDictionary()

    def one(value: Value) -> str | None:
        if of is Type.BOOL:
            return "true" if value else "false"
        return None if is_missing(value) else as_text(value, of)

    def convert(value: Value) -> Value:
        if not isinstance(value, np.ndarray):
            return one(value)
        distinct, inverse = np.unique(value, return_inverse=True)
        dictionary = results.dictionary(len(value), ())
        codes = np.array([dictionary.encode(one(each)) for each in distinct.tolist()], np.intp)
        return Coded(codes.take(inverse), dictionary)

    return convert


def ranks(versions: Value) -> Value:
    """Numbers in the same order as the versions."""
    if type(versions) is not Coded:
        return np.nan if versions is None else 0.0
    values = versions.dictionary.values
    by_code = np.full(len(values), np.nan)
    # Only those in use, so that a rank does not depend on what the dictionary once held.
    used = (np.bincount(versions.codes)[1:].nonzero()[0] + 1).tolist()
    by_code[sorted(used, key=values.__getitem__)] = np.arange(len(used))
    return by_code.take(versions.codes)
