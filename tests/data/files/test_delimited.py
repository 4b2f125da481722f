import bz2
import datetime as dt
import gzip
import io
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import feather, parquet

from emberboost.base import log
from emberboost.base.errors import InputError
from emberboost.data import Schema, read_table, read_training_table
from emberboost.data.files import Conventions, open_file, opening

CLEAN = """city,amount,day,member
Zürich,1234.5,2024-01-31,true
"Paris, TX",-0.25,2024-02-01,false
Zürich,,1999-12-05,true
,7,,false
"""
VALUES = np.array(
    [[1, 1234.5, 1706659200, 1], [0, -0.25, 1706745600, 0], [1, np.nan, 944352000, 1], [np.nan, 7, np.nan, 0]]
)
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";").replace("; TX", ", TX")


def swap(text, *pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def dates(*texts):
    return swap(CLEAN, "2024-01-31", texts[0], "2024-02-01", texts[1], "1999-12-05", texts[2])


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def arrow_file(write):
    days = [dt.date(2024, 1, 31), dt.date(2024, 2, 1), dt.date(1999, 12, 5), None]
    cities = ["Zürich", "Paris, TX", "Zürich", None]
    buffer = io.BytesIO()
    write(pa.table({"city": cities, "amount": VALUES[:, 1], "day": days, "member": VALUES[:, 3] == 1}), buffer)
    return buffer.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "accents apart": swap(CLEAN, "ü", "u\u0308"),
    "crlf": swap(CLEAN, "\n", "\r\n"),
    "cr": swap(CLEAN, "\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": swap(SEMICOLONS, ";", "\t"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "decimal commas": swap(SEMICOLONS, ".", ","),
    "thousands points": swap(SEMICOLONS, ".", ",", "1234", "1.234"),
    "thousands commas": swap(CLEAN, "1234.5", '"$1,234.50"', "-0.25", "(0.25)"),
    "typography": swap(CLEAN, "1234", "1\u202f234", "-0.25", "\u22120.25", ",7,", ",700%,"),
    "padding": swap(CLEAN, ",", ", ", ",  TX", ", TX", "member", "member "),
    "padded quotes": swap(CLEAN, "true", ' "true"'),
    "blank rows": swap(CLEAN, "true\n", "true\n\n  \n,,,\n") + "\n\n",
    "title": "Sales, 2024\n\n" + CLEAN,
    "padded title": "Sales,,,\nExported,2024-03-01,,\n,,,\n" + CLEAN,
    "group captions": "Where,What,When,\n" + CLEAN,
    "fence": f"```csv\n{CLEAN}```\n",
    "total": CLEAN + "Total,1241.25,,\n",
    "trailing separators": swap(CLEAN, "\n", ",\n"),
    "trailing separators in rows": HEADER + "\n" + swap(BODY, "\n", ",\n"),
    "row numbers": "".join(f"{i or ''},{line}" for i, line in enumerate(CLEAN.splitlines(keepends=True))),
    "missing spellings": swap(CLEAN, "h,,", "h,#DIV/0!,", "\n,7,,", "\nNA,7,n/a,"),
    "cased": swap(CLEAN, HEADER, HEADER.upper(), "true", "TRUE"),
    "day first": dates("31/01/2024", "01/02/2024", "05/12/1999"),
    "month first": dates("1/31/24", "2/1/24", "12/5/99"),
    "dotted": dates("31.01.2024", "01.02.2024", "5.12.1999"),
    "month names": dates("31 Jan 2024", '"February 1st, 2024"', "05-Dec-99"),
    "clocks": dates("2024-01-31T05:30+05:30", "2024-02-01 12:00 AM", "1999-12-04 19:00:00-0500"),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(table=CLEAN),
    "parquet": arrow_file(parquet.write_table),
    "arrow": arrow_file(feather.write_feather),
}

# At prediction, every line with a separator is a row.
TO_PREDICT = {
    "blank rows": np.insert(VALUES, [1, 3], np.nan, axis=0),
    "total": np.vstack([VALUES, [np.nan, 1241.25, np.nan, np.nan]]),
}


@pytest.fixture
def save(tmp_path):
    def save(content):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "data"

    log.set_verbosity(1)
    return save


def read(path, **options):
    table, schema = read_training_table(open_file(path, **options))
    return table.block(0, table.n_rows), schema


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_values(save, variant):
    clean_schema = read(save(CLEAN))[1]
    path = save(VARIANTS[variant])
    for known_names in ((), ["amount"]):
        values, schema = read(path, known_names=known_names)
        assert_array_equal(values, VALUES)
        assert schema.kinds == ("category", "number", "datetime", "number")
        assert schema.labels[0] == ("Paris, TX", "Zürich")
        assert ",".join(schema.feature_names).lower() == HEADER
    assert_array_equal(read_table(path, clean_schema).block(0, 9), TO_PREDICT.get(variant, VALUES))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        ("Title\n\n" + CLEAN + "Bern,oops,,\n", "'amount' holds numbers, but line 8 has 'oops'"),
        (CLEAN + "Bern,1,2023-02-30,\n", "'day' holds datetimes, but line 6 has '2023-02-30'"),
        (CLEAN + "Bern,1", "Line 6 has 2 cells"),
        (swap(CLEAN, '"Paris, TX"', "Paris, TX"), "Line 3 has 5 cells"),
        (swap(CLEAN, "05,true", '05,"true'), "quote on line 4"),
        (swap(CLEAN, "member\n", "member,more\n"), "5 names"),
        (dates("01/02/2024", "03/04/2024", "05/05/2024"), "'01/02/2024'.*--dates day-first"),
        ("a;b\n1,234;x\n2,500;y\n", "'1,234', which may be 1234 or 1.234"),
        (swap(CLEAN, "Zürich", "Цюрих", HEADER, "город,сумма,день,участник").encode("cp1251"), "save it as UTF-8"),
        (swap(CLEAN, "1234.5", "$1234.5", ",7,", ",€7,"), "'amount' is in '.', but line 5 has '€7'"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
        (arrow_file(parquet.write_table)[:-20], "damaged"),
        (zipped(a=CLEAN, b=CLEAN), "holds 2 files"),
        (zipped(**{"xl/workbook.xml": ""}), "Save the sheet as CSV"),
        (bytes(range(256)), "neither text"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(save, content, message):
    with pytest.raises(InputError, match=f"data: .*{message}"):
        read(save(content))


def test_conventions_settle_doubts(save):
    path = save("a;b\n1,234;01/02/1970\n2,500;02/01/1970\n")
    assert read(path, conventions=Conventions(",", True))[0].tolist() == [[1.234, 31 * 86400], [2.5, 86400]]
    assert read(path, conventions=Conventions(".", False))[0].tolist() == [[1234, 86400], [2500, 31 * 86400]]


def test_one_column_shows_how_to_read_another(save):
    assert read(save("a;b\n1.234;0,5\n2.500;1,25\n"))[0].tolist() == [[1234, 0.5], [2500, 1.25]]


@pytest.mark.parametrize("content", ["1,2.5\n3,4\n", "1;2,5\n3;4\n", "1\t2.5\n3\t4\n", " 1  2.5\n 3  4\n"])
def test_a_first_row_of_numbers_is_data(save, content):
    values, schema = read(save(content))
    assert values.tolist() == [[1, 2.5], [3, 4]] and schema.column_names is None


def test_a_first_row_of_labels_is_data(save):
    assert read(save("p,x,NA\ne,y,1\np,x,2\n"))[0].shape == (3, 3)


def test_numbers_are_a_header_if_they_are_the_names_asked_for(save):
    path = save("2019,2020\n1,2\n3,4\n")
    assert read(path, known_names=["2020"])[1].feature_names == ("2019", "2020")
    schema = read_training_table({"2020": [0], "2019": [0]})[1]
    assert read_table(path, schema).block(0, 9).tolist() == [[2, 1], [4, 3]]


def test_later_files_are_read_as_the_model_expects(save, capsys):
    schema = read_training_table({"zip": ["007", "7", "NA", "gift"], "n": [1, 2, 3, 4]})[1]
    assert read_table(save("n,zip\n1,007\n2,7\n"), schema).block(0, 2).tolist() == [[0, 1], [1, 2]]
    assert_array_equal(read_table(save("n,zip\n1,NA\n2,GIFT\n"), schema).block(0, 2), [[2, 1], [np.nan, 2]])
    assert "'GIFT' in line 3. Did you mean 'gift'?" in capsys.readouterr().out


def test_a_row_longer_than_arrows_block_is_read(save):
    values, _ = read(save("a,b\n" + "x,1\n" * 300 + "y" * 9_000_000 + ",2\n"))
    assert values[-2:].tolist() == [[0, 1], [1, 2]]


def test_a_file_that_unpacks_past_the_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr(opening, "expansion_limit", lambda: 1000)
    with pytest.raises(InputError, match="unpacks to more than"):
        open_file(save(gzip.compress(b"0" * 2000)))


@pytest.mark.parametrize("seed", range(20))
def test_random_numbers_survive_every_convention(save, seed):
    rng = np.random.default_rng(seed)
    values = np.round(rng.normal(size=(30, 3)) * 10.0 ** rng.integers(0, 8, 3), 2)
    marks = [(",", "."), (".", ","), ("\xa0", ","), ("'", "."), ("", ",")][seed % 5]
    spell = str.maketrans(dict(zip(",.", marks, strict=True)))
    rows = [";\t|"[seed % 3].join(f"{value:,.2f}".translate(spell) for value in row) for row in values]
    assert_array_equal(read(save("\n".join(rows)))[0], values)


GAP = [np.nan, np.nan]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\n,\n1,2\n\n , \n,\n", [GAP, [1, 2], GAP, GAP]),
        ("a,b\n,", [GAP]),
        ('a,b,c\n1,2,x\n,\n"",""\n,,,,\n""\n3,4,y\n', [[1, 2], GAP, GAP, GAP, GAP, [3, 4]]),
        ("a\tb\r\n1\t2\r\n\t\r\n  \r\n3\t4\r\n", [[1, 2], GAP, [3, 4]]),
        (",\n1,2\n,\n", [GAP, [1, 2], GAP]),
        ("Title,\n,\na,b\n1,2\n,\n", [[1, 2], GAP]),
        ("```\na,b\n1,2\n,\n```\n", [[1, 2], GAP]),
        ("a,b\n1,2\n3,4\nTotal,6\n", [[1, 2], [3, 4], [np.nan, 6]]),
        ('a\n""\n1\n\n  \n" "\n2\n""', [[np.nan], [1], [np.nan], [2], [np.nan]]),
    ],
)
def test_at_prediction_every_line_with_a_separator_or_a_quoted_gap_is_a_row(save, content, expected):
    schema = read_training_table({name: [0.5] for name in "ab"[: len(expected[0])]})[1]
    assert_array_equal(read_table(save(content), schema).block(0, 9), expected)


def test_an_error_after_an_empty_row_names_its_own_line(save):
    with pytest.raises(InputError, match="line 4 has 'x'"):
        read_table(save("a,b\n1,2\n,\nx,4\n"), read_training_table({"a": [0], "b": [0]})[1])


@pytest.mark.parametrize("first", ["p,x,", "new,other,NA"])
def test_a_first_row_without_numbers_is_no_header(save, first):
    schema = read(save("p,x,1\ne,y,2\np,y,3\n"))[1]
    assert read_table(save(f"{first}\ne,y,1\ne,y,2\n"), schema).n_rows == 3
    schema = read(save("p,x\ne,y\np,x\n"))[1]
    assert read_table(save("p,x\ne,y\n"), schema).n_rows == 2


def test_nameless_leading_columns_are_an_index_unless_a_model_has_them(save):
    path = save(",,size\nx,0,1.5\nx,0,2.5\n")
    assert read(path)[1].feature_names == ("size",)
    earlier = Schema(("Column_1", "size"), column_names=("Column_1", "size"))
    assert read_table(path, earlier).block(0, 2).tolist() == [[0, 1.5], [0, 2.5]]
