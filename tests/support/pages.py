"""Reading the HTML that tarfold writes."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
from PIL import Image

ATTACK = '</td><script>document.title="hacked"</script><img src=x onerror="alert(1)">'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += f" {data}"

    def all(self, name):
        return [attrs for tag, attrs in self.tags if tag == name]

    @property
    def pictures(self):
        files = (base64.b64decode(one["src"].partition(",")[2]) for one in self.all("img"))
        return [np.asarray(Image.open(io.BytesIO(file)), int) for file in files]
