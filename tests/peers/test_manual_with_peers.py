"""The pages of the manual that use FAISS, scanpy and the like, with all of their blocks."""

import pytest

from tests import manual

PAGES = [page for page in manual.PAGES if manual.IMPORTS_A_PEER.search(page.read_text("utf-8"))]


@pytest.mark.parametrize("page", PAGES, ids=manual.name_of)
def test_a_page_shows_what_its_code_prints(page):
    manual.check(page, with_peers=True)
