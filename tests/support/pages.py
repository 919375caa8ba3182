"""Reading the HTML reports."""

from html.parser import HTMLParser

HOSTILE = '"><script>x</script>\x1b[2J\u202e\n::error::a ##[error]b'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.nodes, self.attributes, self.words = set(), {}, set(), []
        self.feed(text)
        self.text = " ".join(self.words)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        found = dict(attrs)
        self.attributes |= found.keys()
        if "aria-label" in found:
            self.nodes[found["aria-label"]] = found.get("style")

    def handle_data(self, data):
        self.words += data.split()
