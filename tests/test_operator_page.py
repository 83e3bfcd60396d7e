"""docs/operators.md lists what the operator table holds. Running this file rewrites the lists."""

import subprocess
import textwrap

import environment

PAGE = environment.ROOT / "docs" / "operators.md"
MARK = "<!-- `python tests/test_operator_page.py` writes the rest from the operator table. -->\n"


def table_rows():
    program = environment.BUILD / "brazen_list_operators"
    listing = subprocess.run([program], check=True, capture_output=True, text=True).stdout
    return [
        (domain, name, int(since)) for domain, name, since in map(str.split, listing.splitlines())
    ]


def current_page():
    domains = {}
    for domain, name, since in sorted(table_rows()):
        domains.setdefault(domain, {}).setdefault(name, since)
    page = PAGE.read_text().split(MARK)[0] + MARK
    for domain, operators in domains.items():
        names = (name + (f"\0({since})" if since > 1 else "") for name, since in operators.items())
        listing = textwrap.fill(", ".join(names) + ".", 100).replace("\0", " ")
        page += f"\n## {domain}\n\n{listing}\n"
    return page


def test_no_row_hides_another():
    rows = table_rows()
    assert sorted(rows) == sorted(set(rows))


def test_the_page_is_current():
    assert PAGE.read_text() == current_page(), "run `python tests/test_operator_page.py`"


if __name__ == "__main__":
    PAGE.write_text(current_page())
