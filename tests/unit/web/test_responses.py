from archiver.web.address import Address
from archiver.web.responses import _section_or_warning


def test_a_fault_in_a_later_part_of_a_page_becomes_a_warning_without_its_details():
    [warning] = _section_or_warning(lambda: {}["private"], Address("/")).blocks
    assert warning.text.startswith("A part of this page is missing: this page failed")
    assert "private" not in warning.text
