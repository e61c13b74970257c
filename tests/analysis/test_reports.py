"""A report as text, JSON and a page."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest

import quantref as qr
from quantref import ops

NAMES = ["<script>alert(1)</script>", "../x", "=1+1", "$\\frac$ \x1b[31m"]


def chain(params):
    x = y = ops.variable("x", [1, 300], quant=params)
    for name in NAMES:
        y = ops.tanh(y, name=name, quant=params)
    return qr.Graph([x], [y])


@pytest.fixture(scope="module", params=["errors", "mismatches"])
def report(request):
    twin = chain(qr.QuantParams.from_range(-3, 3))
    samples = np.random.default_rng(0).standard_normal((1, 300))
    if request.param == "errors":
        return qr.compare(chain(None), twin, samples)
    trace = qr.Interpreter(twin).trace(next(qr.feeds_for(twin, samples)))
    return qr.compare(twin, {name: trace[name] ^ 1 for name in NAMES}, samples)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_the_page_is_self_contained_and_names_stay_text(report):
    page = Page(report.to_html())
    assert "script" not in page.tags
    assert set(NAMES[:3]) <= set(page.texts)
    assert page.addresses
    assert all(address.startswith("data:image/") for address in page.addresses)


def test_the_table_spells_out_control_characters(report):
    table = repr(report)
    assert all(name in table for name in NAMES[:3])
    assert "\\x1b[31m" in table
    assert "\x1b" not in table


def test_json_is_strict_and_lists_the_layers_worst_first(report):
    stored = json.loads(report.to_json(), parse_constant=pytest.fail)
    assert stored["version"] == 1
    assert [layer["name"] for layer in stored["layers"]] == [layer.name for layer in report.layers]
    assert set(NAMES) <= {layer["name"] for layer in stored["layers"]}
