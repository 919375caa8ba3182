"""Checks the declarations of queues, the names of pools, and `reclaim`."""

from collections.abc import Collection
from fractions import Fraction

from policysched._language.check import types
from policysched._language.check.fields import unknown_resource
from policysched._language.check.literals import read_name, read_number
from policysched._language.check.trees import Places, TreeChecker
from policysched._language.checked import Queue, Quota, Type
from policysched._language.diagnostics import ErrorCode, Report, did_you_mean, place, quote
from policysched._language.fields import RESOURCES, resource_type
from policysched._language.source import Span
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.file import ParsedFile

_SCALAR_TYPES = {"weight": Type.NUMBER, "priority": Type.NUMBER, "halfLife": Type.DURATION}


class QueueChecker:
    """Gathers the queues of a whole bundle. A setting with an error is reported and left out."""

    def __init__(self, report: Report) -> None:
        self.queues: dict[str, Queue] = {}
        self.reclaim: Span | None = None
        self._pools: dict[str, Span] = {}
        self._pool_uses: list[tuple[str, syntax.Node]] = []
        self._places: dict[str, Places] = {}
        self._report = report

    def check(self, files: Collection[ParsedFile]) -> None:
        errors = len(self._report.errors)
        for statement in (each for file in files for each in file.tree.body):
            if isinstance(statement, syntax.Queue):
                self._queue(statement)
            elif isinstance(statement, syntax.Pool):
                self._pool(statement.name)
            elif isinstance(statement, syntax.Reclaim):
                self._reclaim(statement.span)
        if any(file.errors for file in files):
            return  # the statement with the error may declare what seems to be unknown
        self._check_pool_uses()
        tree = TreeChecker(self.queues, self._places, self._report)
        tree.check_shape()
        if len(self._report.errors) == errors:  # or else sums would lack what was left out
            tree.check_amounts()

    def _pool(self, node: syntax.Name | syntax.String) -> None:
        name = read_name(node, self._report)
        if name == "" or (name and "*" in name):
            message = "a pool's name cannot be empty, or a pattern"
            advice = "for the nodes that no other pool takes, end with `pool other when true`"
            self._report.error(node.span, ErrorCode.INVALID_POOL, message, advice)
        elif name and (first := self._pools.setdefault(name, node.span)) is not node.span:
            message = f"there is already a pool named {quote(name)}"
            advice = f"join this test to the one at {place(first)} with `or`"
            self._report.error(node.span, ErrorCode.DUPLICATE, message, advice)

    def _check_pool_uses(self) -> None:
        for name, node in self._pool_uses:
            if name not in self._pools:
                guess = did_you_mean(name, self._pools, in_quotes=isinstance(node, syntax.String))
                advice = guess or "declare it with `pool NAME when ...`, in any file of the bundle"
                message = f"there is no pool named {quote(name)}"
                self._report.error(node.span, ErrorCode.UNKNOWN_NAME, message, advice)

    def _reclaim(self, span: Span) -> None:
        if self.reclaim:
            advice = f"keep only this one, or the one at {place(self.reclaim)}"
            message = "the bundle already has a `reclaim`"
            self._report.error(span, ErrorCode.DUPLICATE, message, advice)
        self.reclaim = self.reclaim or span

    def _queue(self, queue: syntax.Queue) -> None:
        given: Places = {}
        amounts: dict[str, dict[Quota, Fraction]] = {"guarantee": {}, "limit": {}, "keep": {}}
        scalars: dict[str, Fraction | None] = {}
        parent = None
        for setting in queue.body:
            match setting:
                case syntax.Parent(_, node):
                    self._claim(given, "parent", None, node.span)
                    parent = parent or self._parent(node)
                case syntax.Scalar(span, keyword):
                    self._claim(given, keyword, None, span)
                    scalars[keyword] = self._scalar(setting)
                case syntax.Amounts(_, keyword):
                    amounts[keyword] |= self._amounts(setting, given)
        if not (queue.head and (name := self._name(queue.head.name))):
            return
        guarantee, limit, keep = amounts.values()
        if name == "*" and keep:
            message = '`queue "*"` cannot keep anything, since it stands for any number of queues'
            advice = "declare the queue that needs the room by its name"
            span = given["keep", next(iter(keep))]
            self._report.error(span, ErrorCode.INVALID_QUEUE, message, advice)
        priority, weight, half_life = map(scalars.get, ("priority", "weight", "halfLife"))
        self._places[name] = given
        self.queues[name] = Queue(
            name, guarantee, limit, keep, parent, priority, weight, half_life, queue.head.span
        )

    def _parent(self, node: syntax.Name | syntax.String) -> str | None:
        if (name := read_name(node, self._report)) != "*":
            return name
        message = '`"*"` cannot be a parent, since it stands for any number of queues'
        advice = "name a declared queue, or leave `parent` out to put this one at the top"
        self._report.error(node.span, ErrorCode.INVALID_QUEUE, message, advice)
        return None

    def _amounts(self, setting: syntax.Amounts, given: Places) -> dict[Quota, Fraction]:
        found: dict[Quota, Fraction] = {}
        for amount in setting.amounts:
            pool = read_name(amount.pool, self._report) if amount.pool else None
            if amount.pool and pool is not None:
                self._pool_uses.append((pool, amount.pool))
            if resource := self._resource(amount.resource):
                self._claim(given, setting.keyword, Quota(resource, pool), amount.span)
                if (value := self._amount(resource, amount.value)) is not None:
                    found[Quota(resource, pool)] = value
        return found

    def _name(self, node: syntax.Name | syntax.String) -> str | None:
        name = read_name(node, self._report)
        if name == "" or (name and name != "*" and "*" in name):
            message = "a queue's name cannot be empty, or a pattern"
            advice = 'declare each queue by its name, and all the others as `queue "*"`'
            self._report.error(node.span, ErrorCode.INVALID_QUEUE, message, advice)
        elif name in self.queues:
            message = f"there is already a queue named {quote(name)}"
            advice = f"merge this one with the one at {place(self.queues[name].span)}"
            self._report.error(node.span, ErrorCode.DUPLICATE, message, advice)
        else:
            return name
        return None

    def _resource(self, node: syntax.Name | syntax.String) -> str | None:
        name = read_name(node, self._report)
        if name == "" or (isinstance(node, syntax.Name) and name not in RESOURCES):
            word = syntax.Name(node.span, node.text)
            error = unknown_resource(word, 'in quotes: `"example.com/fpga"`')
            self._report.error(error.span, error.code, error.message, error.advice)
            return None
        return name and RESOURCES.get(name, name)

    def _claim(self, given: Places, keyword: str, quota: Quota | None, span: Span) -> None:
        first = given.setdefault((keyword, quota), span)
        if first is not span:
            what = f"a {keyword} of {quote(str(quota))}" if quota else f"a {keyword}"
            advice = f"keep only this one, or the one at {place(first)}"
            self._report.error(span, ErrorCode.DUPLICATE, f"this queue already has {what}", advice)

    def _amount(self, resource: str, number: syntax.Number) -> Fraction | None:
        wanted = resource_type(resource)
        value = self._value(number, wanted, quote(resource))
        if value and value.denominator != 1 and wanted is Type.NUMBER and resource != "cpu":
            message = f"{quote(resource)} is counted in whole units"
            self._report.error(number.span, ErrorCode.INVALID_QUEUE, message, "round this amount")
            return None
        return value

    def _scalar(self, setting: syntax.Scalar) -> Fraction | None:
        user = quote(setting.keyword)
        value = self._value(setting.value, _SCALAR_TYPES[setting.keyword], user)
        if value == 0 and setting.keyword == "halfLife":
            message, advice = f"a queue's {user} cannot be 0", "raise it, or leave it out"
            self._report.error(setting.value.span, ErrorCode.INVALID_QUEUE, message, advice)
        return -value if value and setting.is_negative else value

    def _value(self, number: syntax.Number, wanted: Type, user: str) -> Fraction | None:
        literal = read_number(number, self._report)
        if literal is None:
            return None
        if literal.type is wanted or (literal.type is Type.NUMBER and not literal.value):
            return Fraction(literal.value)
        message = f"{user} takes {types.describe(wanted)}, not {types.describe(literal.type)}"
        advice = types.advise(literal, number.text, (wanted,)) or (
            "remove the unit" if wanted is Type.NUMBER else "correct the unit"
        )
        self._report.error(number.span, ErrorCode.TYPE_MISMATCH, message, advice)
        return None
