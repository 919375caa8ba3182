"""What the word at the cursor is."""

from policysched._language.assist import help as topics
from policysched._language.assist.cursor import Cursor, is_word
from policysched._language.assist.declarations import declaration_at
from policysched._language.fields import ROOTS
from policysched._language.source import Span
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.file import end_of, start_of


def describe(cursor: Cursor) -> topics.Help | None:
    if declaration := declaration_at(cursor):
        return topics.Definitions(cursor.analysis).of_declaration(declaration)
    if not (cursor.token and is_word(cursor.token)):
        return None
    word, at = cursor.token.text, cursor.at
    if defined := cursor.definition():
        return topics.Definitions(cursor.analysis).help(word, defined)
    following = cursor.get(at + 1).kind
    if cursor.get(at - 1).kind == "DOT" or (word in ROOTS and following == "DOT"):
        path = cursor.path_before(at + 1)
        return topics.of_path(path) if path else None
    if word in topics.BUILT_IN_FUNCTIONS and following == "LPAR":
        return topics.of_function(word)
    if word in topics.KEYWORDS:
        return topics.Help(word, topics.KEYWORDS[word])
    return topics.of_path(word) if word in ROOTS else None


def filter_at(cursor: Cursor) -> Span | None:
    """The whole `filter` rule that holds the cursor."""
    for each in cursor.block.body if cursor.block else ():
        is_filter = isinstance(each, syntax.Rule) and each.kind == "filter"
        if is_filter and start_of(each) <= cursor.place <= end_of(each):
            return each.span
    return None
