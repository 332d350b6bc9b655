"""The list of operators in the docs."""

from tools.operators import PAGE, page


def test_the_page_is_up_to_date():
    assert PAGE.read_text("utf-8") == page(), "run `python -m tools.operators`"
