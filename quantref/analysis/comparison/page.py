"""A report as HTML, with no scripts and nothing to fetch."""

import base64
import io
from importlib.resources import files

import jinja2
from matplotlib.figure import Figure

from quantref.analysis.comparison.report import Report
from quantref.analysis.text import printable, shortened

_OPEN_ROWS = 15


def _data_address(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def render(report: Report, whole_page: bool) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(address=_data_address, shortened=shortened)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text())
    details = report.details(8 if whole_page else 2, plots=True)
    page = template.render(
        report=report, details=details, whole_page=whole_page, open_rows=_OPEN_ROWS
    )
    return printable(page)
