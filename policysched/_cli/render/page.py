"""Fills in a template from templates/. Each makes one page that needs no network and no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from policysched._cli.render.figures import count
from policysched._escaping import inert


def page(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("policysched._cli.render"),
        autoescape=True,
        finalize=_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["count"] = count
    environment.filters["commas"] = "{:,}".format
    text = environment.get_template(template).render(values)
    # In ASCII, the page survives whatever encoding the shell gives to stdout.
    return text.encode("ascii", "xmlcharrefreplace").decode()


def _printable(value: object) -> object:
    """A page may be printed to a terminal or a CI log, which HTML's own escapes do not protect."""
    return inert(value) if isinstance(value, str) and not hasattr(value, "__html__") else value
