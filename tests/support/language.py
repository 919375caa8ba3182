"""Short ways to check a policy text."""

from policysched._language import check_bundle


def diagnose(text):
    return check_bundle({"a.pol": text}).diagnostics


def in_policy(rules):
    return f"policy a {{\n{rules}\n}}"


def codes(rules):
    return [found.code for found in diagnose(in_policy(rules))]


def underlined(text, diagnostic):
    span = diagnostic.span
    return text.split("\n")[span.line - 1][span.column - 1 : span.end_column - 1]


def checked_policy(rules):
    bundle = check_bundle({"a.pol": in_policy(rules)})
    assert bundle.ok, [found.one_line() for found in bundle.diagnostics]
    return bundle.policies[0]


def checked(expression):
    return checked_policy(f"prefer {expression}").rules[0].expr
