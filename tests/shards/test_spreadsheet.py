import re

from hypothesis import given, settings
from hypothesis import strategies as st

from tarfold.shards.spreadsheet import guarded, unguarded


@settings(max_examples=500)
@given(st.text("'=+-@;\t\r\n a", max_size=8))
def test_a_guarded_cell_starts_no_formula_and_reads_back(text):
    assert not re.search(r"(^|[;\t\r\n]) *[=+@-]", guarded(text))
    assert unguarded(guarded(text)) == text
