import gzip
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream.core.errors import ConfigError, InputError
from somstream.files.tables.reader import read_table
from somstream.files.tables.record_splitting import RecordSplitter
from tests.support.input_files import write_input_file

PLAIN_CSV = "station,Chl µg/L,temp\nBahía,1.5,20\n6,1234.5,21\n"
FILE_VARIANTS = {
    "utf-16": ("sep=,\n" + PLAIN_CSV).encode("utf-16"),
    "utf-16 without BOM": PLAIN_CSV.encode("utf-16-le"),
    "windows": PLAIN_CSV.replace("\n", "\r\n").encode("cp1252"),
    "byte-order mark": PLAIN_CSV.encode("utf-8-sig"),
    "gzip": gzip.compress(PLAIN_CSV.encode()),
    "semicolons": "station;Chl µg/L;temp\nBahía;1,5;20\n6,0;1.234,5;21",
    "aligned": 'station  "Chl µg/L"  temp\nBahía    1.5   20\n6   1234.5   21\n',
    "preamble": "Report for June, by the lab, of the bay, in full\nSerial,123\n\n" + PLAIN_CSV,
    "comments and types": "# a, b, c, d\n" + PLAIN_CSV.replace(",", "\t").replace("temp\n", "temp\n5s\t14n\t14n\n"),
    "logger": '"TOA5","x","CR6","1","os","p","2","t"\n'
    + PLAIN_CSV.replace("temp\n", 'temp\n"","ug/L","C"\n,Smp,Smp\n'),
    "dashes for units": PLAIN_CSV.replace("temp\n", "temp\n,-,-\n"),
    "concatenated exports": "station,Chl µg/L,temp\nBahía,1.5,20\n\ntemp,station,Chl µg/L\n21,6,1234.5\n",
    "notes": PLAIN_CSV + ",,\n\nLog Notes\n2024-12-09 13:24:12 Started\n",
    "header in a comment": "# " + PLAIN_CSV,
    "line break in the header": PLAIN_CSV.replace("Chl µg/L", '"Chl\nµg/L"'),
}


SCHEMAS_URL = "http://schemas.openxmlformats.org"
SPREADSHEET_NAMESPACE = f"{SCHEMAS_URL}/spreadsheetml/2006/main"
RELATIONSHIP_NAMESPACE = f"{SCHEMAS_URL}/officeDocument/2006/relationships"
SHEET_ROWS = [["station", "chl"], [6.0, 1.5]]


def read_content(content):
    return read_table(write_input_file(content))


def format_relationships(relationships):
    elements = "".join(
        f'<Relationship Id="{identifier}" Type="{RELATIONSHIP_NAMESPACE}/{type_name}" Target="{target}"/>'
        for identifier, type_name, target in relationships
    )
    return f'<Relationships xmlns="{SCHEMAS_URL}/package/2006/relationships">{elements}</Relationships>'


def format_cell(cell):
    return f'<c t="inlineStr"><is><t>{cell}</t></is></c>' if isinstance(cell, str) else f"<c><v>{cell}</v></c>"


def write_workbook(path, rows_by_sheet):
    """Write a minimal .xlsx file."""
    sheet_relationships = [(name, "worksheet", f"worksheets/{name}.xml") for name in rows_by_sheet]
    sheet_elements = "".join(
        f'<sheet name="{name}" sheetId="{number}" r:id="{name}"/>' for number, name in enumerate(rows_by_sheet, 1)
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", format_relationships([("book", "officeDocument", "xl/workbook.xml")]))
        archive.writestr("xl/_rels/workbook.xml.rels", format_relationships(sheet_relationships))
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns="{SPREADSHEET_NAMESPACE}" xmlns:r="{RELATIONSHIP_NAMESPACE}">'
            f"<sheets>{sheet_elements}</sheets></workbook>",
        )
        for name, rows in rows_by_sheet.items():
            row_elements = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
            archive.writestr(
                f"xl/worksheets/{name}.xml",
                f'<worksheet xmlns="{SPREADSHEET_NAMESPACE}"><sheetData>{row_elements}</sheetData></worksheet>',
            )
    return path


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_give_the_same_table(variant):
    table = read_content(FILE_VARIANTS[variant])
    assert table.get_names("Station").tolist() == ["Bahía", "6"]
    assert table.require_numbers("chl ug/l").tolist() == [1.5, 1234.5]
    assert table.require_numbers("temp").tolist() == [20, 21]
    assert table.rejected_rows == []


def test_sheet_with_the_table_is_selected(tmp_path):
    table = read_table(write_workbook(tmp_path / "a.xlsx", {"About": [["Read me"]], "Data": SHEET_ROWS}))
    assert table.get_cells("station") == ["6"]
    assert table.require_numbers("chl").tolist() == [1.5]


def test_table_on_several_sheets_is_an_error(tmp_path):
    with pytest.raises(ConfigError, match="several sheets"):
        read_table(write_workbook(tmp_path / "a.xlsx", {"June": SHEET_ROWS, "July": SHEET_ROWS}))


def test_headerless_table_keeps_its_first_row():
    assert read_content("1.5,2,setosa\n2.5,3,setosa\n").require_numbers("column 1").tolist() == [1.5, 2.5]


def test_header_may_contain_numbers():
    assert read_content("site,412,443\nA,0.5,0.25\nB,0.1,0.2\n").column_names == ["site", "412", "443"]


def test_malformed_line_does_not_affect_other_rows():
    table = read_content('a,b,c\n1,2,"open\n3,4,x\n5,6,7,8\n9,10,"two\nlines"\n11,1')
    assert table.require_numbers("a").tolist() == [1, 3, 9]
    assert table.line_numbers.tolist() == [2, 3, 5]
    assert [(row.source[-6:], row.raw) for row in table.rejected_rows] == [("line 4", b"5,6,7,8"), ("line 7", b"11,1")]


def test_summary_row_is_excluded():
    assert read_content("station,chl\nA,1\nB,2\nTotal,3\n").get_cells("station") == ["A", "B"]


def test_late_non_ascii_character_determines_encoding():
    text = "station,chl\n" + "A-long-name-of-a-station,1\n" * 45_000 + "Bahía,2\n"
    table = read_content(text.encode("cp1252"))
    assert len(table) == 45_001
    assert table.get_cells("station")[-1] == "Bahía"


def test_character_that_spans_two_blocks_is_decoded():
    row = "A-long-name-of-a-station,1\n"
    start = "station,chl\nBahía,1\n" + row * (2**20 // len(row) - 2)
    text = start + "x" * (2**20 - len(start.encode()) - 1) + "é,2\n"
    stations = read_content(text).get_cells("station")
    assert (stations[0], stations[-1][-1]) == ("Bahía", "é")


def test_irregular_rows_between_regular_blocks_retain_their_line_numbers():
    rows = "A,1\n" * 12_500
    table = read_content(f'station,chl\n{rows}"two\nlines",2\n\nB,3,4\n{rows}{rows}C,5')
    assert table.get_cells("station")[12_500] == "two\nlines"
    assert table.rejected_rows[0].source.endswith("line 12505")
    assert (len(table), table.line_numbers[-1]) == (37_502, 37_506)


@given(st.lists(st.text('a,"1 ', max_size=7).map(lambda text: f"x{text}\n"), min_size=1, max_size=3))
def test_block_has_the_cells_of_its_records(lines):
    rows = [cells for _, _, cells in RecordSplitter(iter(lines), ",")]
    if block := RecordSplitter(iter(lines), ",").read_block(3, len(rows[0]), lambda _: True):
        columns = [[cell.strip() for cell in block.get_column(index)] for index in range(len(rows[0]))]
        assert columns == [[cell.strip() for cell in cells] for cells in zip(*rows, strict=True)]


def test_invalid_number_error_gives_line_and_column():
    with pytest.raises(InputError, match='line 3, column "chl": "high" is not a number'):
        read_content("temp,temp,chl\n1,2,3\n1,2,high\n").require_numbers("chl")


def test_duplicate_column_error_suggests_numbered_names():
    with pytest.raises(ConfigError, match='Nearest: "temp #1", "temp #2"'):
        read_content("temp,temp,chl\n1,2,3\n1,2,high\n").require_numbers("temp")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"a,b\n", "no rows"),
        (gzip.compress(PLAIN_CSV.encode())[:-12], "truncated"),
        (b"PK\x03\x04 not a workbook", "corrupt"),
        (b"x" * 2**21, "line of over 1 MiB"),
    ],
    ids=range(5),
)
def test_invalid_file_is_rejected(content, cause):
    with pytest.raises(InputError, match=cause):
        read_content(content)


TEXT_TOKENS = [
    *',,,;\t"\n\n\n\r #<-',
    "time",
    "chl",
    "1",
    "2.5",
    "2026-07-01",
    "1/2/26",
    "ug/L",
    "\0",
    "é",
    "Total",
    "\ufeff",
]


@settings(max_examples=300)
@given(st.binary(max_size=60) | st.lists(st.sampled_from(TEXT_TOKENS), max_size=40).map("".join))
def test_arbitrary_bytes_give_a_table_or_a_user_error(content):
    with suppress(InputError, ConfigError):
        table = read_content(content)
        assert all(len(table.parse_numbers(name).values) == len(table) for name in table.column_names)
