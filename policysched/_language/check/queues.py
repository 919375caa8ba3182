"""Checks the declarations of queues."""

from fractions import Fraction

from policysched._language.check import types
from policysched._language.check.fields import unknown_resource
from policysched._language.check.literals import read_number, read_string
from policysched._language.checked import Queue, Type
from policysched._language.diagnostics import ErrorCode, Report, place, quote
from policysched._language.fields import RESOURCES, resource_type
from policysched._language.source import Span
from policysched._language.syntax import tree as syntax

_SCALAR_TYPES = {"weight": Type.NUMBER, "halfLife": Type.DURATION}


class QueueChecker:
    """Gathers the queues of a whole bundle. A setting with an error is reported and left out."""

    def __init__(self, report: Report) -> None:
        self.queues: dict[str, Queue] = {}
        self._report = report

    def check(self, file: syntax.File) -> None:
        for statement in file.body:
            if isinstance(statement, syntax.Queue):
                self._queue(statement)

    def _queue(self, queue: syntax.Queue) -> None:
        given: dict[tuple[str, str], Span] = {}  # by keyword and resource
        amounts: dict[str, dict[str, Fraction]] = {"guarantee": {}, "limit": {}}
        scalars: dict[str, Fraction | None] = {}
        for setting in queue.body:
            keyword = setting.keyword
            if isinstance(setting, syntax.Scalar):
                self._claim(given, keyword, "", setting.span)
                scalars[keyword] = self._scalar(setting)
                continue
            for amount in setting.amounts:
                if resource := self._resource(amount.resource):
                    self._claim(given, keyword, resource, amount.span)
                    if (value := self._amount(resource, amount.value)) is not None:
                        amounts[keyword].setdefault(resource, value)
        guarantee, limit = amounts.values()
        for resource, value in guarantee.items():
            if value > limit.get(resource, value):
                message = f"the guarantee of {quote(resource)} is above the queue's limit"
                advice = f"lower it, or raise the limit at {place(given['limit', resource])}"
                span = given["guarantee", resource]
                self._report.error(span, ErrorCode.INVALID_QUEUE, message, advice)
        if queue.head and (name := self._name(queue.head.name)):
            weight, half_life = scalars.get("weight"), scalars.get("halfLife")
            self.queues[name] = Queue(name, guarantee, limit, weight, half_life, queue.head.span)

    def _name(self, node: syntax.Name | syntax.String) -> str | None:
        name = self._text(node)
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
        name = self._text(node)
        if name == "" or (isinstance(node, syntax.Name) and name not in RESOURCES):
            word = syntax.Name(node.span, node.text)
            error = unknown_resource(word, 'in quotes: `"example.com/fpga"`')
            self._report.error(error.span, error.code, error.message, error.advice)
            return None
        return name and RESOURCES.get(name, name)

    def _text(self, node: syntax.Name | syntax.String) -> str | None:
        if isinstance(node, syntax.Name):
            return node.text
        text = read_string(node, self._report)
        return str(text.value) if text else None

    def _claim(
        self, given: dict[tuple[str, str], Span], keyword: str, resource: str, span: Span
    ) -> None:
        first = given.setdefault((keyword, resource), span)
        if first is not span:
            what = f"a {keyword} of {quote(resource)}" if resource else f"a {keyword}"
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
        if value == 0:
            message, advice = f"a queue's {user} cannot be 0", "raise it, or leave it out"
            self._report.error(setting.value.span, ErrorCode.INVALID_QUEUE, message, advice)
        return value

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
